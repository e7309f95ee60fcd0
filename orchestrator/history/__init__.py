"""The records of past runs in SQL: storing, querying, importing and exporting them.

It decides nothing. `statistics/` turns records into baselines, and `verdicts/gates/` judges by those.
"""

"""Results, plans and histories as reports. Nothing here reads a log or decides a verdict.

A report is a document of blocks (`blocks.py`), which `render/` turns into terminal text, Markdown or HTML.
The other modules build such documents, and write JUnit and CSV.
"""

"""Finding the cause of a regression. A study is an A/B experiment or a hunt along commits.

Each kind has a `design` that is frozen at the start, a `loop` that runs rounds of trials, an `answer` that
follows from those trials, and a `report`.
"""

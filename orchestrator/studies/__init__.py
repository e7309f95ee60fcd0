"""Attributing a regression. A study is an A/B experiment (`ab/`) or a hunt along commits (`bisection/`).

Each kind has a `design` that is frozen at the start, a `loop` that runs rounds of trials, an `answer` that
follows from those trials, and a `report`.
"""

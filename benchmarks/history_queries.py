"""`history changes`, `backtest` and `usage` over 100,000 and 1,000,000 records and attempts in SQLite."""

import tempfile

from benchmarks._history import USUAL, cost, fill, show, start

with tempfile.TemporaryDirectory() as folder:
    files = [fill(f"{folder}/{count}.sqlite", count, attempts=True) for count in (USUAL, 10 * USUAL)]
    backtests = [start(file, "backtest") for file in files]  # the slowest, so beside the others
    print("Over 100,000 and 1,000,000 records")
    for command in ("usage", "changes"):
        show(command, *(cost(start(file, command)) for file in files))
    show("backtest", *map(cost, backtests))

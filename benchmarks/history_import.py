"""`history import` of 100,000 and of 1,000,000 perf records into an empty SQLite file."""

import tempfile
from pathlib import Path

from benchmarks._history import USUAL, cost, show, start, write_records

with tempfile.TemporaryDirectory() as folder:
    imports = [
        start(f"{folder}/{count}.sqlite", "import", write_records(Path(folder, f"{count}.jsonl"), count))
        for count in (USUAL, 10 * USUAL)
    ]
    show("import of 100,000 and 1,000,000 records", *map(cost, imports))

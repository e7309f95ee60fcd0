"""`history import` of perf records into an empty SQLite file, and of ten times as many.

python -m benchmarks.history_import [RECORDS]

The default is 20,000. With 100000, the size of the other history benchmarks, it takes about five minutes.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks._history import cost, show, start, write_records

usual = int(sys.argv[1]) if sys.argv[1:] else 20_000
with tempfile.TemporaryDirectory() as folder:
    imports = [
        start(f"{folder}/{count}.sqlite", "import", write_records(Path(folder, f"{count}.jsonl"), count))
        for count in (usual, 10 * usual)
    ]
    show(f"import of {usual:,} and {10 * usual:,} records", *map(cost, imports))

"""Runs every benchmark in turn, or those that are named: python -m benchmarks [NAME...]

Needs root and what .ci/env installs. CORPUS_DIR names the public recipes and series.
"""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent

names = sys.argv[1:] or sorted(path.stem for path in FOLDER.glob("[a-z]*.py"))
failed = []
for name in names:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=FOLDER.parent).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)

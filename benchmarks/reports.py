"""How long the reports take to write, imports included, for 1, 100 and 1,000 stages.

Run from the repository's root: python benchmarks/reports.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import results


def once(stages):
    kinds = (results.censored(), results.regressed(), results.passed())
    result = results.run(*(kinds[n % len(kinds)] for n in range(stages)))
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        from orchestrator.reports.write import write_reports

        write_reports(Path(folder), result)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        size = (Path(folder) / "report.html").stat().st_size / 1000
    print(f"{stages:>5} stages: {wall:.2f} s ({cpu:.2f} s of CPU), report.html {size:.0f} kB")


if __name__ == "__main__":
    if sys.argv[1:]:
        once(int(sys.argv[1]))
    else:
        for count in ("1", "100", "1000"):
            subprocess.run([sys.executable, __file__, count], check=True)

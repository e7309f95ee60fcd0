"""The CPU time that the reports of a run take, for 100 and 1,000 stages."""

import dataclasses
import tempfile
import time
from pathlib import Path

from orchestrator.reports import comparison, comparison_report, run_comment, run_report
from orchestrator.reports.render import html, markdown, terminal
from orchestrator.reports.write import write_reports
from tests.support import results


def run_of(stages):
    kinds = (results.censored(), results.regressed(), results.passed())
    return results.run(*(dataclasses.replace(kinds[n % 3], name=f"stage-{n}") for n in range(stages)))


def seconds(work, result):
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            work(Path(folder), result)
            times.append(time.process_time() - started)
    return min(times)


def compare(_, result):
    html.render(comparison_report.document(comparison.compare(result, result, ("a", "b"))))


WORK = {
    "the four report files": write_reports,
    "the verdict on a terminal": lambda folder, result: terminal.render(
        run_report.for_terminal(result), folder
    ),
    "the bot's comment": lambda _, result: run_comment.summary(result, limit=markdown.COMMENT_LIMIT),
    "compare --html": compare,
}

print("Seconds of CPU for 100 and 1,000 stages, the best of three")
for name, work in WORK.items():
    usual, tenfold = (seconds(work, run_of(stages)) for stages in (100, 1000))
    print(f"{name}: {usual:.3f}; {tenfold:.3f} ({tenfold / usual:.1f} times)")

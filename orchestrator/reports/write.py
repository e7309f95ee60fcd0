"""Reports as files in a folder."""

from __future__ import annotations

import re
from pathlib import Path

from orchestrator import files
from orchestrator.model import formats
from orchestrator.model.result import RunResult
from orchestrator.reports import junit, metrics_csv, run_comment, run_page
from orchestrator.reports.blocks import Document
from orchestrator.reports.render import html, markdown

# How each report of a run begins, in every release
_OPENINGS = {
    "junit.xml": r'<\?xml [^>]*>\n<testsuites name="stagectl"',
    "summary.md": r"## (✅|❌|⚠️|⏭️) (Passed|Regressed|Censored|Not gated|Skipped)( \(simulated\))?\n",
    formats.METRICS_CSV.name: r"stage,case,concurrency,metric,value,unit,valid,simulated,",
    "report.html": r"(?s)<!DOCTYPE html>.* · stagectl</title>",
    html.STYLESHEET.name: r":root \{\n  color-scheme: light dark;\n  --ground: ",
}
REPORTS = tuple(_OPENINGS)


def write_reports(folder: Path, result: RunResult) -> None:
    """Write every report of a run. What CI reads comes first, in case the process is killed half way."""
    files.write_text(folder / "junit.xml", junit.junit(result))
    files.write_text(folder / "summary.md", run_comment.summary(result))
    files.write_text(formats.METRICS_CSV.path(folder), metrics_csv.metrics_csv(result))
    html.write(folder / "report.html", run_page.document(result))


def write_document(folder: Path, document: Document) -> None:
    """Write a document as the summary.md and the report.html of a folder."""
    files.write_text(folder / "summary.md", markdown.render(document))
    html.write(folder / "report.html", document)


def is_foreign(path: Path) -> bool:
    """Whether something that stagectl did not write lies at `path`, whose name is one of `REPORTS`."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            opening = file.read(4096)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # a folder, or a file that is not ours to read
        return True
    return not re.match(_OPENINGS[path.name], opening)

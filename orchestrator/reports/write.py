"""The reports of a run, as files in its folder."""

from __future__ import annotations

from pathlib import Path

from orchestrator import files
from orchestrator.model.result import RunResult
from orchestrator.reports import html, junit, markdown, metrics_csv
from orchestrator.reports.blocks import Document
from orchestrator.reports.render import html as page
from orchestrator.reports.render import markdown as comment


def write_reports(folder: Path, result: RunResult) -> None:
    """What CI reads comes first, in case the process is killed half way."""
    files.write_text(folder / "junit.xml", junit.junit(result))
    files.write_text(folder / "summary.md", markdown.summary(result))
    files.write_text(folder / "metrics.csv", metrics_csv.metrics_csv(result))
    html.write_page(folder / "report.html", html.run_page(result))


def write_document(folder: Path, document: Document) -> None:
    """Write a document as the summary.md and the report.html of a folder."""
    files.write_text(folder / "summary.md", comment.render(document))
    page.write(folder / "report.html", document)

"""report.html."""

from __future__ import annotations

from orchestrator.model.result import RunResult
from orchestrator.reports import charts, page, story, text

IN_FULL = 25  # stages, worst first, that get charts, placement and every figure


def report(result: RunResult) -> str:
    return page.render(
        page.TEMPLATES / "run.html",
        result=result,
        stages=story.by_severity(result.stages),
        in_full=IN_FULL,
        story=story,
        charts=charts,
        text=text,
    )

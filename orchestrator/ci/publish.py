"""The files that the pipeline publishes, in forms that Groovy only has to split."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator import files
from orchestrator.ci.order import RESULTS, BuildOutcome
from orchestrator.model import formats
from orchestrator.model.result import RunResult, StageResult
from orchestrator.reports import text, wording

RUN = Path(RESULTS, "run")
_DESCRIBED = 5  # stages


def leave(outcome: BuildOutcome) -> None:
    """The outcome comes last, since it says that the build is over."""
    remove_links()
    files.write_text(Path(RESULTS, "description.txt"), "\n".join(map(_inert, _description(outcome))))
    if outcome.result:
        files.write_text(Path(RESULTS, "plots.txt"), "".join(_plots(outcome.result)))
    formats.BUILD_OUTCOME.save(Path(RESULTS), outcome)


def remove_links() -> None:
    """A job can put a link into its folder, and Jenkins would publish the agent's file that it names."""
    for parent, folders, names in os.walk(RUN):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                path.unlink()


def _description(outcome: BuildOutcome) -> list[str]:
    pull = os.environ.get("PERF_PULL_REQUEST", "").strip()
    subject = " ".join(filter(None, [pull and f"PR {pull}", outcome.commit[:7]]))
    if outcome.result is None:
        other = outcome.comparison.headline if outcome.comparison else "no stage was selected"
        return [f"{subject}: {outcome.errors[0] if outcome.errors else other}".removeprefix(": ")]
    stages = wording.by_severity(outcome.result.stages)
    head = f"{subject}: {wording.tally(stages)}{' (simulated)' * wording.simulated(outcome.result)}"
    return [head, *(f"{s.name} {wording.verdict(s)}: {wording.headline(s)}" for s in stages[:_DESCRIBED])]


def _inert(line: str) -> str:
    """A description is HTML on some controllers and plain text on others, so no escaping suits both."""
    return text.clip(line, 300).replace("<", "\u2039").replace(">", "\u203a")


def _plots(result: RunResult) -> Iterator[str]:
    """One file with one row for each chart. Only a branch is plotted: a pull request would bend the line."""
    for stage in result.stages if result.origin.branch else ():
        for (case, metric), points in _series(stage).items():
            title = f"{case}: {text.metric(metric).label}{' (simulated)' * stage.simulated}"
            name = f"plot-{files.digest([result.origin.branch, title])[:16]}.csv"
            rows = (points.keys(), map(str, points.values()))
            files.write_text(Path(RESULTS, "plots", name), "".join(",".join(row) + "\n" for row in rows))
            cells = (name, f"stagectl on {result.origin.branch}", title, text.metric(metric).unit or "value")
            yield "\t".join(map(_inert, cells)) + "\n"


def _series(stage: StageResult) -> dict[tuple[str, str], dict[str, float]]:
    series: dict[tuple[str, str], dict[str, float]] = {}
    for measurement in (measurement for measurement in stage.measurements if measurement.valid):
        gated = [gate.metric for gate in measurement.gates] or ["output_tokens_per_s"]
        for metric in (metric for metric in gated if metric in measurement.metrics):
            points = series.setdefault((measurement.case, metric), {})
            points[f"concurrency {measurement.concurrency}"] = measurement.metrics[metric]
    return series

"""metrics.csv: a row for each figure, under columns that are the same for every run."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator

from orchestrator.model import formats
from orchestrator.model.result import RunResult, StageResult
from orchestrator.reports import text, wording

COLUMNS = (
    *("stage", "case", "concurrency", "metric", "value", "unit", "valid", "simulated"),
    *("decision", "reference", "change_pct", "outcome", "version"),
)


def metrics_csv(result: RunResult) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(COLUMNS)
    for stage in result.stages:
        writer.writerows(_rows(stage))
    return out.getvalue()


def _rows(stage: StageResult) -> Iterator[tuple[object, ...]]:
    for measurement in stage.measurements:
        load = (_text(stage.name), _text(measurement.case), measurement.concurrency)
        flags = (str(measurement.valid).lower(), str(stage.simulated).lower())
        gates = {f.key: f.gate for f in reversed(wording.worst_first([measurement]))}
        for key, value in measurement.metrics.items():
            gate = gates.get(key)
            judged = (gate.decision, _number(gate.reference), _number(gate.change_pct)) if gate else ("",) * 3
            figure = (_text(key), _number(value), text.metric(key).unit)
            yield (*load, *figure, *flags, *judged, stage.outcome, formats.METRICS_CSV.version)


def _text(value: str) -> str:
    """A spreadsheet would take these first characters for the start of a formula."""
    cell = text.clean(value)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None

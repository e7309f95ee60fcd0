"""What a study measures: one case of a stage, judged by one of its figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.definitions.native.names import nearest
from orchestrator.definitions.selection import Selection, select
from orchestrator.errors import UserError
from orchestrator.model.metrics import METRICS, main_metric
from orchestrator.model.stage import Gate, Source, Stage, with_source
from orchestrator.statistics.baseline import TOLERANCE


@dataclass(frozen=True)
class StageOptions:
    """Where the command line says that stages are, and how it changes them."""

    stages_dir: Path | None = None
    overlay: Path | None = None
    sets: tuple[str, ...] = ()

    def stage(self, name: str, sets: Sequence[str] = ()) -> Stage:
        stages = select(Selection([name]), self.stages_dir, (*sets, *self.sets), self.overlay).stages
        selectors = [case.selector for stage in stages for case in stage.cases]
        if len(selectors) > 1:
            fix = f"name one of them, such as {selectors[0]}"
            raise UserError(f"{name!r} means {len(selectors)} cases, and only one can be measured here", fix)
        return replace(stages[0], waived=None)


@dataclass(frozen=True)
class Criterion:
    """The one figure that decides."""

    metric: str
    concurrency: int
    least: float  # the smallest change that matters, as a fraction
    limit: float | None = None  # the worst figure that a fixed gate passes

    @property
    def higher_is_better(self) -> bool:
        return METRICS[self.metric].higher_is_better

    @classmethod
    def of(cls, stage: Stage, metric: str | None = None, concurrency: int | None = None) -> Criterion:
        case = stage.cases[0]
        loads = [load.concurrency for load in case.loads]
        if metric is not None and metric not in METRICS:
            raise UserError(
                f"there is no metric {metric!r}", f"use {' or '.join(nearest(metric, METRICS, 3, 0))}"
            )
        if concurrency not in (None, *loads):
            raise UserError(f"the stage does not run concurrency {concurrency}", f"use one of {loads}")
        gates = (
            gate
            for gate in sorted(case.gates, key=lambda gate: gate.advisory)
            if metric in (None, gate.metric)
            and (concurrency is None or gate.concurrency in (None, concurrency))
        )
        gate = next(gates, Gate(metric or main_metric(case.mode)))
        least = gate.tolerance or TOLERANCE
        worse = -least if METRICS[gate.metric].higher_is_better else least
        limit = gate.reference * (1 + worse) if gate.reference else None
        return cls(gate.metric, concurrency or gate.concurrency or max(loads), least, limit)


def ungated(stage: Stage, source: Source) -> Stage:
    """The stage on that source. Its figure is weighed against other runs, not against a rule."""
    return with_source(replace(stage, cases=(replace(stage.cases[0], gates=()),)), source)

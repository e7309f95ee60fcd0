"""Two runs side by side: their figures, and what differed in their settings and provenance."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from orchestrator.model.result import Measurement, RunResult, StageResult
from orchestrator.reports import text, wording


@dataclass(frozen=True)
class Side:
    stage: str
    case: str | None
    concurrency: int | None
    outcome: str
    valid: bool
    simulated: bool
    reason: str


@dataclass(frozen=True)
class Change:
    metric: str
    a: float | None
    b: float | None
    change_pct: float | None  # of b against a; None where the two must not be compared
    direction: Literal["better", "worse"] | None


@dataclass(frozen=True)
class Difference:
    key: str
    a: Any
    b: Any


@dataclass(frozen=True)
class Pair:
    a: Side
    b: Side
    warnings: tuple[str, ...]
    metrics: tuple[Change, ...]
    settings: tuple[Difference, ...] | None  # None where a side recorded none
    provenance: tuple[Difference, ...]


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    pairs: tuple[Pair, ...]
    only_a: tuple[Side, ...]
    only_b: tuple[Side, ...]


class _Entry(NamedTuple):
    """A measurement, or a stage that has none."""

    run: RunResult
    stage: StageResult
    measurement: Measurement | None
    side: Side


def compare(a: RunResult, b: RunResult, names: tuple[str, str]) -> Comparison:
    left, right = dict(enumerate(_entries(a))), dict(enumerate(_entries(b)))
    pairs = {}
    for key in _keys(a, b):
        partners = _unique(right, key)
        for value, index in _unique(left, key).items():
            if value in partners:
                pairs[index] = _pair(left.pop(index), right.pop(partners[value]))
    alone = (tuple(entry.side for entry in rest.values()) for rest in (left, right))
    return Comparison(*names, tuple(pairs[index] for index in sorted(pairs)), *alone)


def _keys(a: RunResult, b: RunResult) -> Iterator[Callable[[Side], Hashable]]:
    """From the surest match to the loosest. Each pairs what is left over and has a key to itself."""
    yield lambda side: (side.stage, side.case, side.concurrency)
    yield lambda side: (side.case, side.concurrency) if side.case else side.stage
    lone = {stage.name for run in (a, b) for stage in run.stages if len(stage.measurements) < 2}
    if len(a.stages) == len(b.stages) == 1:  # they were put side by side on purpose, whatever their names
        if all(len(run.stages[0].cases) < 2 for run in (a, b)):
            yield lambda side: side.concurrency
        if all(len(run.stages[0].measurements) < 2 for run in (a, b)):
            yield lambda side: None
    yield lambda side: side.stage if side.stage in lone else side


def _unique(entries: Mapping[int, _Entry], key: Callable[[Side], Hashable]) -> dict[Hashable, int]:
    groups: dict[Hashable, list[int]] = {}
    for index, entry in entries.items():
        groups.setdefault(key(entry.side), []).append(index)
    return {value: indexes[0] for value, indexes in groups.items() if len(indexes) == 1}


def _entries(run: RunResult) -> Iterator[_Entry]:
    for stage in run.stages:
        told = wording.headline(stage)
        if not stage.measurements:
            yield _Entry(
                run, stage, None, Side(stage.name, None, None, stage.outcome, False, stage.simulated, told)
            )
        for m in stage.measurements:
            yield _Entry(
                run,
                stage,
                m,
                Side(stage.name, m.case, m.concurrency, stage.outcome, m.valid, stage.simulated, told),
            )


def _pair(a: _Entry, b: _Entry) -> Pair:
    comparable = a.side.valid and b.side.valid and a.side.simulated == b.side.simulated
    old, new = (entry.measurement.metrics if entry.measurement else {} for entry in (a, b))
    changes = tuple(_change(key, old.get(key), new.get(key), comparable) for key in {**old, **new})
    settings = [text.flatten(entry.measurement.settings) if entry.measurement else {} for entry in (a, b)]
    differing = _differences(*settings) if all(settings) else None
    return Pair(
        a.side, b.side, tuple(_warnings(a, b)), changes, differing, _differences(_origin(a), _origin(b))
    )


def _warnings(a: _Entry, b: _Entry) -> Iterator[str]:
    for name, entry in (("A", a), ("B", b)):
        if not entry.side.valid:
            lack = "its figures are untrusted" if entry.measurement else "it has no figures"
            yield f"{name} was {entry.side.outcome}, so {lack} ({entry.side.reason})."
        if entry.stage.profiled:
            yield f"{name} ran under a profiler."
    if a.side.simulated != b.side.simulated:
        yield f"Only {'A' if a.side.simulated else 'B'} was simulated, so the figures are not compared."


def _change(key: str, a: float | None, b: float | None, comparable: bool) -> Change:
    if not comparable or not a or b is None or not math.isfinite(b / a):
        return Change(key, a, b, None, None)
    change = round((b / a - 1) * 100, 2)
    better = (change > 0) == text.metric(key).higher_is_better
    return Change(key, a, b, change, None if not change else "better" if better else "worse")


def _origin(entry: _Entry) -> dict[str, Any]:
    stage, origin = entry.stage, entry.run.origin
    case = next((case for case in stage.cases if entry.side.case in (None, case.selector)), None)
    return {
        "cluster": stage.cluster,
        "gpu": stage.gpu,
        "gpus": stage.gpus,
        "nodes": ",".join(stage.nodes),
        "branch": origin.branch,
        "pull_request": origin.pull_request,
        "commit": origin.commit,
        **(wording.provenance(case) if case else {}),
        **({"engine_location": None} if stage.simulated else {}),  # each run has its own copy
        "stagectl": entry.run.stagectl,
    }


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> tuple[Difference, ...]:
    return tuple(Difference(key, a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key))

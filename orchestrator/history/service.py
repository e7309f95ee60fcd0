"""What runs, experiments and bisections ask of the history. No call takes longer than DEADLINE_S."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from orchestrator.errors import UserError
from orchestrator.history import database, from_runs, store
from orchestrator.history.database import Location
from orchestrator.history.lookup import Lookup
from orchestrator.model.history import Record, Series, fed_branch
from orchestrator.model.result import GateResult, Measurement, Origin, Point, RunResult, StageResult
from orchestrator.model.stage import Gate
from orchestrator.statistics.baseline import ENOUGH, Band, Baseline, Scale, band
from orchestrator.verdicts.gates.statistical import confirm, judge

__all__ = ["Identity", "baseline_band", "check", "compare", "confirm", "latest_record", "recent", "record"]

T = TypeVar("T")

DEADLINE_S = 45.0
_SLOW_S, _REST_S = 4.0, 30.0
_slow_failures: dict[Location, tuple[float, UserError]] = {}


class Identity(NamedTuple):
    """Measurements that agree in all of this measured the same thing."""

    fingerprint: str
    cluster: str
    simulated: bool
    tree: str | None
    image: str | None
    artifact: str | None


def check(location: Location) -> None:
    """Raise UserError where `location` is neither a file nor a PostgreSQL URL. It touches nothing."""
    database.locate(location)


def compare(
    location: Location,
    stage: StageResult,
    origin: Origin,
    measurement: Measurement,
    gate: Gate,
    *,
    run_id: str,
) -> GateResult:
    """Judge a valid measurement by the runs of the target branch that ended before it."""
    scale = Scale.of(gate.metric, gate.tolerance)
    try:
        baseline, points = _read(location, stage, origin, measurement, scale, run_id)
    except UserError as error:
        note = f"Not gated: {error.problems[0].message}."
        return GateResult(
            gate.metric, "unavailable", None, None, "history", note=note, tolerance=scale.tolerance
        )
    own = fed_branch(origin) == origin.target_branch
    said = judge(
        baseline, measurement.metrics.get(gate.metric, math.nan), scale, origin.target_branch, own=own
    )
    return replace(said, tolerance=scale.tolerance, history=tuple(points))


def record(location: Location, run: RunResult, folder: Path | None = None) -> None:
    """Store the run's stages, in the place of what was stored for them before."""

    def save() -> None:
        with database.connect(location, write=True) as connection:
            from_runs.save(connection, run, folder)

    _in_time(location, save)


def recent(
    location: Location,
    stage: StageResult,
    origin: Origin,
    measurement: Measurement,
    metric: str,
    *,
    run_id: str | None = None,
) -> tuple[Point, ...]:
    """The target branch's latest points, oldest first; none where the history cannot be reached."""
    try:
        return tuple(_read(location, stage, origin, measurement, Scale(metric), run_id)[1])
    except UserError:
        return ()


def baseline_band(location: Location, series: Series, branch: str, metric: str) -> Band | None:
    """The branch's level and noise; None where its history is short or out of reach."""
    lookup = Lookup(series, branch, Scale(metric))
    try:
        baseline, _ = _in_time(location, lambda: lookup.read(location))
    except UserError:
        return None
    return band(baseline.costs, lookup.scale) if len(baseline.costs) >= ENOUGH else None


def latest_record(location: Location, identity: Identity, metric: str) -> Record | None:
    """The latest valid one of this identity that holds `metric`, on any branch. None where out of reach."""
    code = {"tree": identity.tree, "image": identity.image, "artifact": identity.artifact}

    def find() -> list[Record]:
        with database.connect(location) as connection:
            alike = store.all_series(
                connection,
                fingerprint=identity.fingerprint,
                cluster=identity.cluster,
                simulated=identity.simulated,
            )
            return [one for series in alike for one in store.records(connection, series, valid=True, **code)]

    try:
        usable = [one for one in _in_time(location, find) if one.metrics.get(metric, 0) > 0]
    except UserError:
        return None
    return max(usable, key=lambda one: one.time, default=None)


def _read(
    location: Location,
    stage: StageResult,
    origin: Origin,
    measurement: Measurement,
    scale: Scale,
    run_id: str | None,
) -> tuple[Baseline, list[Point]]:
    until = round(stage.ended * 1000) / 1000 if stage.ended else math.inf
    lookup = Lookup(Series.of(stage, measurement), origin.target_branch, scale, until, run_id)
    return _in_time(location, lambda: lookup.read(location))


def _in_time(location: Location, work: Callable[[], T]) -> T:
    """Wait for `work` on a thread that can be left behind: a frozen server or file system never answers.

    A failure that took long stands for a while, so that a sweep's many gates do not each wait for it.
    """
    started = time.monotonic()
    if location in _slow_failures and started < _slow_failures[location][0]:
        raise _slow_failures[location][1]
    answer: futures.Future[T] = futures.Future()
    threading.Thread(target=_fulfil, args=(answer, work), daemon=True).start()
    try:
        if not futures.wait([answer], DEADLINE_S).done:
            raise database.unreachable(database.locate(location), f"no answer in {DEADLINE_S:g} s")
        return answer.result()
    except UserError as error:
        if time.monotonic() - started > _SLOW_S:
            _slow_failures[location] = (time.monotonic() + _REST_S, error)
        raise


def _fulfil(answer: futures.Future[T], work: Callable[[], T]) -> None:
    try:
        answer.set_result(work())
    except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
        answer.set_exception(error)

"""What runs, experiments and bisections ask of the history. No call takes longer than DEADLINE_S."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from pathlib import Path
from typing import NamedTuple, TypeVar

from orchestrator import threads
from orchestrator.errors import UserError
from orchestrator.history import database, from_runs, store
from orchestrator.history.database import Location
from orchestrator.history.lookup import Lookup
from orchestrator.model.history import Record, Series, fed_branch, record_time
from orchestrator.model.result import Measurement, Origin, RunResult, StageResult
from orchestrator.statistics.baseline import ENOUGH, Band, Scale, band
from orchestrator.verdicts.gates.decide import BranchHistory, History, NoAnswer
from orchestrator.verdicts.gates.stage import GateKey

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


def read_histories(
    location: Location, stage: StageResult, origin: Origin, gates: Iterable[tuple[GateKey, Measurement]]
) -> dict[GateKey, History]:
    """For each gate, the target branch's runs of the same series that ended before the stage did."""
    before = record_time(stage.ended) if stage.ended else math.inf
    own_run = fed_branch(origin) == origin.target_branch
    histories: dict[GateKey, History] = {}
    for key, measurement in gates:
        scale = Scale.of(key.gate.metric, key.gate.tolerance)
        lookup = Lookup(Series.of(stage, measurement), origin.target_branch, scale, before)
        try:
            baseline, points = _in_time(location, functools.partial(lookup.read, location))
        except UserError as error:
            histories[key] = NoAnswer(error.problems[0].message)
        else:
            histories[key] = BranchHistory(origin.target_branch, baseline, own_run, tuple(points))
    return histories


def record(location: Location, run: RunResult, folder: Path | None = None) -> None:
    """Store the run's stages, in the place of what was stored for them before."""

    def save() -> None:
        with database.connect(location, write=True) as connection:
            from_runs.save(connection, run, folder)

    _in_time(location, save)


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


def _in_time(location: Location, work: Callable[[], T]) -> T:
    """Wait for `work` on a thread that can be left behind: a frozen server or file system never answers.

    A failure that took long stands for a while, so that a sweep's many gates do not each wait for it.
    """
    started = time.monotonic()
    if location in _slow_failures and started < _slow_failures[location][0]:
        raise _slow_failures[location][1]
    answer = threads.start(work)
    try:
        if not futures.wait([answer], DEADLINE_S).done:
            raise database.unreachable(database.locate(location), f"no answer in {DEADLINE_S:g} s")
        return answer.result()
    except UserError as error:
        if time.monotonic() - started > _SLOW_S:
            _slow_failures[location] = (time.monotonic() + _REST_S, error)
        raise

"""What runs and studies ask of the history. No query is waited for longer than DEADLINE_S."""

from __future__ import annotations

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
from orchestrator.model.history import Acceptance, Series, case_of, fed_branch, record_time
from orchestrator.model.plan import Plan
from orchestrator.model.result import BaseRecords, Measurement, Origin, Point, RunResult, StageResult
from orchestrator.model.stage import Source
from orchestrator.statistics.baseline import ENOUGH_RUNS, Band, Baseline, Scale, band, replayed
from orchestrator.verdicts.gates.decide import BranchHistory, History, NoAnswer
from orchestrator.verdicts.gates.stage import GateKey, gates_of

T = TypeVar("T")

DEADLINE_S = 45.0
_SLOW_S = 4.0  # a failure that took longer is remembered
_REST_S = 30.0  # for so long
_CHARTED_RUNS = 50  # the latest runs that a gate's result keeps


class _SlowFailure(NamedTuple):
    error: UserError
    stands_until: float  # on the monotonic clock


_slow_failures: dict[Location, _SlowFailure] = {}


def check(location: Location) -> None:
    """Raise UserError where `location` is neither a file nor a PostgreSQL URL. It touches nothing."""
    database.locate(location)


def read_histories(
    location: Location, stage: StageResult, origin: Origin, gates: Iterable[tuple[GateKey, Measurement]]
) -> dict[GateKey, History]:
    """For each gate, what the target branch's runs of its series say, of those that ended before the stage.

    Later runs are left out, and so is the stage's own record, so asking again gives the same answer.
    """
    branch = origin.target_branch
    before = record_time(stage.ended) if stage.ended else math.inf
    histories: dict[GateKey, History] = {}
    for key, measurement in gates:
        scale = Scale.of(key.gate.metric, key.gate.tolerance)
        try:
            baseline, points = _read_baseline(location, Series.of(stage, measurement), branch, scale, before)
        except UserError as error:
            histories[key] = NoAnswer(error.problems[0].message)
        else:
            own_run = fed_branch(origin, case_of(stage, measurement)) == branch
            histories[key] = BranchHistory(branch, baseline, own_run, tuple(points[-_CHARTED_RUNS:]))
    return histories


def read_base_records(
    location: Location, head: StageResult, plan: Plan, origin: Origin, merge_base: Source | None
) -> dict[GateKey, BaseRecords]:
    """For each gate of a pull request's stage, what the history holds on it and on its merge base."""
    return {key: BaseRecords(origin.target_branch) for key, _ in gates_of(head, plan)}


def record(location: Location, run: RunResult, folder: Path | None = None) -> None:
    """Store a run. Storing it again changes nothing."""

    def save() -> None:
        with database.connect(location, write=True) as connection:
            from_runs.save(connection, run, folder)

    _within_deadline(location, save)


def baseline_band(location: Location, series: Series, branch: str, metric: str) -> Band | None:
    """The branch's level and noise, or None where its history is short or out of reach."""
    scale = Scale(metric)
    try:
        baseline, _ = _read_baseline(location, series, branch, scale, before=math.inf)
    except UserError:
        return None
    if len(baseline.costs) < ENOUGH_RUNS:
        return None
    return band(baseline.costs, scale)


def _read_baseline(
    location: Location, series: Series, branch: str, scale: Scale, before: float
) -> tuple[Baseline, list[Point]]:
    """The baseline that the branch's runs before a time give, and those runs."""

    def read() -> tuple[list[Point], list[Acceptance]]:
        with database.connect(location) as connection:
            points = store.points(connection, series, branch, scale.metric, before)
            return points, store.acceptances(connection, series, branch=branch, metric=scale.metric)

    points, accepted = _within_deadline(location, read)
    return replayed(points, scale, [acceptance.after for acceptance in accepted], at=before), points


def _within_deadline(location: Location, work: Callable[[], T]) -> T:
    """Wait for `work` on a thread that can be left behind: a frozen server or file system never answers.

    A failure that took long stands for a while, so that a sweep's many gates do not each wait for it.
    """
    started = time.monotonic()
    failure = _slow_failures.get(location)
    if failure and started < failure.stands_until:
        raise failure.error
    answer = threads.start(work)
    try:
        if not futures.wait([answer], DEADLINE_S).done:
            raise database.unreachable(database.locate(location), f"no answer in {DEADLINE_S:g} s")
        return answer.result()
    except UserError as error:
        if time.monotonic() - started > _SLOW_S:
            _slow_failures[location] = _SlowFailure(error, stands_until=time.monotonic() + _REST_S)
        raise

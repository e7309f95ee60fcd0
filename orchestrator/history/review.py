"""Questions about whole series: how they stand, where they changed, what the gate would have said."""

from __future__ import annotations

import difflib
import fnmatch
import math
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from orchestrator.errors import UserError
from orchestrator.history import gate, steps, store
from orchestrator.history.baseline import FEWEST, TOLERANCE, Baseline, Scale, band
from orchestrator.history.lookup import Replay
from orchestrator.history.records import Acceptance, Record, Series
from orchestrator.model.metrics import METRICS
from orchestrator.model.result import Point

Row = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    names: Sequence[str] = ()  # ids of series, cases or stages, or patterns; none means all
    metrics: Sequence[str] = ()  # none means those that the series' runs were gated on
    branch: str | None = None
    tolerance: float | None = None  # None means that of the latest run's rule

    def __post_init__(self) -> None:
        for metric in self.metrics:
            if metric not in METRICS:
                raise UserError(f"there is no metric {metric!r}", _nearest(metric, list(METRICS)))


@dataclass(frozen=True)
class Track:
    """One metric of one series, as one branch has it."""

    series: Series
    branch: str
    scale: Scale
    records: Sequence[Record]  # valid ones that feed the branch or are compared with it, oldest first
    accepted: Sequence[Acceptance]

    @property
    def names(self) -> Row:
        series = self.series
        return {
            "series": series.name,
            "id": series.id,
            "case": series.case,
            "concurrency": series.concurrency or None,
            "cluster": series.cluster,
            "simulated": series.simulated,
            "branch": self.branch,
            "metric": self.scale.metric,
        }

    @property
    def points(self) -> list[Point]:
        return [self.point(record) for record in self.records if record.feeds == self.branch]

    def point(self, record: Record) -> Point:
        return Point(record.metrics[self.scale.metric], record.time, record.commit)

    def replay(self) -> Replay:
        return Replay(self.scale, [one.after for one in self.accepted])

    def baseline(self) -> Baseline:
        replay = self.replay()
        for point in self.points:
            replay.add(point)
        return replay.before(math.inf)


def chosen_series(connection: sa.Connection, names: Sequence[str]) -> list[Series]:
    everything = store.all_series(connection)
    if not names:
        return everything
    stages = store.stages_by_series(connection)
    known = {
        series: (series.id, series.name, series.case, *stages.get(series.id, ())) for series in everything
    }
    chosen: set[Series] = set()
    for name in names:
        pattern = name.replace("[", "[[]")
        if not (found := {series for series, its in known.items() if fnmatch.filter(its, pattern)}):
            fix = _nearest(name, [one for its in known.values() for one in its])
            raise UserError(f"the history has no series, case or stage {name!r}", fix)
        chosen |= found
    return [series for series in everything if series in chosen]


def _nearest(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else "`stagectl history status` lists what there is"


def tracks(connection: sa.Connection, selection: Selection) -> Iterator[Track]:
    for series in chosen_series(connection, selection.names):
        records = list(store.records(connection, series, valid=True))
        rules = {metric: tolerance for record in records for metric, tolerance in record.gated.items()}
        rules |= {
            metric: least for record in records if record.feeds for metric, least in record.gated.items()
        }
        held = [metric for metric in METRICS if any(metric in record.metrics for record in records)]
        metrics = [metric for metric in held if metric in (selection.metrics or rules or held)]
        branches = {branch for record in records for branch in (record.feeds, record.target_branch) if branch}
        for branch in sorted(branches if selection.branch is None else branches & {selection.branch}):
            its = [record for record in records if branch in (record.feeds, record.target_branch)]
            for metric in metrics:
                least = next(
                    one for one in (selection.tolerance, rules.get(metric), TOLERANCE) if one is not None
                )
                accepted = store.acceptances(connection, series, branch=branch, metric=metric)
                measured = [record for record in its if metric in record.metrics]
                yield Track(series, branch, Scale(metric, least), measured, accepted)


def backtest(track: Track) -> Iterator[Row]:
    """What the gate says of each record, given only the earlier ones."""
    replay, names = track.replay(), track.names
    for record in track.records:
        point, own = track.point(record), record.feeds == track.branch
        if record.target_branch == track.branch:
            said = gate.judge(replay.before(point.time), point.value, track.scale, track.branch, own=own)
            verdict = ("decision", "reference", "change_pct", "detectable_pct", "marginal", "note")
            run = {"commit": point.commit, "time": point.time, "pull_request": record.pull_request}
            yield {**names, **run, "value": point.value, **{name: getattr(said, name) for name in verdict}}
        if own:
            replay.add(point)


def status(track: Track) -> Row:
    baseline, scale = track.baseline(), track.scale
    row = {**track.names, "runs": len(track.points), "accepted": [one._asdict() for one in track.accepted]}
    if baseline.latest is None:
        return {**row, **dict.fromkeys(("latest", "baseline", "noise_pct", "detectable_pct", "regression"))}
    expected, away = band(baseline.costs, scale), baseline.regression
    norm = scale.value(expected.centre)
    return {
        **row,
        "latest": baseline.latest.value,
        "baseline": norm,
        "noise_pct": round(expected.noise * 100, 2),
        "detectable_pct": round(scale.percent(expected.width), 2) if expected.runs >= FEWEST else None,
        "regression": away
        and _change(track, away.before, away.first, norm, scale.value(away.level), away.runs),
    }


def changes(track: Track) -> Iterator[Row]:
    for step in steps.find(track.points, track.scale):
        change = _change(track, step.last_before, step.first_after, step.before, step.after, step.runs_after)
        yield {**track.names, "direction": "regressed" if step.worse else "improved", **change}


def _change(track: Track, good: Point, bad: Point, before: float, after: float, runs: int) -> Row:
    stage = next(record.stage for record in track.records if record.time == bad.time)
    words = ["stagectl", "bisect", stage, "--repo", ".", "--good", str(good.commit), "--bad", str(bad.commit)]
    searchable = good.commit and bad.commit and good.commit != bad.commit
    return {
        "before": before,
        "after": after,
        "change_pct": round((after / before - 1) * 100, 2),
        "time": bad.time,
        "runs": runs,
        "good": good.commit,
        "bad": bad.commit,
        "bisect": shlex.join(words + ["--simulate"] * track.series.simulated) if searchable else None,
    }


def accept(connection: sa.Connection, selection: Selection, reason: str, author: str) -> list[Row]:
    """Make the present level the norm, in each chosen track that has an open regression."""
    accepted = []
    for track in tracks(connection, selection):
        row = status(track)
        if row["regression"]:
            where = track.series.id, track.branch, track.scale.metric
            store.add_acceptance(
                connection, Acceptance(*where, reason, author, track.records[-1].time, time.time())
            )
            accepted.append({**track.names, **row["regression"], "reason": reason, "author": author})
    if not accepted:
        raise UserError("none of these series has an open regression", "see `stagectl history status --open`")
    return accepted

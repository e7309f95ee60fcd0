"""A track is one metric of one series on one branch: how it stands, where it changed, what the gate said."""

from __future__ import annotations

import bisect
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
from orchestrator.history import store
from orchestrator.history.lookup import Replay
from orchestrator.model.history import Acceptance, Record, Series
from orchestrator.model.metrics import METRICS
from orchestrator.model.result import Point
from orchestrator.statistics import change_points as steps
from orchestrator.statistics.baseline import FEWEST, Baseline, Scale, band
from orchestrator.verdicts.gates import statistical as gate

Row = dict[str, Any]

_VERDICT = ("decision", "reference", "change_pct", "detectable_pct", "marginal", "note")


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


def read(connection: sa.Connection, selection: Selection) -> Iterator[Track]:
    """One series at a time, so that a large history need not fit into memory."""
    for series in chosen_series(connection, selection.names):
        records = store.records(connection, series, valid=True)
        accepted = store.acceptances(connection, series)
        branches = {branch for record in records for branch in (record.feeds, record.target_branch) if branch}
        scales = _scales(records, selection)
        for branch in sorted(branches if selection.branch is None else branches & {selection.branch}):
            for scale in scales:
                its = [
                    r for r in records if branch in (r.feeds, r.target_branch) and scale.metric in r.metrics
                ]
                levels = [one for one in accepted if (one.branch, one.metric) == (branch, scale.metric)]
                yield Track(series, branch, scale, its, levels)


def _scales(records: Sequence[Record], selection: Selection) -> list[Scale]:
    """A branch's own rules win over those of pull requests, and later ones over earlier."""
    ordered = sorted(records, key=lambda record: bool(record.feeds))
    rules = {metric: tolerance for record in ordered for metric, tolerance in record.gated.items()}
    held = {metric for record in records for metric in record.metrics}
    return [
        Scale.of(metric, rules.get(metric) if selection.tolerance is None else selection.tolerance)
        for metric in METRICS
        if metric in held and metric in (selection.metrics or rules or held)
    ]


def backtest(track: Track) -> Iterator[Row]:
    """What the gate says of each record, given only the earlier ones."""
    replay, names = track.replay(), track.names
    for record in track.records:
        point, own = track.point(record), record.feeds == track.branch
        if record.target_branch == track.branch:
            said = gate.compare(
                replay.before(point.time), point.value, track.scale, track.branch, own_run=own
            )
            run = {"commit": point.commit, "time": point.time, "pull_request": record.pull_request}
            yield {**names, **run, "value": point.value, **{name: getattr(said, name) for name in _VERDICT}}
        if own:
            replay.add(point)


def status(track: Track) -> Row:
    baseline, scale = track.baseline(), track.scale
    accepted = [{"reason": one.reason, "author": one.author, "time": one.time} for one in track.accepted]
    row = {**track.names, "runs": len(track.points), "accepted": accepted}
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
    return {
        "before": before,
        "after": after,
        "change_pct": round((after / before - 1) * 100, 2),
        "time": bad.time,
        "runs": runs,
        "good": good.commit,
        "bad": bad.commit,
        "bisect": _bisect_command(track, good, bad),
    }


def _bisect_command(track: Track, good: Point, bad: Point) -> str | None:
    if not good.commit or not bad.commit or good.commit == bad.commit:
        return None
    record = track.records[bisect.bisect_left(track.records, bad.time, key=lambda record: record.time)]
    words = shlex.split(record.bisect_arguments) if record.bisect_arguments else [record.stage]
    words += ["--repo", "."] * ("--repo" not in words)
    words += ["--metric", track.scale.metric] * (list(record.gated) != [track.scale.metric])
    words += ["--target-branch", track.branch] * (track.branch != "main")
    words += ["--good", good.commit, "--bad", bad.commit] + ["--simulate"] * track.series.simulated
    return shlex.join(["stagectl", "bisect", *words])


def accept(connection: sa.Connection, selection: Selection, reason: str, author: str) -> list[Row]:
    """Make the present level the norm, in each chosen track that has an open regression."""
    accepted = []
    for track in read(connection, selection):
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

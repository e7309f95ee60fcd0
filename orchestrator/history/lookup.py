"""A branch's baseline from the tables, in a time that does not grow with the series."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from orchestrator.errors import InfrastructureError
from orchestrator.history import database, store, tables
from orchestrator.model import codec
from orchestrator.model.history import Series
from orchestrator.model.result import Point
from orchestrator.statistics.baseline import Baseline, Scale, accept, advance

RULE = 1  # raise it when `advance` changes, so that older checkpoints are passed over
LAG = 50  # a checkpoint stays so many runs behind, which late records and charts then do not cross


class Replay:
    """Follows one branch through its runs and acceptances, oldest first."""

    def __init__(
        self, scale: Scale, accepted: Sequence[float] = (), baseline: Baseline | None = None
    ) -> None:
        self.scale, self._accepted, self._baseline = scale, sorted(accepted), baseline or Baseline()

    def before(self, time: float) -> Baseline:
        while self._accepted and self._accepted[0] < time:
            self._baseline = accept(self._baseline, self.scale)
            del self._accepted[0]
        return self._baseline

    def add(self, point: Point) -> None:
        if point.value > 0:
            self._baseline = advance(self.before(point.time), point, self.scale)


@dataclass(frozen=True)
class Lookup:
    series: Series
    branch: str
    scale: Scale
    until: float = math.inf  # later runs are left out, so that judging again gives the same answer
    without_run: str | None = None

    def read(self, location: database.Location) -> tuple[Baseline, list[Point]]:
        """The baseline and the latest points."""
        with database.connect(location) as connection:
            replay, points = self._since_checkpoint(connection)
        if len(points) > 2 * LAG:
            # A checkpoint only saves time, so one who may only read does without.
            with contextlib.suppress(InfrastructureError):
                replay, points = self._checkpoint(location, replay, points)
        for point in points:
            replay.add(point)
        return replay.before(math.nextafter(self.until, math.inf)), points[-LAG:]

    @property
    def _key(self) -> dict[str, str]:
        rule = f"{RULE} {self.scale.metric} {self.scale.tolerance}"
        return {"series": self.series.id, "branch": self.branch, "rule": rule}

    def _since_checkpoint(self, connection: sa.Connection) -> tuple[Replay, list[Point]]:
        metric, column = self.scale.metric, tables.records.c
        query = (
            tables.checkpoints.select().filter_by(**self._key).where(tables.checkpoints.c.time < self.until)
        )
        saved = connection.execute(query).first()
        since = saved.time if saved else -math.inf
        rows = connection.execute(
            sa.select(column.metrics, column.time, column.commit, column.run_id)
            .filter_by(series=self.series.id, feeds=self.branch)
            .where(column.time > since, column.time < self.until)
            .order_by(column.time, column.id)
        )
        points = [
            Point(metrics[metric], time, commit)
            for metrics, time, commit, run_id in rows
            if metric in metrics and not (run_id and run_id == self.without_run)
        ]
        accepted = store.acceptances(connection, self.series, branch=self.branch, metric=metric)
        baseline = codec.decode(Baseline, saved.baseline) if saved else None
        return Replay(self.scale, [one.after for one in accepted if one.after >= since], baseline), points

    def _checkpoint(
        self, location: database.Location, replay: Replay, points: list[Point]
    ) -> tuple[Replay, list[Point]]:
        """Sum up the older points. The sums take no lock, and are saved only if their records still stand."""
        cut = points[-LAG].time
        older, newer = [p for p in points if p.time <= cut], [p for p in points if p.time > cut]
        ahead = copy.deepcopy(replay)
        for point in older:
            ahead.add(point)
        with database.connect(location, write=True) as connection:
            now, current = dataclasses.replace(self, without_run=None)._since_checkpoint(connection)
            if vars(now) == vars(replay) and [p for p in current if p.time <= cut] == older:
                connection.execute(tables.checkpoints.delete().filter_by(**self._key))
                saved = {"time": cut, "baseline": codec.encode(ahead.before(cut))}
                connection.execute(tables.checkpoints.insert().values(**self._key, **saved))
        return ahead, newer

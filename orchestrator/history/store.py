"""Records into the tables and out of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from orchestrator.history import tables
from orchestrator.model.history import Acceptance, Record, Series

_R = tables.records.c
_READ = [field.name for field in dataclasses.fields(Record) if field.name not in ("series", "exported")]
BATCH = 900  # the oldest SQLite in use takes 999 parameters


def add(connection: sa.Connection, records: Sequence[Record]) -> int:
    """Store those of at most BATCH records that are new, and count them."""
    fresh = {record.key: record for record in records}
    for key in connection.scalars(sa.select(_R.key).where(_R.key.in_(fresh))).all():
        del fresh[key]
    series = {record.series.id: record.series for record in fresh.values()}
    for known in connection.scalars(
        sa.select(tables.series.c.id).where(tables.series.c.id.in_(series))
    ).all():
        del series[known]
    _insert(connection, tables.series, [{"id": id, **dataclasses.asdict(one)} for id, one in series.items()])
    _insert(connection, tables.records, [{**vars(one), "series": one.series.id} for one in fresh.values()])
    _outdate(connection, ((one.series.id, one.time) for one in fresh.values() if one.feeds))
    return len(fresh)


def replace_stage(
    connection: sa.Connection,
    run_id: str,
    stage: str,
    records: Sequence[Record],
    attempts: list[dict[str, Any]],
) -> int:
    """Count the records of series in which the stage had none before."""
    earlier = connection.execute(sa.select(_R.series, _R.time).filter_by(run_id=run_id, stage=stage)).all()
    _outdate(connection, [(row.series, row.time) for row in earlier])
    for table in (tables.records, tables.attempts):
        connection.execute(table.delete().filter_by(run_id=run_id, stage=stage))
    for start in range(0, len(records), BATCH):
        add(connection, records[start : start + BATCH])
    _insert(connection, tables.attempts, attempts)
    known = {row.series for row in earlier}
    return sum(record.series.id not in known for record in records)


def add_acceptance(connection: sa.Connection, acceptance: Acceptance) -> None:
    _insert(connection, tables.acceptances, [acceptance._asdict()])
    _outdate(connection, [(acceptance.series, acceptance.after)])


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def _outdate(connection: sa.Connection, changes: Iterable[tuple[str, float]]) -> None:
    """Drop the checkpoints that lie after a change."""
    earliest = dict(sorted(changes, reverse=True))
    if earliest:
        saved = tables.checkpoints.c
        stale = tables.checkpoints.delete().where(
            saved.series == sa.bindparam("s"), saved.time >= sa.bindparam("t")
        )
        connection.execute(stale, [{"s": series, "t": time} for series, time in earliest.items()])


def all_series(connection: sa.Connection, **equal: Any) -> list[Series]:
    rows = connection.execute(tables.series.select().filter_by(**equal))
    found = (Series(row.fingerprint, row.case, row.concurrency, row.cluster, row.simulated) for row in rows)
    return sorted(found, key=lambda one: (one.case, one.concurrency, one.cluster, one.id))


def stages_by_series(connection: sa.Connection) -> dict[str, list[str]]:
    stages: dict[str, list[str]] = {}
    for series, stage in connection.execute(sa.select(_R.series, _R.stage).distinct()):
        stages.setdefault(series, []).append(stage)
    return stages


def records(connection: sa.Connection, series: Series, **equal: Any) -> list[Record]:
    """Oldest first, and without the bulky `exported`."""
    query = sa.select(*(_R[name] for name in _READ)).filter_by(series=series.id, **equal)
    return [Record(key, series, *rest) for key, *rest in connection.execute(query.order_by(_R.time, _R.id))]


def exported(connection: sa.Connection, chosen: Iterable[Series]) -> list[str]:
    """The records of these series as lines of JSON, oldest first."""
    query = sa.select(_R.time, _R.id, _R.exported)
    rows = (tuple(row) for series in chosen for row in connection.execute(query.filter_by(series=series.id)))
    return [line for _, _, line in sorted(rows)]


def acceptances(connection: sa.Connection, series: Series, **equal: Any) -> list[Acceptance]:
    table = tables.acceptances
    query = sa.select(*(table.c[name] for name in Acceptance._fields)).filter_by(series=series.id, **equal)
    return [Acceptance(*row) for row in connection.execute(query.order_by(table.c.after))]

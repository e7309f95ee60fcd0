"""Records into the tables and out of them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from orchestrator.history import perf_records, tables
from orchestrator.model.history import Acceptance, Record, Series
from orchestrator.model.result import Point

BATCH = 900  # the oldest SQLite in use takes 999 parameters

_RECORDS = tables.records.c
_READ_FIELDS = [
    field.name for field in dataclasses.fields(Record) if field.name not in ("series", "exported")
]


def add_records(connection: sa.Connection, records: Sequence[Record]) -> int:
    """Store those of at most BATCH records that are new, and count them."""
    by_key = {record.key: record for record in records}
    known_keys = set(connection.scalars(sa.select(_RECORDS.key).where(_RECORDS.key.in_(by_key))))
    new = [record for key, record in by_key.items() if key not in known_keys]
    _add_series(connection, {record.series.id: record.series for record in new})
    _insert(connection, tables.records, [{**vars(record), "series": record.series.id} for record in new])
    return len(new)


def _add_series(connection: sa.Connection, by_id: Mapping[str, Series]) -> None:
    ids = tables.series.c.id
    known = set(connection.scalars(sa.select(ids).where(ids.in_(by_id))))
    rows = [{"id": key, **dataclasses.asdict(series)} for key, series in by_id.items() if key not in known]
    _insert(connection, tables.series, rows)


def replace_record(connection: sa.Connection, record: Record) -> bool:
    """Store a record in the place of its own earlier copy, which has its key. True if there was none."""
    replaced = connection.execute(tables.records.delete().filter_by(key=record.key)).rowcount
    add_records(connection, [record])
    return replaced == 0


def replace_attempts(connection: sa.Connection, attempts: Sequence[Mapping[str, Any]]) -> None:
    """Store rows of the table `attempts`, each in the place of its own earlier copy."""
    for attempt in attempts:
        key = {column.name: attempt[column.name] for column in tables.attempts.primary_key}
        connection.execute(tables.attempts.delete().filter_by(**key))
    _insert(connection, tables.attempts, attempts)


def add_acceptance(connection: sa.Connection, acceptance: Acceptance) -> None:
    """Store an accepted level."""
    _insert(connection, tables.acceptances, [acceptance._asdict()])


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def has_attempt(connection: sa.Connection, **equal: Any) -> bool:
    """Whether an attempt with these values in its columns is stored."""
    return connection.execute(tables.attempts.select().filter_by(**equal).limit(1)).first() is not None


def all_series(connection: sa.Connection) -> list[Series]:
    """All series, in the order in which they are listed."""
    rows = connection.execute(tables.series.select())
    found = [Series(row.fingerprint, row.case, row.concurrency, row.cluster, row.simulated) for row in rows]
    return sorted(found, key=lambda series: (series.case, series.concurrency, series.cluster, series.id))


def stages_by_series(connection: sa.Connection) -> dict[str, list[str]]:
    """For each series' id, the names of the stages that have measured it."""
    stages: dict[str, list[str]] = {}
    for series, stage in connection.execute(sa.select(_RECORDS.series, _RECORDS.stage).distinct()):
        stages.setdefault(series, []).append(stage)
    return stages


def valid_records(connection: sa.Connection, series: Series) -> list[Record]:
    """The series' valid records, oldest first, without the bulky `exported`."""
    query = sa.select(*(_RECORDS[name] for name in _READ_FIELDS)).filter_by(series=series.id, valid=True)
    rows = connection.execute(query.order_by(_RECORDS.time, _RECORDS.id))
    return [Record(key, series, *rest) for key, *rest in rows]


def points(connection: sa.Connection, series: Series, branch: str, metric: str, before: float) -> list[Point]:
    """The values of one metric in the branch's runs that ended before a time, oldest first."""
    query = (
        sa.select(_RECORDS.metrics, _RECORDS.time, _RECORDS.commit)
        .filter_by(series=series.id, feeds=branch)
        .where(_RECORDS.time < before)
        .order_by(_RECORDS.time, _RECORDS.id)
    )
    rows = connection.execute(query)
    return [Point(metrics[metric], time, commit) for metrics, time, commit in rows if metric in metrics]


def load_name(connection: sa.Connection, record: Record) -> str | None:
    """The name of the load that a stored record measured. Old and foreign records give none."""
    line = connection.execute(sa.select(_RECORDS.exported).filter_by(key=record.key)).scalar()
    return perf_records.load_name(json.loads(line or "{}"))


def exported(connection: sa.Connection, chosen: Iterable[Series]) -> list[str]:
    """The records of these series as lines of JSON, oldest first."""
    query = sa.select(_RECORDS.time, _RECORDS.id, _RECORDS.exported)
    rows = [tuple(row) for series in chosen for row in connection.execute(query.filter_by(series=series.id))]
    return [line for _, _, line in sorted(rows)]


def acceptances(connection: sa.Connection, series: Series, **equal: Any) -> list[Acceptance]:
    """The series' accepted levels with these values in their columns, oldest first."""
    columns = tables.acceptances.c
    query = sa.select(*(columns[name] for name in Acceptance._fields)).filter_by(series=series.id, **equal)
    return [Acceptance(*row) for row in connection.execute(query.order_by(columns.after))]

"""The tables as they are at REVISION. A change here needs a file in migrations/versions."""

from __future__ import annotations

from sqlalchemy import JSON, Boolean, Column, Dialect, Double, Index, Integer, MetaData, Table, types

REVISION = "1"
VERSION_TABLE = "history_version"


class Text(types.TypeDecorator[str]):
    """A line of a log or an argument can hold a NUL or half a character, which the drivers refuse."""

    impl = types.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\0").encode(errors="backslashreplace").decode()


metadata = MetaData()

series = Table(
    "series",
    metadata,
    Column("id", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("case", Text, nullable=False),
    Column("concurrency", Integer, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("simulated", Boolean, nullable=False),
)
records = Table(
    "records",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("series", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("valid", Boolean, nullable=False),
    Column("feeds", Text),
    Column("target_branch", Text, nullable=False),
    *(Column(name, Text) for name in ("pull_request", "commit", "tree", "image", "artifact", "folder")),
    Column("bisect_arguments", Text),
    *(Column(name, JSON, nullable=False) for name in ("gated", "metrics")),
    Column("exported", Text, nullable=False),
    Index("records_by_series", "series", "feeds", "time"),
    Index("records_by_stage", "series", "stage"),
    Index("records_by_run", "run_id", "stage"),
)
attempts = Table(
    "attempts",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("time", Double, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("gpu_hours", Double, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("simulated", Boolean, nullable=False),
    *(Column(name, Text) for name in ("code", "blame", "signature", "message")),
    *(Column(name, Text) for name in ("branch", "pull_request", "commit", "image", "nodes")),
)
acceptances = Table(
    "acceptances",
    metadata,
    Column("id", Integer, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("series", "branch", "metric", "reason", "author")),
    Column("after", Double, nullable=False),  # the time of the latest record that it follows
    Column("time", Double, nullable=False),
)
# Derived, and safe to empty: a baseline as it stood at `time`, so that a look-up reads only later records.
checkpoints = Table(
    "checkpoints",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("series", "branch", "rule")),
    Column("time", Double, nullable=False),
    Column("baseline", JSON, nullable=False),
)

"""Reaching the history: where it is, its transactions, its version, and errors that hold no password."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

import sqlalchemy as sa

from orchestrator import places
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.history import tables

Location = str | Path | None

CONNECT_S = 5
LOCK_S = 20
_UNDEFINED_TABLE = "42P01"
_WRITER_LOCK = int.from_bytes(b"stagectl", "big")
_FORMS = "give --history an SQLite file, or postgresql://USER@HOST:PORT/DATABASE"


def locate(location: Location) -> sa.URL:
    """Check the form of `location`, without touching it."""
    text = str(location or places.data_home() / "history.sqlite").removeprefix("sqlite:///")
    scheme, is_url, rest = text.partition("://")
    if not is_url and not re.search(r"^postgres(ql)?:|password=", text):
        return sa.URL.create("sqlite", database=str(Path(text).expanduser().absolute()))
    if scheme.partition("+")[0] not in ("postgres", "postgresql"):
        raise UserError("the history is neither a file nor a PostgreSQL URL", _FORMS)
    # A bare @ in a password would make its tail the host's name, which error messages quote.
    # One in the query would do the same to the rest of the query.
    address, mark, query = rest.partition("?")
    if re.fullmatch(r"(.*@)?[^:/@]*(:\d+)?(/[^@]*)?", address) and "=" in query.partition("@")[0]:
        rest = address + mark + query.replace("@", "%40")
    if login := re.fullmatch(r"([^:/@]*):(.*)@(.*)", rest):
        rest = f"{login[1]}:{quote(unquote(login[2]), safe='')}@{login[3]}"
    try:
        return sa.make_url(f"postgresql+psycopg://{rest}")
    except (ValueError, sa.exc.ArgumentError):
        raise UserError("the history's URL cannot be read", _FORMS) from None


def label(url: sa.URL) -> str:
    """The location as it may be shown."""
    if url.drivername == "sqlite":
        return str(url.database)
    return str(sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database))


@contextlib.contextmanager
def connect(location: Location, *, write: bool = False, atomic: bool = True) -> Iterator[sa.Connection]:
    """One transaction on up-to-date tables. Writers take turns; they are few, and brief.

    A long reader must not be `atomic`: in SQLite its transaction would keep every run from recording.
    """
    url = locate(location)
    try:
        if not location:  # a folder that was named and is missing may be a share that is not mounted
            places.data_home().mkdir(parents=True, exist_ok=True)
        with _engine(url).connect() as connection:
            if _revision(connection) != tables.REVISION:
                _migrate(connection, url)
            if atomic:
                _begin(connection, write)
            yield connection
            connection.commit()
    except (sa.exc.SQLAlchemyError, FileExistsError, NotADirectoryError, PermissionError) as error:
        raise unreachable(url, str(getattr(error, "orig", None) or error)) from None


def unreachable(url: sa.URL, cause: str) -> InfrastructureError:
    for secret in (url.password, *url.normalized_query.get("password", ())):
        cause = cause.replace(secret, "***") if secret else cause
    first_line = cause.strip().partition("\n")[0]
    what = "the path and its permissions" if url.drivername == "sqlite" else "the server and the login"
    fix = f"check {what}; `stagectl history import RUN_FOLDER` records a run later"
    return InfrastructureError(f"the history at {label(url)} cannot be reached: {first_line}", fix)


@functools.cache
def _engine(url: sa.URL) -> sa.Engine:
    """No pool: hours pass between a watcher's calls."""
    if url.drivername == "sqlite":
        return sa.create_engine(
            url, poolclass=sa.NullPool, connect_args={"timeout": LOCK_S, "isolation_level": None}
        )
    defaults = {"connect_timeout": str(CONNECT_S), "application_name": "stagectl", "client_encoding": "utf8"}
    url = url.set(query={**defaults, **url.query})
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, use_native_hstore=False)
    except ImportError:
        fix = "install stagectl with its `postgres` extra"
        raise InfrastructureError("a history in PostgreSQL needs psycopg", fix) from None


def _begin(connection: sa.Connection, write: bool) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        return
    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_S}s'")
    if write:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})")


def _revision(connection: sa.Connection) -> str | None:
    """Asking PostgreSQL's catalogue first would take longer than a whole look-up."""
    try:
        revision: str | None = connection.exec_driver_sql(
            f"SELECT version_num FROM {tables.VERSION_TABLE}"
        ).scalar()
        return revision
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == _UNDEFINED_TABLE or "no such table" in str(error.orig):
            return None
        raise


def _migrate(connection: sa.Connection, url: sa.URL) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option(
        "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
    )
    connection.rollback()
    _begin(connection, write=True)
    try:
        command.upgrade(settings, tables.REVISION)
    except util.CommandError:
        message = f"the history at {label(url)} was written by a newer stagectl"
        raise InfrastructureError(message, "upgrade stagectl") from None
    connection.commit()

"""Reaching the history: where it is, its transactions, its version, and errors that hold no password."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from orchestrator import places
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.history import tables

Location = str | Path | None  # a file or a URL, as --history gives it; None means the user's own file

CONNECT_S = 5
LOCK_S = 20
_UNDEFINED_TABLE = "42P01"  # PostgreSQL's error code
_WRITER_LOCK = int.from_bytes(b"stagectl", "big")
_FORMS = "give --history an SQLite file, or postgresql://USER@HOST:PORT/DATABASE"


def locate(location: Location) -> sa.URL:
    """The URL that `location` means, without touching it. No error quotes it: it may hold a password."""
    text = str(location or places.data_home() / "history.sqlite").removeprefix("sqlite:///")
    if not re.search(r"://|^postgres(ql)?:|password=", text):
        return sa.URL.create("sqlite", database=str(Path(text).expanduser().absolute()))
    if not re.match(r"postgres(ql)?(\+\w+)?://", text):
        raise UserError("the history is neither a file nor a PostgreSQL URL", _FORMS)
    # What follows a stray @ would be taken for the host's name, which error messages quote.
    if text.count("@") > 1 or re.search(r"\?\w+=.*@", text):
        fix = "write an @ in a user name, a password or an option as %40"
        raise UserError("the history's URL has an @ that does not stand before its host", fix)
    try:
        return sa.make_url(text).set(drivername="postgresql+psycopg")
    except (ValueError, sa.exc.ArgumentError):
        raise UserError("the history's URL cannot be read", _FORMS) from None


def label(url: sa.URL) -> str:
    """The location as it may be shown."""
    if url.drivername == "sqlite":
        return str(url.database)
    return str(sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database))


@contextlib.contextmanager
def connect(location: Location, *, write: bool = False, atomic: bool = True) -> Iterator[sa.Connection]:
    """Open one transaction, creating or upgrading the tables if needed. Writers take turns.

    A long reader must not be `atomic`: in SQLite its transaction would keep every run from recording.
    """
    url = locate(location)
    usable_revisions = (tables.REVISION,) if write else tables.READABLE_REVISIONS
    try:
        if not location:  # a folder that was named and is missing may be a share that is not mounted
            places.data_home().mkdir(parents=True, exist_ok=True)
        if url.drivername == "sqlite":
            _create_file(Path(str(url.database)))
        with _engine(url).connect() as connection:
            if _revision(connection) not in usable_revisions:
                _migrate(connection, url)
            if atomic:
                _begin(connection, write=write)
            yield connection
            connection.commit()
    except (sa.exc.SQLAlchemyError, FileExistsError, NotADirectoryError, PermissionError) as error:
        raise unreachable(url, str(getattr(error, "orig", None) or error)) from None


def unreachable(url: sa.URL, cause: str) -> InfrastructureError:
    """The error for a history that failed with `cause`, which may quote the password."""
    for password in (url.password, *url.normalized_query.get("password", ())):
        if password:
            cause = cause.replace(password, "***")
    first_line = cause.strip().partition("\n")[0]
    what = "the path and its permissions" if url.drivername == "sqlite" else "the server and the login"
    fix = f"check {what}; `stagectl history import RUN_FOLDER` records a run later"
    return InfrastructureError(f"the history at {label(url)} cannot be reached: {first_line}", fix)


def _create_file(path: Path) -> None:
    """Create a missing database file with the mode that the umask allows. Its journals get the same.

    SQLite would give it 0644 at most, and nobody else in the group could record a run. An existing file must
    not be opened here: closing it would drop the locks that this process holds on it.
    """
    with contextlib.suppress(OSError, RuntimeError):  # it exists, or SQLite will say what is wrong
        path.resolve().touch(exist_ok=False)


@functools.cache
def _engine(url: sa.URL) -> sa.Engine:
    """An engine without a pool, since hours pass between a watcher's calls."""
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


def _begin(connection: sa.Connection, *, write: bool) -> None:
    """Begin a transaction. A writer first takes the one lock that all writers share."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        return
    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_S}s'")
    if write:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})")


def _revision(connection: sa.Connection) -> str | None:
    """The revision of the tables, or None where there are none yet.

    It tries the query at once, because asking PostgreSQL's catalogue would take longer than a whole look-up.
    """
    query = f"SELECT version_num FROM {tables.VERSION_TABLE}"
    try:
        revision: str | None = connection.exec_driver_sql(query).scalar()
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == _UNDEFINED_TABLE or "no such table" in str(error.orig):
            return None
        raise
    return revision


def _migrate(connection: sa.Connection, url: sa.URL) -> None:
    """Bring the tables up to the present revision, in one transaction under the writers' lock."""
    from alembic import command, config, util  # slow to import, and seldom needed

    scripts = Path(__file__).with_name("migrations")
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(scripts).replace("%", "%%"))
    connection.rollback()
    _begin(connection, write=True)
    try:
        command.upgrade(settings, tables.REVISION)
    except util.CommandError:
        message = f"the history at {label(url)} was written by a newer stagectl"
        raise InfrastructureError(message, "upgrade stagectl") from None
    connection.commit()

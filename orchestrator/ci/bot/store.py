"""Keeps the tickets, and a few notes, across restarts."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator import locks
from orchestrator.ci.bot.tickets import Comment, Ticket
from orchestrator.errors import InfrastructureError, Problem, UserError
from orchestrator.model.codec import decode, encode

VERSION = 1
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS tickets (
    number INTEGER PRIMARY KEY, comment INTEGER UNIQUE NOT NULL, pull INTEGER NOT NULL,
    phase TEXT NOT NULL, data TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS by_pull ON tickets (pull);
CREATE INDEX IF NOT EXISTS unfinished ON tickets (comment) WHERE phase != 'done';
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    """One SQLite file, which several threads and processes may share."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder, self._mutex = folder, threading.RLock()
        with self._guarded():
            self._db = sqlite3.connect(
                folder / "bot.db", timeout=30, isolation_level=None, check_same_thread=False
            )
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                message = f"format version {version} comes from a newer stagectl"
                raise UserError([Problem(message, "upgrade stagectl", str(folder / "bot.db"))])
            self._db.execute("PRAGMA journal_mode = TRUNCATE")
            if version < VERSION:
                self._db.executescript(_TABLES)

    def receive(self, comment: Comment) -> None:
        """Keep a comment, unless it came before."""
        row = (comment.id, comment.pull, json.dumps(encode(Ticket(comment))))
        self._execute(
            "INSERT OR IGNORE INTO tickets (comment, pull, phase, data) VALUES (?, ?, 'new', ?)", row
        )

    def save(self, *tickets: Ticket) -> None:
        """All or none."""
        rows = [(ticket.phase, json.dumps(encode(ticket)), ticket.number) for ticket in tickets]
        with self._guarded(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("UPDATE tickets SET phase = ?, data = ? WHERE number = ?", rows)

    def get(self, comment_id: int) -> Ticket:
        return self._tickets("comment = ?", comment_id)[0]

    def unfinished(self) -> list[Ticket]:
        return self._tickets("phase != 'done'")

    def of_pull(self, pull: int) -> list[Ticket]:
        """In the order of their comments."""
        return self._tickets("pull = ?", pull)

    def recall(self, key: str, default: Any = None) -> Any:
        rows = self._execute("SELECT value FROM notes WHERE key = ?", (key,))
        return json.loads(rows[0][0]) if rows else default

    def remember(self, key: str, value: Any) -> None:
        self._execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, json.dumps(value)))

    def turn(self) -> contextlib.AbstractContextManager[bool]:
        """Only one process at a time acts on tickets."""
        return locks.holding(self.folder / "turn.lock", wait=True)

    def _tickets(self, condition: str, *values: Any) -> list[Ticket]:
        rows = self._execute(f"SELECT number, data FROM tickets WHERE {condition} ORDER BY comment", values)
        return [decode(Ticket, json.loads(data) | {"number": number}) for number, data in rows]

    def _execute(self, statement: str, values: tuple[Any, ...]) -> list[Any]:
        with self._guarded():
            return self._db.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._mutex:
                yield
        except sqlite3.DatabaseError as error:
            fix = "check the disk, or restore the file"
            problem = Problem(f"the bot's state cannot be used ({error})", fix, str(self.folder / "bot.db"))
            raise InfrastructureError([problem]) from None

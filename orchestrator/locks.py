"""Locks that the kernel takes back when their holder dies."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import IO

WATCHER = ".watcher.lock"


@contextlib.contextmanager
def holding(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the lock is ours. Without locks on the file system it is: they only save work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        yield _take(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


@contextlib.contextmanager
def for_child(path: Path) -> Iterator[int | None]:
    """A descriptor that holds the lock for as long as a child that inherits it lives. None if it is held."""
    with path.open("a") as file:
        yield file.fileno() if _take(file, fcntl.LOCK_EX | fcntl.LOCK_NB) else None


def _take(file: IO[str], how: int) -> bool:
    try:
        fcntl.flock(file, how)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False

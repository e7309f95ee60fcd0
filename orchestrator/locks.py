"""Locks that the kernel takes back when their holder dies."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

WATCHER = ".watcher.lock"


@contextlib.contextmanager
def holding(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the lock is ours. Without locks on the file system it is: they only save work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            ours = True
        except OSError as error:
            ours = not isinstance(error, BlockingIOError)
        yield ours


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False

"""Ends the processes that a local run leaves behind.

Without Slurm, nothing else would end a daemon that has left its session and dropped its environment.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt() -> None:
    """Become the parent of every descendant that loses its own. Linux only."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError):
            import ctypes  # late, because some builds of Python lack it

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill(seconds: float) -> None:
    """End every child. Each that dies hands its own children over, so this goes on until there is none."""
    deadline = time.monotonic() + seconds
    while (children := _children()) and time.monotonic() < deadline:
        for pid in children:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                if os.waitpid(pid, os.WNOHANG) == (0, 0):
                    time.sleep(0.002)


def _children() -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            after_name = (entry / "stat").read_bytes().rpartition(b")")[2]  # the state, and then the parent
            if int(after_name.split()[1]) == os.getpid():
                found.append(int(entry.name))
    return found

"""Leaving a run, experiment or hunt to a watcher that no hang-up reaches."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import NoReturn

from orchestrator.runs.folder import status
from orchestrator.runs.folder.index import Entry

WATCH_ONLY = "STAGECTL_WATCH_ONLY"  # set for the processes that start here: no signal makes them cancel
_START_WAIT, _FIRST_JOB_WAIT = 15.0, 3.0
# Not `-m`, which would take modules from the working folder, and jobs can write into a run folder.
_STAGECTL = (sys.executable, "-c", "import sys; del sys.path[0]; import orchestrator.__main__")


def hand_over(entry: Entry) -> None:
    """On return it has a watcher, and as a rule a run's first job is in the queue."""
    if status.state(entry.path) == "unwatched":
        _start(entry)
    began = time.monotonic()
    while (state := status.state(entry.path)) != "over":
        patience = _START_WAIT if state == "unwatched" else 0 if _is_under_way(entry) else _FIRST_JOB_WAIT
        if time.monotonic() >= began + patience:
            return
        time.sleep(0.05)


def become_watcher(entry: Entry, *options: str) -> NoReturn:
    """Replace this process."""
    os.execve(sys.executable, [*_command(entry), *options], {**os.environ, WATCH_ONLY: "1"})


def _command(entry: Entry) -> list[str]:
    return [*_STAGECTL, *(("experiment", "attach") if entry.is_study else ("watch",)), entry.folder]


def _start(entry: Entry) -> None:
    with (entry.path / "watcher.log").open("ab") as log:
        subprocess.Popen(
            _command(entry),
            cwd=entry.path,
            env={**os.environ, WATCH_ONLY: "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _is_under_way(entry: Entry) -> bool:
    if entry.is_study:
        return True
    (run,) = status.runs_of(entry)
    return any((job := attempt.job()) and job.id for stage in run.stages[:20] for attempt in stage.attempts())

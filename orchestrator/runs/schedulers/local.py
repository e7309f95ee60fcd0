"""This machine as a scheduler: a job is a supervisor process in a session of its own."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from orchestrator import locks
from orchestrator.model.plan import Plan
from orchestrator.runs.schedulers import runtime
from orchestrator.runs.schedulers.api import GONE, JobHandle, JobState, Refused, Unexplained, Unreachable


class Local:
    quiet_poll = 1.0

    def __init__(self, python: str) -> None:
        self._python = python

    def check(self, folder: str) -> None:
        """Any folder will do."""

    def submit(self, ticket: JobHandle, plan: Plan, env: Mapping[str, str]) -> str:
        """The job holds the ticket's lock for as long as it lives: a process id alone could be reused."""
        attempt = ticket.attempt
        with locks.for_child(ticket.lock) as lock, (attempt.path / "job.log").open("ab") as log:
            if lock is None:
                raise Unreachable("the job has been started already")
            try:
                child = subprocess.Popen(
                    [*runtime.boot_command(attempt.run, self._python), str(attempt.path)],
                    env={name: value for name, value in env.items() if not name.startswith("SLURM")},
                    cwd=attempt.path,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            except (FileNotFoundError, PermissionError) as error:
                raise Refused(f"cannot start {self._python}: {error.strerror}") from None
            except OSError as error:
                raise Unexplained(f"cannot start {self._python}: {error.strerror}") from None
        threading.Thread(target=child.wait, daemon=True).start()  # or it would stay a zombie
        return str(child.pid)

    def query(self, tickets: Sequence[JobHandle]) -> Mapping[str, Sequence[JobState]]:
        sightings = {}
        for ticket in tickets:
            claim = ticket.attempt.claim()
            if pid := claim.job_id if claim else ticket.job.id:
                state = "RUNNING" if locks.is_held(ticket.lock) else GONE
                sightings[ticket.job.name] = [JobState(pid, state)]
        return sightings

    def cancel(self, ids: Sequence[str]) -> None:
        for pid in ids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)

    def interrupt(self) -> None:
        """No call waits."""

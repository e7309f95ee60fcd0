"""This machine as a scheduler: a job is a supervisor process in a session of its own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from orchestrator import locks
from orchestrator.model.plan import Plan
from orchestrator.schedulers import runtime
from orchestrator.schedulers.api import GONE, Refused, Sighting, Ticket, Unreachable


class Local:
    quiet_poll = 1.0

    def __init__(self, python: str) -> None:
        self._python = python
        self._children: list[subprocess.Popen[bytes]] = []

    def check(self, folder: str) -> None:
        """Any folder will do."""

    def submit(self, ticket: Ticket, plan: Plan, env: Mapping[str, str]) -> str:
        """The job holds a lock on its log for as long as it lives: a process id alone could be reused."""
        attempt = ticket.attempt
        with (attempt.path / "job.log").open("ab") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                child = subprocess.Popen(
                    [*runtime.boot_command(attempt.run, self._python), str(attempt.path)],
                    env={name: value for name, value in env.items() if not name.startswith("SLURM")},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except BlockingIOError:
                raise Unreachable("the job has been started already") from None
            except OSError as error:
                raise Refused(f"cannot start {self._python}: {error.strerror}") from None
        self._children.append(child)
        return str(child.pid)

    def query(self, tickets: Sequence[Ticket]) -> Mapping[str, Sequence[Sighting]]:
        self._children = [child for child in self._children if child.poll() is None]
        sightings = {}
        for ticket in tickets:
            claim = ticket.attempt.claim()
            if pid := claim.job_id if claim else ticket.job.id:
                sightings[ticket.job.name] = [
                    Sighting(pid, "RUNNING" if locks.is_held(ticket.attempt.path / "job.log") else GONE)
                ]
        return sightings

    def cancel(self, ids: Sequence[str]) -> None:
        for pid in ids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)

"""This machine as a scheduler: a job is a supervisor process in a session of its own."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from orchestrator import locks, threads
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.plan import Plan
from orchestrator.runs.schedulers import runtime
from orchestrator.runs.schedulers.api import (
    GONE,
    JobHandle,
    JobId,
    JobState,
    JobStates,
    ListedJob,
    Refused,
    Unexplained,
    Unreachable,
)


class Local:
    """The `Scheduler` whose jobs are processes here. It has no queue."""

    longest_poll_interval = 1.0

    def __init__(self, python: str) -> None:
        self._python = python

    def check(self, folder: str) -> None:
        """Any folder will do."""

    def submit(self, handle: JobHandle, plan: Plan, env: Mapping[str, str]) -> JobId:
        """Start the supervisor. It holds the handle's lock while it lives, since a pid could be reused."""
        attempt = handle.attempt
        with locks.for_child(handle.lock) as lock, (attempt.path / "job.log").open("ab") as log:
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
        threads.start(child.wait)  # or it would stay a zombie
        return JobId(str(child.pid))

    def query(self, handles: Sequence[JobHandle]) -> JobStates:
        """A job runs for as long as its lock is held."""
        states = {}
        for handle in handles:
            claim = handle.attempt.claim()
            pid = claim.job_id if claim else handle.job.id
            if pid:
                state = "RUNNING" if locks.is_held(handle.lock) else GONE
                states[handle.job.name] = [JobState(pid, state)]
        return states

    def list_jobs(self) -> list[ListedJob]:
        """Find the supervisors among this user's processes. It finds none where there is no /proc."""
        jobs = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # it has just ended
                if process.stat().st_uid == os.getuid() and (attempt := _supervised_by(process)):
                    jobs.append(ListedJob(JobId(process.name), None, attempt))
        return jobs

    def cancel(self, jobs: Collection[JobId]) -> None:
        for job in jobs:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(job.id), signal.SIGTERM)

    def interrupt(self) -> None:
        """No call waits."""


def _supervised_by(process: Path) -> AttemptFolder | None:
    """The attempt of the process in that folder of /proc, if `submit` started it."""
    words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")[:-1]
    if not words or not Path(words[-1]).match("*/stages/*/attempt-*"):
        return None
    attempt = AttemptFolder(Path(words[-1]))
    if words[:-1] != runtime.boot_command(attempt.run, words[0]):
        return None
    return attempt

"""What the watcher needs from a scheduler."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from orchestrator.model.attempt import AttemptFolder, JobRecord
from orchestrator.model.plan import Plan

JOB_NAME_PREFIX = "stagectl-"
GONE = "GONE"  # the scheduler no longer knows the job, so it has ended, but not how
# Any other state, known or not, counts as alive: it is safer to wait than to submit twice.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "LAUNCH_FAILED", "NODE_FAIL"}
    | {"OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "SPECIAL_EXIT", "TIMEOUT", GONE}
)


class JobHandle(NamedTuple):
    """What identifies a job to a scheduler: its attempt's folder, and the record of its name and id."""

    attempt: AttemptFolder
    job: JobRecord

    @property
    def lock(self) -> Path:
        """The lock that is held by the process that a submission starts, which may outlive the watcher."""
        return self.attempt.path / ".job.lock"

    def without_id(self) -> JobHandle:
        """A handle that finds the job by its name alone, so that a query skips the accounting."""
        return JobHandle(self.attempt, dataclasses.replace(self.job, id=None))


@dataclass(frozen=True)
class JobState:
    """The state of one job, as the scheduler reports it."""

    id: str
    state: str  # in Slurm's words, such as PENDING
    reason: str | None = None
    nodes: str | None = None
    unsatisfiable: bool = False  # it is pending, and can never start as it was asked for
    held: bool = False  # its launch failed, and it waits for an administrator

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def cancellable(self) -> bool:
        return not self.ended and self.state != "COMPLETING"


JobStates = Mapping[str, Sequence[JobState]]  # by job name; a repeated submission gives one name several jobs


@dataclass(frozen=True)
class ListedJob:
    """A queued or running job of stagectl, as the scheduler knows it without the run folder."""

    id: str
    name: str | None  # a local job has none
    attempt: AttemptFolder


class Unreachable(Exception):
    """The scheduler gave no answer, or said "not now". After a submission, the job may exist all the same."""


class Unexplained(Unreachable):
    """A submission failed in a way that waiting is not known to cure."""


class Refused(Exception):
    """The scheduler rejected a submission, because the request itself is wrong."""


class Scheduler(Protocol):
    """Starts, reports and cancels jobs. A call that has to ask another machine may raise Unreachable."""

    longest_poll_interval: float  # between two queries, while nothing changes

    def check(self, folder: str) -> None:
        """Raise UserError if jobs cannot be submitted from here into that run folder."""

    def submit(self, handle: JobHandle, plan: Plan, env: Mapping[str, str]) -> str:
        """Start the supervisor in a new job, and return its id."""

    def query(self, handles: Sequence[JobHandle]) -> JobStates:
        """Read the state of the jobs of each name.

        A job whose id is known is left out only while it is unclear whether it has ended.
        """

    def list_jobs(self) -> list[ListedJob]:
        """List this user's queued and running jobs of stagectl. It reads no run folder."""

    def cancel(self, ids: Sequence[str]) -> None:
        """Ask jobs to end. One that has ended already is no error."""

    def interrupt(self) -> None:
        """Make the calls that other threads are waiting in raise Unreachable."""

"""What the watcher needs from a scheduler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from orchestrator.model.attempt import AttemptFolder, Job
from orchestrator.model.plan import Plan

GONE = "GONE"  # the scheduler no longer knows the job, so it has ended, but not how
# Any other state, known or not, counts as alive: it is safer to wait than to submit twice.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "LAUNCH_FAILED", "NODE_FAIL"}
    | {"OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "SPECIAL_EXIT", "TIMEOUT", GONE}
)


class JobHandle(NamedTuple):
    attempt: AttemptFolder
    job: Job

    @property
    def lock(self) -> Path:
        """Held by the process that a submission starts, which may outlive the watcher."""
        return self.attempt.path / ".job.lock"


@dataclass(frozen=True)
class JobState:
    """One job, as the scheduler lists it."""

    id: str
    state: str
    reason: str | None = None
    nodes: str | None = None
    hopeless: bool = False  # it is pending, and can never start as it was asked for
    held: bool = False  # its launch failed, and it waits for an administrator

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def cancellable(self) -> bool:
        return not self.ended and self.state != "COMPLETING"


class Unreachable(Exception):
    """No answer, or "not now". After a submission, the job may exist all the same."""


class Unexplained(Unreachable):
    """A submission failed in a way that waiting is not known to cure."""


class Refused(Exception):
    """The request itself is wrong."""


class Scheduler(Protocol):
    quiet_poll: float  # the longest pause between two queries

    def check(self, folder: str) -> None:
        """Raise UserError if jobs cannot be submitted from here into that run folder."""

    def submit(self, ticket: JobHandle, plan: Plan, env: Mapping[str, str]) -> str:
        """Start the supervisor in a new job, and return its id."""

    def query(self, tickets: Sequence[JobHandle]) -> Mapping[str, Sequence[JobState]]:
        """The jobs of each name. One whose id is known is left out only while its fate is unclear."""

    def cancel(self, ids: Sequence[str]) -> None:
        """Ask jobs to end. One that has ended already is no error."""

    def interrupt(self) -> None:
        """Make the calls that other threads are waiting in raise Unreachable."""

"""Which ranks ended before they were told to."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.model.attempt import Event, EventKind, describe_exit
from orchestrator.model.plan import Step
from orchestrator.verdicts.record import CaseRecord

BY_SIGKILL = 128 + signal.SIGKILL  # as exit statuses
BY_SIGTERM = 128 + signal.SIGTERM


class Death(NamedTuple):
    """The early end of one rank."""

    step: Step
    rank: int
    status: int | None  # None where its wrapper went with it
    event: Event
    launched: bool = True

    @property
    def killed(self) -> bool:
        """Whether SIGKILL ended it. No other rank's end sends that, so this death follows from none."""
        return self.status in (None, BY_SIGKILL)

    @property
    def on_error(self) -> bool:
        """Whether it ended on an error that it saw, so that what it printed last may be why."""
        return not self.killed and self.status not in (0, BY_SIGTERM)

    @property
    def who(self) -> str:
        return f"{self.step.name} rank {self.rank}" if self.step.tasks > 1 else self.step.name

    @property
    def how(self) -> str:
        return describe_exit(self.status) if self.launched else "could not be launched"


def among(record: CaseRecord, steps: Iterable[Step], *, failed_only: bool = False) -> list[Death]:
    """The ranks of these steps that ended before the shutdown, in order.

    Ranks that Slurm told to end count only where no other rank explains that.
    """
    unprompted: list[Death] = []
    prompted: list[Death] = []
    for step in steps:
        by_themselves, signalled = _of_step(record, step)
        unprompted += [death for death in by_themselves if death.status != 0 or not failed_only]
        prompted += [death for death in signalled if death.status != 0 or not failed_only]
    return sorted(unprompted or prompted, key=lambda death: death.event.line or 0)


def _of_step(record: CaseRecord, step: Step) -> tuple[list[Death], list[Death]]:
    """The ranks that ended by themselves, and those that were signalled first."""
    events = [event for event in record.before_shutdown if event.step == step.name]
    first_exits = {event.rank or 0: event for event in reversed(events) if event.kind == "exited"}
    ended = [Death(step, rank, event.status, event) for rank, event in first_exits.items()]
    by_themselves = [death for death in ended if _ended_by_itself(death, events)]
    signalled = [death for death in ended if death not in by_themselves]
    collapse = next((event for event in events if event.kind in ("signalled", "step-ended")), None)
    if collapse and not any(death.status for death in by_themselves):
        by_themselves += _silent_deaths(record, step, collapse)
    return by_themselves, signalled


def _ended_by_itself(death: Death, events: list[Event]) -> bool:
    """Whether no signal came before the rank's end.

    A wrapper may report that SIGTERM ended its command, and be gone before Slurm signals it too.
    """
    earlier = events[: events.index(death.event)]
    signalled = any(event.kind == "signalled" and event.rank == death.rank for event in earlier)
    return not signalled and death.status != BY_SIGTERM


def _silent_deaths(record: CaseRecord, step: Step, collapse: Event) -> list[Death]:
    """The ranks that reported no end, where srun ended the step for a rank that never said it had failed."""

    def ranks(kind: EventKind) -> set[int | None]:
        return {event.rank for event in record.events_of(kind, step.name)}

    started = ranks("started")
    reported = ranks("signalled") | ranks("exited")
    silent = [rank for rank in range(step.tasks) if rank not in reported]
    return [Death(step, rank, None, collapse, launched=rank in started) for rank in silent]

"""Which ranks ended before they were told to."""

from __future__ import annotations

import signal
from typing import NamedTuple

from orchestrator.model.attempt import Event, ending
from orchestrator.model.plan import Step
from orchestrator.verdicts.record import CaseRecord


class Death(NamedTuple):
    step: Step
    rank: int
    status: int | None  # None where its wrapper went with it
    event: Event
    launched: bool = True

    @property
    def killed(self) -> bool:
        """No other rank's end sends SIGKILL, so such a death is nobody's echo."""
        return self.status in (None, 128 + signal.SIGKILL)

    @property
    def gave_up(self) -> bool:
        """It ended on an error that it saw, so what it printed last may be why."""
        return not self.killed and self.status not in (0, 128 + signal.SIGTERM)

    @property
    def who(self) -> str:
        return f"{self.step.name} rank {self.rank}" if self.step.tasks > 1 else self.step.name

    @property
    def how(self) -> str:
        return ending(self.status) if self.launched else "could not be launched"


def among(record: CaseRecord, steps: tuple[Step, ...]) -> list[Death]:
    """In order. Ranks that Slurm told to end count only where no other explains it."""
    both = [_of_step(record, step) for step in steps]
    deaths = [death for own, _ in both for death in own] or [death for _, told in both for death in told]
    return sorted(deaths, key=lambda death: death.event.line or 0)


def _of_step(record: CaseRecord, step: Step) -> tuple[list[Death], list[Death]]:
    """The ranks that ended by themselves, and those that were signalled first."""
    events = [event for event in record.before_shutdown if event.step == step.name]
    signalled = {event.rank for event in record.all("signalled", step.name)}
    exits = {event.rank or 0: event for event in reversed(events) if event.kind == "exited"}
    ended = [Death(step, rank, event.status, event) for rank, event in exits.items()]
    own = [death for death in ended if _ended_by_itself(death, events)]
    collapse = next((event for event in events if event.kind in ("signalled", "step-ended")), None)
    if collapse and not any(death.status for death in own):
        # srun ended the step for a rank that never said that it had failed.
        started = {event.rank for event in record.all("started", step.name)}
        spoke = signalled | {event.rank for event in record.all("exited", step.name)}
        silent = (rank for rank in range(step.tasks) if rank not in spoke)
        own += [Death(step, rank, None, collapse, rank in started) for rank in silent]
    return own, [death for death in ended if death not in own]


def _ended_by_itself(death: Death, events: list[Event]) -> bool:
    """A wrapper may report that SIGTERM ended its command, and be gone before Slurm signals it too."""
    earlier = events[: events.index(death.event)]
    told = any(event.kind == "signalled" and event.rank == death.rank for event in earlier)
    return not told and death.status != 128 + signal.SIGTERM

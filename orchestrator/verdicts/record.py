"""The events of one case, sorted into what the checks ask about."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.evidence import logs
from orchestrator.evidence.patterns import Hit
from orchestrator.model import codec, formats
from orchestrator.model.attempt import AttemptFolder, Event, Kind
from orchestrator.model.plan import CasePlan, Step
from orchestrator.model.result import Proof, Reason


class CaseRecord:
    def __init__(self, attempt: AttemptFolder, case: CasePlan, events: Iterable[Event]) -> None:
        self.attempt, self.case = attempt, case
        self.events = [event for event in events if event.case == case.folder]
        self.steps: dict[str, Step] = {step.name: step for step in case.steps}

    def all(self, kind: Kind, step: str | None = None) -> list[Event]:
        return [event for event in self.events if event.kind == kind and step in (None, event.step)]

    def phase(self, name: str) -> Event | None:
        return next((event for event in self.all("phase") if event.text == name), None)

    def sizes(self, phase: str) -> Mapping[str, int]:
        """How long each log was when the phase began. Empty if it never did."""
        event = self.phase(phase)
        return (event and event.data) or {}

    @cached_property
    def before_shutdown(self) -> list[Event]:
        """What happens later is the tool's own doing."""
        shutdown = self.phase("shutdown")
        return self.events[: self.events.index(shutdown)] if shutdown else self.events

    @property
    def last_phase(self) -> str:
        return next((e.text or "" for e in reversed(self.before_shutdown) if e.kind == "phase"), "launch")

    def load_stretch(self, client: str, log: str) -> tuple[Path, int, int | None]:
        """Where a log grew during a client's load: from its start to the start of the next."""
        marks = itertools.dropwhile(lambda event: event.step != client, self.all("load"))
        start, end, *_ = *((event.data or {}).get(log) for event in marks), None, None
        return self.path(log), start or 0, end

    def exit_status(self, step: str) -> int | None:
        """Of a one-task step, if it ended before the teardown began."""
        return next((e.status for e in self.before_shutdown if e.kind == "exited" and e.step == step), None)

    @cached_property
    def fault(self) -> Reason | None:
        return next((codec.decode(Reason, event.data) for event in self.all("fault")), None)

    @cached_property
    def whole(self) -> bool:
        """The supervisor took the case to its end, and nothing cut it short."""
        ended = self.phase("shutdown") and self.all("done")  # a supervisor that crashes notes only the last
        return bool(ended) and not (self.fault or self.all("signal"))

    @cached_property
    def nodes(self) -> dict[int, str]:
        return {event.rank or 0: event.node or "" for event in self.all("node")}

    def where(self, name: str, rank: int) -> dict[str, Any]:
        """The fields of a reason that name a rank."""
        step = self.steps[name]
        return {"role": step.role, "worker": name, "rank": rank, "node": self.nodes.get(step.node_of(rank))}

    def path(self, name: str) -> Path:
        return self.attempt.path / self.case.folder / name

    def relative(self, name: str) -> str:
        return self.attempt.relative(self.case.folder, name)

    def proof(self, log: str, hit: Hit) -> Proof:
        return Proof(self.relative(log), logs.line_number(self.path(log), hit.offset), hit.text)

    def event_proof(self, event: Event, text: str) -> Proof:
        return Proof(self.attempt.relative(formats.EVENTS.name), event.line, text)

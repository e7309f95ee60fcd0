"""How one load advances: for the people who watch, for the record, and to tell a deadlock from a slow run."""

from __future__ import annotations

import time
from collections.abc import Mapping

from orchestrator.model.attempt import Status
from orchestrator.model.plan import LoadPlan
from orchestrator.supervisor.journal import Journal


class Progress:
    def __init__(self, selector: str, load: LoadPlan, journal: Journal) -> None:
        self._selector, self._load, self._journal = selector, load, journal
        self._started = self._advanced = self._noted = time.monotonic()
        self._requests = 0
        self._tokens: Mapping[str, int] = {}
        journal.show(Status("benchmark", selector, 0, load.requests))

    @property
    def idle(self) -> float:
        return time.monotonic() - self._advanced

    def update(self, requests: int, tokens: Mapping[str, int]) -> None:
        if (requests, tokens) == (self._requests, self._tokens):
            return
        now, planned = time.monotonic(), self._load.requests
        self._requests, self._tokens, self._advanced = requests, tokens, now
        elapsed = now - self._started
        finish = time.time() + elapsed * (planned - requests) / requests if requests else None
        self._journal.show(Status("benchmark", self._selector, requests, planned, finish, tokens))
        if now - self._noted >= elapsed / 50:  # a few hundred samples, however long the run
            self._noted = now
            self.note()

    def note(self) -> None:
        data = {"requests": self._requests, "tokens": self._tokens, "idle": round(self.idle, 3)}
        self._journal.note("progress", step=self._load.step.name, data=data)

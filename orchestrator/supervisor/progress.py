"""How one load advances: for the people who watch, for the record, and to tell a deadlock from a slow run."""

from __future__ import annotations

import collections
import time

from orchestrator.model.attempt import Status
from orchestrator.model.plan import LoadPlan
from orchestrator.supervisor.journal import Journal


class Progress:
    def __init__(
        self, selector: str, load: LoadPlan, journal: Journal, tokens: collections.Counter[str]
    ) -> None:
        """`tokens` is what each role had counted before this load."""
        self._selector, self._load, self._journal, self._before = selector, load, journal, tokens
        self._started = self.advanced = self._noted = time.monotonic()
        self._requests = 0
        self._tokens: dict[str, int] = {}
        journal.show(Status("benchmark", selector, 0, load.requests))

    def update(self, requests: int, totals: collections.Counter[str]) -> None:
        tokens = dict(totals - self._before)
        if (requests, tokens) == (self._requests, self._tokens):
            return
        now, planned = time.monotonic(), self._load.requests
        self._requests, self._tokens, self.advanced = requests, tokens, now
        elapsed = now - self._started
        finish = time.time() + elapsed * (planned - requests) / requests if requests else None
        self._journal.show(Status("benchmark", self._selector, requests, planned, finish, tokens))
        if now - self._noted >= elapsed / 50:  # a few hundred samples, however long the run
            self._noted = now
            self.note()

    def note(self) -> None:
        idle = round(time.monotonic() - self.advanced, 3)
        data = {"requests": self._requests, "tokens": self._tokens, "idle": idle}
        self._journal.note("progress", step=self._load.step.name, data=data)

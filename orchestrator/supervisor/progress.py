"""How one load advances: for the people who watch, for the record, and to tell a deadlock from a slow run."""

from __future__ import annotations

import collections
import time

from orchestrator.model.attempt import AttemptStatus
from orchestrator.model.plan import LoadPlan
from orchestrator.supervisor.journal import Journal

_SAMPLE_SPACING = 1 / 50  # as a share of the time so far: a few hundred samples, however long the run


class LoadProgress:
    """The requests and tokens of the load that is running."""

    def __init__(
        self, selector: str, load: LoadPlan, journal: Journal, tokens_before: collections.Counter[str]
    ) -> None:
        """`tokens_before` is what each role had counted before this load."""
        self._selector = selector
        self._load = load
        self._journal = journal
        self._tokens_before = tokens_before
        self._started_at = self.advanced_at = self._sampled_at = time.monotonic()
        self._requests = 0
        self._tokens: dict[str, int] = {}
        journal.show(AttemptStatus("benchmark", selector, 0, load.requests))

    def update(self, requests: int, token_totals: collections.Counter[str]) -> None:
        """Take the latest counts. If they have moved, show them, and now and then record a sample."""
        tokens = dict(token_totals - self._tokens_before)
        if requests == self._requests and tokens == self._tokens:
            return
        self._requests = requests
        self._tokens = tokens
        self.advanced_at = now = time.monotonic()
        elapsed = now - self._started_at
        planned = self._load.requests
        finish = time.time() + elapsed * (planned - requests) / requests if requests else None
        self._journal.show(AttemptStatus("benchmark", self._selector, requests, planned, finish, tokens))
        if now - self._sampled_at >= elapsed * _SAMPLE_SPACING:
            self._sampled_at = now
            self.record_sample()

    def record_sample(self) -> None:
        """Write the present counts to the journal."""
        idle = round(time.monotonic() - self.advanced_at, 3)
        data = {"requests": self._requests, "tokens": self._tokens, "idle": idle}
        self._journal.note("progress", step=self._load.step.name, data=data)

"""Tells a command client that pauses from servers that hang.

Such a client shows no progress, and may keep an idle connection open. So the servers are asked directly.
"""

from __future__ import annotations

from orchestrator.evidence.questions import Route
from orchestrator.model.plan import Questions
from orchestrator.supervisor import asking


class SignsOfLife:
    """Asks every worker a few short questions, whenever nothing has moved for half the stall limit."""

    def __init__(self, address: str, plan: Questions, stall: float) -> None:
        self._address = address
        self._plan = plan
        self._patience = stall / 2
        self._routes: list[Route] = ["completions", "chat"]  # those that have not failed
        self._asked: list[asking.Question] = []

    def seen(self, stalled_for: float) -> bool:
        """Whether all questions have just been answered. It asks them where that is due.

        It never asks twice at once, or again after a failure: the tokens of one sound worker would then
        hide another that hangs.
        """
        if not self._asked:
            if stalled_for >= self._patience and self._routes:
                self._asked = asking.ask(self._address, self._plan.model, self._routes[0], self._plan.copies)
            return False
        if any(question.is_alive() for question in self._asked):
            return False
        if self.close():
            return True
        del self._routes[0]
        return False

    def close(self) -> bool:
        """Hang up, and give whether every question had its whole answer."""
        answers = [question.end() for question in self._asked]
        self._asked = []
        return not any(answer.error for answer in answers)

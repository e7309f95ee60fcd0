"""What the bot needs of whatever builds for it: Jenkins, or its own machine."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from orchestrator.ci.bot.state import BotRequest
from orchestrator.ci.order import BuildOrder


class BuildEnd(NamedTuple):
    """A build is over, or will never start."""

    outcome: Any = None  # the data of outcome.json, if it left one
    remark: str = ""  # a sentence for the answer


class BuildRunner(Protocol):
    """Gets an accepted request built exactly once, and stops the build once `stopped_by` is set."""

    def check_access(self) -> None:
        """Raise a UserError if no build could start."""

    def advance(self, request: BotRequest, order: BuildOrder) -> BuildEnd | None:
        """Take the next step, without waiting. It may be cut off at any point, and called again."""

    def console(self, request: BotRequest, order: BuildOrder) -> str:
        """What the build has printed: at least all that is new since the last call."""

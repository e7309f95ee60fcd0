"""What the bot keeps about each comment for it. The field names are a stored format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from orchestrator.ci.bot.commands import BotCommand
from orchestrator.ci.forge.comments import Comment
from orchestrator.ci.jenkins.api import BuildLocation
from orchestrator.ci.order import BuildOrder

VerdictState = Literal["passed", "failed", "error"]  # an error is the CI's fault


@dataclass(frozen=True)
class StageRef:
    """A stage as one command saw it."""

    name: str
    definition: str  # a digest; empty for a stage that is broken, and so cannot pass
    gpus: int = 0
    gpu_hours: float = 0.0  # at most
    changed_workload: bool = False  # against the target branch's
    progress: str = ""  # in words, as the build last reported it


@dataclass(frozen=True)
class StageVerdict:
    """How one definition of a stage fared in one run."""

    stage: str
    definition: str
    state: VerdictState
    run: int
    commit: str  # that was measured
    simulated: bool = False
    changed_workload: bool = False


@dataclass(frozen=True)
class Head:
    """The commit that a command was accepted for."""

    commit: str
    tree: str
    target_branch: str
    required: tuple[StageRef, ...] = ()
    conflict: bool = False


@dataclass
class BotRequest:
    """One comment for the bot, with all that became of it.

    The phase only moves forward. An `answered` request has its answer, and a `done` one has posted it.
    """

    comment: Comment
    number: int = 0  # replies call it "run N"
    phase: Literal["new", "accepted", "running", "killing", "answered", "done"] = "new"
    # What was accepted.
    command: BotCommand | None = None
    head: Head | None = None
    order: BuildOrder | None = None
    stages: tuple[StageRef, ...] = ()
    reused: tuple[StageVerdict, ...] = ()
    differences: tuple[str, ...] = ()
    # Its build.
    start_requested: bool = False  # saved before Jenkins is asked, since the answer may be lost
    jenkins: BuildLocation | None = None
    build_url: str | None = None
    console_offset: int = 0
    progress: str = ""
    stopped_by: Comment | None = None
    stop_times: tuple[float, ...] = ()
    verdicts: tuple[StageVerdict, ...] = ()
    # The bot's comments.
    acknowledgement_id: int | None = None
    acknowledgement_digest: str = ""  # of the text that it shows
    answer: str | None = None

    @property
    def verb(self) -> str | None:
        """The command, such as `run`, once it is accepted."""
        return self.command.command if self.command else None

    @property
    def in_flight(self) -> bool:
        """Whether it has a build that is under way, or is about to get one."""
        return self.phase in ("accepted", "running")

    def set_answer(self, markdown: str) -> None:
        """End the work on it. Only posting is left."""
        self.phase = "answered"
        self.answer = markdown

"""A ticket is one comment for the bot, with all that became of it. The field names are a stored format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from orchestrator.ci.bot.grammar import Command
from orchestrator.ci.jenkins.api import Place
from orchestrator.ci.order import Order


@dataclass(frozen=True)
class Comment:
    id: int  # rises with time
    pull: int
    author: str
    body: str
    created: float
    updated: float
    url: str


@dataclass(frozen=True)
class StageRef:
    """A stage as one command saw it."""

    name: str
    definition: str  # a digest; empty for a stage that is broken, and so cannot pass
    gpus: int = 0
    gpu_hours: float = 0.0  # at most
    changed_workload: bool = False  # against the target branch's
    progress: str = ""  # as the build last printed it


@dataclass(frozen=True)
class Verdict:
    stage: str
    definition: str
    state: Literal["passed", "failed", "error"]  # an error is the CI's fault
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
class Ticket:
    """The phase only moves forward. An `answered` ticket has its answer, and a `done` one has posted it."""

    comment: Comment
    number: int = 0
    phase: Literal["new", "accepted", "running", "killing", "answered", "done"] = "new"
    # What was accepted.
    command: Command | None = None
    head: Head | None = None
    order: Order | None = None
    stages: tuple[StageRef, ...] = ()
    reused: tuple[Verdict, ...] = ()
    differences: tuple[str, ...] = ()
    # Its build.
    start_requested: bool = False  # saved before the request, whose answer may be lost
    jenkins: Place | None = None
    build_url: str | None = None
    console_offset: int = 0
    progress: str = ""
    stopped_by: Comment | None = None
    stop_times: tuple[float, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    # The bot's comments.
    acknowledgement_id: int | None = None
    acknowledgement_digest: str = ""  # of the text that it shows
    answer: str | None = None

    @property
    def verb(self) -> str | None:
        return self.command.command if self.command else None

    @property
    def in_flight(self) -> bool:
        return self.phase in ("accepted", "running")

"""What a command tells its caller while it works. Events are data, so they cross an ssh connection too."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.runs.folder.run import Outage
from orchestrator.runs.folder.status import StageStatus


@dataclass(frozen=True)
class NoticeEvent:
    """Something for a person to read."""

    text: str


@dataclass(frozen=True)
class StageProgress:
    """How far the stages of a run are. It comes about once a second, even where nothing has changed."""

    run: str  # its folder; a study has another run in each round
    stage_count: int
    changed: tuple[StageStatus, ...]  # since the last event. The first holds every stage
    outage: Outage | None = None


@dataclass(frozen=True)
class LogLines:
    """The next lines of one log."""

    stage: str
    log: str  # relative to the folder of the run or study
    label: str  # as short as tells it from the other logs
    lines: tuple[str, ...]


ProgressEvent = NoticeEvent | StageProgress | LogLines

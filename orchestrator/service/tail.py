"""The logs of a live or finished run, experiment or hunt, as they grow."""

from __future__ import annotations

import collections
import fnmatch
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import UserError
from orchestrator.evidence import logs
from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder
from orchestrator.runs.folder import status
from orchestrator.runs.folder.index import Entry
from orchestrator.runs.folder.run import StageFolder


class Piece(NamedTuple):
    """What is new in one log."""

    stage: str
    path: Path
    label: str  # as short as tells it from the others
    lines: Iterator[str]


class Tail:
    def __init__(self, entry: Entry, stage: str, step: str, rank: int | None, lines: int | None) -> None:
        self._entry, self._stage, self._step, self._lines = entry, stage, step, lines
        self._name = f"{step}.{'*' if rank is None else rank}.log"
        self._read: dict[Path, int] = {}
        self._finished: set[Path] = set()  # stages and attempts that have been read to their end
        self._followed: dict[Path, int] = {}  # the attempt that each stage had when it was first seen

    @property
    def found(self) -> bool:
        return bool(self._read)

    def pieces(self, *, follow: bool) -> Iterator[Piece]:
        """Each must be read before the next is taken. Following ends once nothing more will be written."""
        stages = self._stages()
        while True:
            state = status.state(self._entry.path)
            stages = self._stages() if self._entry.is_study else stages
            last = not follow or state == "over" or (state == "unwatched" and all(map(_is_idle, stages)))
            for stage in (stage for stage in stages if stage.path not in self._finished):
                yield from self._of_stage(stage, named=len(stages) > 1, last=last)
            if last:
                return
            self._lines = None
            time.sleep(0.5 + len(stages) / 500)

    def _stages(self) -> Sequence[StageFolder]:
        every = (stage for run in status.runs_of(self._entry) for stage in run.stages)
        stages = [s for s in every if s.name == self._stage or fnmatch.fnmatchcase(s.name, self._stage)]
        if not stages and not self._entry.is_study:
            raise UserError(f"no stage of the run matches {self._stage!r}", "`stagectl status` lists them")
        return stages

    def _of_stage(self, stage: StageFolder, *, named: bool, last: bool) -> Iterator[Piece]:
        over, attempts = stage.is_over(), stage.attempts()
        first = self._followed.setdefault(stage.path, max(0, len(attempts) - 1))
        for attempt in (attempt for attempt in attempts[first:] if attempt.path not in self._finished):
            judged = formats.VERDICT.exists(attempt.path)
            for path in self._logs(attempt, last or judged):
                case = [] if path.parent == attempt.path or path.parts[-3] == "case-1" else [path.parts[-3]]
                label = "/".join((*[stage.name] * named, *case, path.stem))
                yield Piece(stage.name, path, label, self._new(path, last or judged))
            self._finished |= {attempt.path} if judged else set()
        self._finished |= {stage.path} if over else set()

    def _logs(self, attempt: AttemptFolder, complete: bool) -> list[Path]:
        """A job that ended before it started any step has only its own log to say why."""
        paths = [path for path in attempt.path.glob("*/logs/*") if fnmatch.fnmatchcase(path.name, self._name)]
        if self._step == "job" or (self._name == "*.*.log" and not paths and complete):
            return list(attempt.path.glob("job.log"))
        return sorted(paths)

    def _new(self, path: Path, complete: bool) -> Iterator[str]:
        """A line that has no end yet is given only once the log is complete."""

        def lines() -> Iterator[str]:
            for offset, block in logs.blocks(path, self._read.setdefault(path, 0), growing=not complete):
                self._read[path] = offset + len(block)
                yield from filter(None, logs.text(block).split("\n"))

        wanted = lines() if self._lines is None else collections.deque(lines(), self._lines)
        return (logs.quote(line, width=len(line)) for line in wanted)


def _is_idle(stage: StageFolder) -> bool:
    return status.of_stage(stage).state in ("over", "ended", "waiting")

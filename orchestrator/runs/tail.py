"""The logs of live or finished runs as one stream of labelled lines."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.evidence import logs
from orchestrator.model.attempt import AttemptFolder
from orchestrator.runs.folder import Run


class Tail:
    def __init__(self, stage: str, step: str, rank: int | None, lines: int | None) -> None:
        self._stage, self._step, self._lines = stage, step, lines
        self._name = f"{step}.{'*' if rank is None else rank}.log"
        self._read: dict[Path, int] = {}
        self._finished: set[Path] = set()  # attempts that have been read to their end
        self._followed: dict[Path, int] = {}  # the attempt that each stage had when it was first seen

    @property
    def found(self) -> bool:
        return bool(self._read)

    def read(self, runs: Sequence[Run], *, last: bool) -> Iterator[str]:
        """What is new. The last reading also gives lines that have no end yet."""
        stages = [stage for run in runs for stage in run.stages if self._wants(stage.name)]
        for stage in stages:
            attempts = stage.attempts()
            first = self._followed.setdefault(stage.path, max(0, len(attempts) - 1))
            for attempt in (attempt for attempt in attempts[first:] if attempt.path not in self._finished):
                yield from self._of_attempt(attempt, [stage.name] * (len(stages) > 1), last)
        self._lines = None

    def _wants(self, name: str) -> bool:
        return name == self._stage or fnmatch.fnmatchcase(name, self._stage)

    def _of_attempt(self, attempt: AttemptFolder, prefix: list[str], last: bool) -> Iterator[str]:
        """A job that ended before it started any step has only its own log to say why."""
        judged = (attempt.path / "verdict.json").exists()
        paths = sorted(attempt.path.glob(f"*/logs/{self._name}"))
        if self._step == "job" or (self._name == "*.*.log" and not paths and (judged or last)):
            paths = list(attempt.path.glob("job.log"))
        for path in paths:
            case = [] if path.name == "job.log" or path.parts[-3] == "case-1" else [path.parts[-3]]
            label = "/".join((*prefix, *case, path.stem))
            for line in self._new(path, last or judged):
                yield f"{label}: {logs.quote(line, width=len(line))}\n"
        if judged:
            self._finished.add(attempt.path)

    def _new(self, path: Path, last: bool) -> Iterator[str]:
        def lines() -> Iterator[str]:
            for offset, block in logs.blocks(path, self._read.setdefault(path, 0), growing=not last):
                self._read[path] = offset + len(block)
                yield from filter(None, logs.text(block).split("\n"))

        return lines() if self._lines is None else iter(collections.deque(lines(), self._lines))

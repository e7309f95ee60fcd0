"""The logs of live or finished runs as one stream of labelled lines."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.evidence import logs
from orchestrator.runs.folder import Run


class Tail:
    def __init__(self, stage: str, step: str, rank: int | None, lines: int | None) -> None:
        self._stage, self._lines = stage, lines
        self._name = f"{step}.{'*' if rank is None else rank}.log"
        self._read: dict[Path, int] = {}

    @property
    def found(self) -> bool:
        return bool(self._read)

    def read(self, runs: Sequence[Run], *, last: bool) -> Iterator[str]:
        """What is new. The last reading also gives lines that have no end yet."""
        stages = [
            stage for run in runs for stage in run.stages if fnmatch.fnmatchcase(stage.name, self._stage)
        ]
        for stage in stages:
            for path in sorted(p for a in stage.attempts()[-1:] for p in a.path.glob(f"*/logs/{self._name}")):
                parts = [stage.name] * (len(stages) > 1) + [path.parts[-3]] * (len(stage.plan.cases) > 1)
                label = "/".join((*parts, path.stem))
                yield from (
                    f"{label}: {logs.quote(line, width=len(line))}\n" for line in self._new(path, last)
                )
        self._lines = None

    def _new(self, path: Path, last: bool) -> Iterator[str]:
        def lines() -> Iterator[str]:
            for offset, block in logs.blocks(path, self._read.setdefault(path, 0), growing=not last):
                self._read[path] = offset + len(block)
                yield from filter(None, logs.text(block).split("\n"))

        return lines() if self._lines is None else iter(collections.deque(lines(), self._lines))

"""The logs of one case that another harness ran. There are no events, and a worker's ranks share a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ServerLogs:
    """None is a file that the folder lacks."""

    ranks: Path | None  # what all its ranks and srun printed
    http: Path | None  # what its HTTP process printed

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for path in (self.http, self.ranks) if path))


@dataclass(frozen=True)
class Archive:
    servers: Mapping[str, ServerLogs]  # by the plan's name for the step
    clients: tuple[Path | None, ...]  # one for each load
    job: tuple[Path, ...]  # what the batch script printed
    # Patterns of lines.
    rank_tag: str  # whichever group matches is the rank
    rank_count: str  # with the group `count`
    progress: str  # the client's, with the groups `done` and `clock`
    ready: str
    stopping: str

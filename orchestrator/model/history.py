"""What the history holds: series, their records, and accepted levels."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator import files
from orchestrator.model.result import Measurement, Origin, StageResult


@dataclass(frozen=True)
class Series:
    """One configuration on one cluster. Only its own records are compared with each other."""

    fingerprint: str
    case: str
    concurrency: int
    cluster: str
    simulated: bool

    @classmethod
    def of(cls, stage: StageResult, measurement: Measurement) -> Series:
        return cls(
            measurement.fingerprint, measurement.case, measurement.concurrency, stage.cluster, stage.simulated
        )

    @functools.cached_property
    def id(self) -> str:
        identity = [self.fingerprint, self.case, self.concurrency, self.cluster, self.simulated]
        return files.digest(identity)[:12]

    @property
    def name(self) -> str:
        return f"{self.case}@{self.id}"


@dataclass(frozen=True)
class Record:
    """One measurement, or the lack of one in a censored case."""

    key: str  # the same for the same record, however often it is imported
    series: Series
    time: float
    valid: bool  # neither censored nor profiled
    feeds: str | None  # the branch whose baseline it enters
    target_branch: str
    metrics: Mapping[str, float]
    gated: Mapping[str, float | None]  # metric, then the tolerance of its rule
    run_id: str = ""
    stage: str = ""
    pull_request: str | None = None
    commit: str | None = None
    tree: str | None = None
    image: str | None = None
    artifact: str | None = None
    folder: str | None = None
    bisect_arguments: str | None = None  # for a shell: what makes `bisect` measure this series
    exported: str = ""  # the line of JSON that `history export` writes


class Acceptance(NamedTuple):
    series: str
    branch: str
    metric: str
    reason: str
    author: str
    after: float
    time: float


def fed_branch(origin: Origin) -> str | None:
    return None if origin.pull_request else origin.branch


def record_time(ended: float) -> float:
    """The time of a stage's records: its end in whole milliseconds, which is what an export keeps."""
    return round(ended * 1000) / 1000


def key_of(run_id: str, stage: str, series: Series, time: float) -> str:
    return files.digest([run_id, stage, series.id, round(time * 1000)])[:32]

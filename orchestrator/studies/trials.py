"""The runs of an experiment or a hunt so far. With the frozen design, they decide all that comes next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.errors import Exit
from orchestrator.model import codec
from orchestrator.model.result import Check, Reason, Requests, StageResult
from orchestrator.reports import text
from orchestrator.studies.noise import Noise
from orchestrator.studies.stage_under_test import Criterion

_BEFORE_SERVERS = ("submit_failed", "setup_failed", "wrong_allocation")


@dataclass(frozen=True)
class Trial:
    """One arm or commit, measured once."""

    name: str  # the arm, or the commit
    folder: str  # of its run: relative to the study's, or absolute where it is reused
    value: float | None = None  # beside reasons only where a marker is all that the run lacks
    reasons: tuple[Reason, ...] = ()
    requests: Requests | None = None
    checks: tuple[Check, ...] = ()
    runs: int = 0  # starts of the servers
    gpu_hours: float = 0.0
    reused: bool = False
    why: str = ""  # a hunt's purpose in measuring it

    @property
    def valid(self) -> bool:
        return self.value is not None and not self.reasons

    @property
    def cancelled(self) -> bool:
        return bool(self.reasons) and self.reasons[0].blame == "user"

    @property
    def spoilt(self) -> bool:
        """It failed, and the code under test is not to blame."""
        return bool(self.reasons) and self.reasons[0].blame in ("user", "infrastructure")

    @property
    def exit_code(self) -> Exit:
        return StageResult(self.name, "censored", reasons=self.reasons).exit_code

    @property
    def failure(self) -> str:
        reason = self.reasons[0]
        return f"{reason.code} ({reason.blame}): {text.clip(reason.message, 200)}"

    @property
    def link(self) -> str:
        return f"{self.folder}/report.html"

    def as_json(self) -> dict[str, Any]:
        keys = ("folder", "valid", "value", "reasons", "requests", "runs", "gpu_hours")
        return {key: codec.encode(getattr(self, key)) for key in keys}


@dataclass(frozen=True)
class TrialLog:
    noise: Noise = field(default_factory=Noise)
    rounds: int = 0
    trials: tuple[Trial, ...] = ()
    resumed_at: int = 0  # the number of trials by then; the spoilt ones among them are tried again

    @property
    def runs(self) -> int:
        return sum(trial.runs for trial in self.trials)

    @property
    def gpu_hours(self) -> float:
        return sum(trial.gpu_hours for trial in self.trials)

    @property
    def cost(self) -> str:
        return f"{text.count(self.runs, 'run')}, {text.number(self.gpu_hours)} GPU-hours"

    @property
    def standing(self) -> list[Trial]:
        """The trials that say something of their arm or commit."""
        return [
            t for n, t in enumerate(self.trials) if not (t.cancelled or (t.spoilt and n < self.resumed_at))
        ]

    def after(self, trials: Sequence[Trial]) -> TrialLog:
        return replace(self, rounds=self.rounds + 1, trials=(*self.trials, *trials))

    def affords(self, runs: int, gpu_hours: float | None) -> bool:
        """Whether so many more runs stay within the budget, if each costs what the dearest did."""
        dearest = max((trial.gpu_hours / trial.runs for trial in self.trials if trial.runs), default=0)
        return gpu_hours is None or self.gpu_hours + runs * dearest <= gpu_hours


def trial_of(name: str, folder: str, stage: StageResult, selector: str, criterion: Criterion) -> Trial:
    """What a stage's result says of one of its cases."""
    own = [m for m in stage.measurements if (m.case, m.concurrency) == (selector, criterion.concurrency)]
    value = own[0].metrics.get(criterion.metric) if own else None
    case = next((case for case in stage.cases if case.selector == selector), None)
    reasons = tuple(reason for reason in stage.reasons if reason.case in (None, selector))
    if (own and own[0].valid) or not stage.reasons:
        usable = value is not None and 0 < value < math.inf
        reasons = (
            () if usable else (Reason("invalid_metric", "definition", f"the run gave no {criterion.metric}"),)
        )
        value = value if usable else None
    elif any(reason.code != "missing_marker" for reason in reasons):
        value = None  # what a broken run printed is never published
    earlier = sum(a.job_id is not None and a.code not in _BEFORE_SERVERS for a in stage.attempt_list[:-1])
    return Trial(
        name=name,
        folder=folder,
        value=value,
        reasons=reasons,
        requests=own[0].requests if own else None,
        checks=tuple(check for check in stage.checks if check.case in (None, selector)),
        runs=earlier + bool(own or (case and case.ranks)),
        gpu_hours=sum(attempt.gpu_hours for attempt in stage.attempt_list),
    )

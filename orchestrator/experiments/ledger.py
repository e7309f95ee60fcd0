"""The runs of an experiment or a hunt so far. With the frozen design, they decide all that comes next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from orchestrator.errors import Exit
from orchestrator.experiments.inference import Noise
from orchestrator.experiments.subject import Gauge
from orchestrator.model.result import Check, Reason, Requests, StageResult

_BEFORE_SERVERS = ("submit_failed", "setup_failed", "wrong_allocation")


@dataclass(frozen=True)
class Trial:
    """One arm or commit, measured once."""

    name: str  # the arm, or the commit
    folder: str  # of its run: relative to the ledger, or absolute where it is reused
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
    def unlucky(self) -> bool:
        """It failed, and the code under test is not to blame."""
        return bool(self.reasons) and self.reasons[0].blame in ("user", "infrastructure")

    @property
    def exit_code(self) -> Exit:
        return StageResult(self.name, "censored", reasons=self.reasons).exit_code


@dataclass(frozen=True)
class Ledger:
    noise: Noise = field(default_factory=Noise)
    rounds: int = 0
    trials: tuple[Trial, ...] = ()
    forgiven: int = 0  # among so many first trials, an unlucky one is tried again

    @property
    def runs(self) -> int:
        return sum(trial.runs for trial in self.trials)

    @property
    def gpu_hours(self) -> float:
        return sum(trial.gpu_hours for trial in self.trials)

    @property
    def standing(self) -> list[Trial]:
        """The trials that say something of their arm or commit."""
        spoilt = (t.cancelled or (t.unlucky and n < self.forgiven) for n, t in enumerate(self.trials))
        return [trial for trial, void in zip(self.trials, spoilt, strict=True) if not void]

    def after(self, trials: Sequence[Trial]) -> Ledger:
        return replace(self, rounds=self.rounds + 1, trials=(*self.trials, *trials))

    def affords(self, runs: int, gpu_hours: float | None) -> bool:
        """Whether so many more runs stay within the budget, if each costs what the dearest did."""
        dearest = max((trial.gpu_hours / trial.runs for trial in self.trials if trial.runs), default=0)
        return gpu_hours is None or self.gpu_hours + runs * dearest <= gpu_hours


def trial_of(name: str, folder: str, stage: StageResult, selector: str, gauge: Gauge) -> Trial:
    """What a stage's result says of one of its cases."""
    own = [m for m in stage.measurements if (m.case, m.concurrency) == (selector, gauge.concurrency)]
    value = own[0].metrics.get(gauge.metric) if own else None
    case = next((case for case in stage.cases if case.selector == selector), None)
    reasons = tuple(reason for reason in stage.reasons if reason.case in (None, selector))
    if (own and own[0].valid) or not stage.reasons:
        usable = value is not None and 0 < value < math.inf
        reasons = (
            () if usable else (Reason("invalid_metric", "definition", f"the run gave no {gauge.metric}"),)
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

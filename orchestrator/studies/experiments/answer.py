"""What an experiment's runs say so far, and which arms must run next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.definitions.native.experiments import Conclusion
from orchestrator.errors import Exit
from orchestrator.studies.experiments import statistics
from orchestrator.studies.experiments.design import ARMS, Design
from orchestrator.studies.experiments.statistics import Verdict
from orchestrator.studies.noise import Interval
from orchestrator.studies.trials import Trial, TrialLog

Status = Literal["running", "concluded", "not_exercised", "inconclusive", "censored"]


@dataclass(frozen=True)
class Answer:
    status: Status
    conclusion: str | None = None
    rule: Conclusion | None = None  # the one that holds for the treatment's mean
    control: Interval | None = None
    treatment: Interval | None = None
    change: Interval | None = None  # percent
    comparison: Verdict | None = None
    pairs: int = 0
    failure: Trial | None = None
    doubt: str = ""  # why it is inconclusive
    next: tuple[str, ...] = ()

    @property
    def exit_code(self) -> Exit:
        if self.status == "censored" and self.failure:
            return self.failure.exit_code
        return Exit.PASSED if self.status == "concluded" else Exit.CENSORED


def unexercised(design: Design, trial: Trial) -> bool:
    """Valid in every way, except that a marker of the treatment never fired."""
    markers = {rule.name for rule in design.experiment.exercised}
    silent = [reason.code == "missing_marker" and reason.rule in markers for reason in trial.reasons]
    return trial.name == "treatment" and bool(silent) and all(silent)


def weigh(design: Design, log: TrialLog) -> Answer:
    trials = log.standing
    silent = [trial for trial in trials if unexercised(design, trial)]
    failed = [trial for trial in trials if trial.reasons and trial not in silent]
    values = {arm: [t.value for t in trials if t.name == arm and t.value and t not in failed] for arm in ARMS}
    answer = _figures(design, log, values["control"], values["treatment"])
    if failed:
        order = list(Exit)
        worst = min(failed, key=lambda trial: order.index(trial.exit_code))
        return replace(answer, status="censored", failure=worst)
    if silent:
        return replace(answer, status="not_exercised", failure=silent[0])
    if behind := tuple(arm for arm in ARMS if len(values[arm]) < max(1, *map(len, values.values()))):
        return replace(answer, next=behind)
    return _decide(design, log, answer)


def _figures(design: Design, log: TrialLog, control: list[float], treatment: list[float]) -> Answer:
    pairs, criterion = list(zip(control, treatment, strict=False)), design.criterion
    change = statistics.change(pairs, log.noise) if pairs else None
    return Answer(
        "running",
        control=statistics.level(control, log.noise) if control else None,
        treatment=statistics.level(treatment, log.noise) if treatment else None,
        change=change,
        comparison=statistics.verdict(change, criterion.least, criterion.higher_is_better)
        if change
        else None,
        pairs=len(pairs),
    )


def _decide(design: Design, log: TrialLog, answer: Answer) -> Answer:
    rules = design.experiment.conclusions
    if rules and (level := answer.treatment):
        answer = replace(answer, rule=first_that_holds(rules, level.value))
        edges = [
            edge for rule in rules for edge in (rule.low, rule.high) if edge and level.low < edge < level.high
        ]
        if all(first_that_holds(rules, value) == answer.rule for value in (level.low, *edges, level.high)):
            if answer.rule is None:
                return replace(answer, status="inconclusive", doubt="none of the conclusions holds")
            return replace(answer, status="concluded", conclusion=answer.rule.then)
    elif answer.comparison != "inconclusive":
        return replace(answer, status="concluded", conclusion=answer.comparison)
    if answer.pairs >= (design.experiment.pairs or statistics.MOST_PAIRS):
        return replace(answer, status="inconclusive", doubt="noise leaves doubt after the last pair allowed")
    if not log.affords(len(ARMS), design.experiment.gpu_hours):
        doubt = f"noise leaves doubt, and one more pair would pass {design.experiment.gpu_hours:g} GPU-hours"
        return replace(answer, status="inconclusive", doubt=doubt)
    return replace(answer, next=ARMS[::-1] if answer.pairs % 2 else ARMS)


def first_that_holds(rules: tuple[Conclusion, ...], value: float) -> Conclusion | None:
    return next((rule for rule in rules if rule.holds(value)), None)

"""What an experiment's runs say so far, and which arms must run next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.definitions.native.experiments import Conclusion
from orchestrator.errors import Exit
from orchestrator.model import codes
from orchestrator.statistics.noise import Interval
from orchestrator.studies.experiments import statistics
from orchestrator.studies.experiments.design import ARMS, Design
from orchestrator.studies.trials import Trial, TrialLog


@dataclass(frozen=True)
class ExperimentAnswer:
    """Where an experiment stands."""

    status: Literal["running", "concluded", "not_exercised", "inconclusive", "censored"] = "running"
    conclusion: str | None = None
    rule: Conclusion | None = None  # the one that holds for the treatment's mean
    control: Interval | None = None
    treatment: Interval | None = None
    change: Interval | None = None  # percent
    ranking: statistics.Ranking | None = None
    pairs: int = 0
    failure: Trial | None = None
    doubt: str = ""  # why it is inconclusive
    next_arms: tuple[str, ...] = ()  # to measure, in this order

    @property
    def exit_code(self) -> Exit:
        if self.status == "censored" and self.failure:
            return self.failure.exit_code
        return Exit.PASSED if self.status == "concluded" else Exit.CENSORED


def is_unexercised(design: Design, trial: Trial) -> bool:
    """Whether a trial is valid in every way, except that a marker of the treatment never fired."""
    if trial.name != "treatment" or not trial.reasons:
        return False
    markers = {rule.name for rule in design.experiment.exercised}
    return all(reason.code == codes.MISSING_MARKER and reason.rule in markers for reason in trial.reasons)


def has_figure(design: Design, trial: Trial) -> bool:
    """Whether a trial's figure may be shown."""
    return trial.valid or is_unexercised(design, trial)


def evaluate(design: Design, log: TrialLog) -> ExperimentAnswer:
    """The answer that the trials so far give."""
    trials = log.counted
    measured = [trial for trial in trials if has_figure(design, trial)]
    values = {arm: [trial.value for trial in measured if trial.name == arm and trial.value] for arm in ARMS}
    answer = _figures(design, log, values["control"], values["treatment"])

    if failed := [trial for trial in trials if trial.reasons and trial not in measured]:
        worst = Exit.worst(trial.exit_code for trial in failed)
        failure = next(trial for trial in failed if trial.exit_code == worst)
        return replace(answer, status="censored", failure=failure)
    if unexercised := [trial for trial in trials if is_unexercised(design, trial)]:
        return replace(answer, status="not_exercised", failure=unexercised[0])

    needed = max(1, len(values["control"]), len(values["treatment"]))
    if behind := tuple(arm for arm in ARMS if len(values[arm]) < needed):
        return replace(answer, next_arms=behind)

    answer = _conclude(design, answer)
    return _with_next_pair(design, log, answer) if answer.status == "running" else answer


def first_that_holds(rules: Sequence[Conclusion], value: float) -> Conclusion | None:
    return next((rule for rule in rules if rule.holds(value)), None)


def _figures(design: Design, log: TrialLog, control: list[float], treatment: list[float]) -> ExperimentAnswer:
    """Each arm's level, and the change between them as far as there are whole pairs."""
    answer = ExperimentAnswer(
        control=statistics.level(control, log.noise) if control else None,
        treatment=statistics.level(treatment, log.noise) if treatment else None,
    )
    pairs = list(zip(control, treatment, strict=False))
    if not pairs:
        return answer
    change = statistics.change(pairs, log.noise)
    ranking = statistics.rank(change, design.criterion.least, design.criterion.higher_is_better)
    return replace(answer, change=change, ranking=ranking, pairs=len(pairs))


def _conclude(design: Design, answer: ExperimentAnswer) -> ExperimentAnswer:
    """Draw the conclusion, unless noise leaves doubt. The file's own conclusions replace the ranking."""
    rules = design.experiment.conclusions
    level = answer.treatment
    if not rules or level is None:
        if answer.ranking == "inconclusive":
            return answer
        return replace(answer, status="concluded", conclusion=answer.ranking)
    rule = first_that_holds(rules, level.value)
    answer = replace(answer, rule=rule)
    if not _holds_throughout(rules, rule, level):
        return answer
    if rule is None:
        return replace(answer, status="inconclusive", doubt="none of the conclusions holds")
    return replace(answer, status="concluded", conclusion=rule.then)


def _holds_throughout(rules: Sequence[Conclusion], rule: Conclusion | None, level: Interval) -> bool:
    """Whether `rule` is the first that holds everywhere in the interval."""
    bounds = [bound for other in rules for bound in (other.low, other.high) if bound]
    inside = [bound for bound in bounds if level.low < bound < level.high]
    return all(first_that_holds(rules, value) == rule for value in (level.low, *inside, level.high))


def _with_next_pair(design: Design, log: TrialLog, answer: ExperimentAnswer) -> ExperimentAnswer:
    """Ask for one more pair if the budget allows it. The order of the arms alternates."""
    experiment = design.experiment
    if answer.pairs >= design.most_pairs:
        return replace(answer, status="inconclusive", doubt="noise leaves doubt after the last pair allowed")
    if not log.affords(len(ARMS), experiment.gpu_hours):
        doubt = f"noise leaves doubt, and one more pair would pass {experiment.gpu_hours:g} GPU-hours"
        return replace(answer, status="inconclusive", doubt=doubt)
    return replace(answer, next_arms=ARMS[::-1] if answer.pairs % 2 else ARMS)

"""What an experiment's runs say so far, and which arms must run next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.definitions.experiments import Conclusion
from orchestrator.errors import Exit
from orchestrator.experiments import inference
from orchestrator.experiments.design import ARMS, Design
from orchestrator.experiments.inference import Interval, Verdict
from orchestrator.experiments.ledger import Ledger, Trial

Status = Literal["running", "concluded", "not_exercised", "inconclusive", "censored"]


@dataclass(frozen=True)
class Finding:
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


def weigh(design: Design, ledger: Ledger) -> Finding:
    trials = ledger.standing
    silent = [trial for trial in trials if unexercised(design, trial)]
    failed = [trial for trial in trials if trial.reasons and trial not in silent]
    values = {arm: [t.value for t in trials if t.name == arm and t.value and t not in failed] for arm in ARMS}
    finding = _figures(design, ledger, values["control"], values["treatment"])
    if failed:
        order = list(Exit)
        worst = min(failed, key=lambda trial: order.index(trial.exit_code))
        return replace(finding, status="censored", failure=worst)
    if silent:
        return replace(finding, status="not_exercised", failure=silent[0])
    if behind := tuple(arm for arm in ARMS if len(values[arm]) < max(1, *map(len, values.values()))):
        return replace(finding, next=behind)
    return _decide(design, ledger, finding)


def _figures(design: Design, ledger: Ledger, control: list[float], treatment: list[float]) -> Finding:
    pairs, gauge = list(zip(control, treatment, strict=False)), design.gauge
    change = inference.change(pairs, ledger.noise) if pairs else None
    return Finding(
        "running",
        control=inference.level(control, ledger.noise) if control else None,
        treatment=inference.level(treatment, ledger.noise) if treatment else None,
        change=change,
        comparison=inference.verdict(change, gauge.least, gauge.higher_is_better) if change else None,
        pairs=len(pairs),
    )


def _decide(design: Design, ledger: Ledger, finding: Finding) -> Finding:
    rules = design.experiment.conclusions
    if rules and (level := finding.treatment):
        finding = replace(finding, rule=first_that_holds(rules, level.value))
        edges = [
            edge for rule in rules for edge in (rule.low, rule.high) if edge and level.low < edge < level.high
        ]
        if all(first_that_holds(rules, value) == finding.rule for value in (level.low, *edges, level.high)):
            if finding.rule is None:
                return replace(finding, status="inconclusive", doubt="none of the conclusions holds")
            return replace(finding, status="concluded", conclusion=finding.rule.then)
    elif finding.comparison != "inconclusive":
        return replace(finding, status="concluded", conclusion=finding.comparison)
    if finding.pairs >= (design.experiment.pairs or inference.MOST_PAIRS):
        return replace(finding, status="inconclusive", doubt="noise leaves doubt after the last pair allowed")
    if not ledger.affords(len(ARMS), design.experiment.gpu_hours):
        doubt = f"noise leaves doubt, and one more pair would pass {design.experiment.gpu_hours:g} GPU-hours"
        return replace(finding, status="inconclusive", doubt=doubt)
    return replace(finding, next=ARMS[::-1] if finding.pairs % 2 else ARMS)


def first_that_holds(rules: tuple[Conclusion, ...], value: float) -> Conclusion | None:
    return next((rule for rule in rules if rule.holds(value)), None)

"""An experiment's result, as a document and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from orchestrator.model import codec
from orchestrator.model.plan import Plan
from orchestrator.reports import text
from orchestrator.reports.blocks import Bullets, Charts, Document, Facts, Section, Table, Text
from orchestrator.reports.chart import PALETTE, Chart, Curve, Dot, Guide
from orchestrator.statistics.noise import Interval
from orchestrator.studies import wording
from orchestrator.studies.experiments import plan_report, statistics
from orchestrator.studies.experiments.answer import ExperimentAnswer, first_that_holds, has_figure
from orchestrator.studies.experiments.design import ARMS, Design
from orchestrator.studies.trials import Trial, TrialLog

_UNKNOWN_NOISE = (
    f"not in history. A lone run is taken as good to {statistics.ONE_RUN:.0%}; "
    f"the change allows for a noise of {statistics.NOISIEST:.0%} until the third pair"
)


def document(design: Design, pair: Plan, log: TrialLog, answer: ExperimentAnswer) -> Document:
    """The plan, the runs so far, and what they say. `pair` is the plan of one job with both arms."""
    charts = Charts([_chart(design, log, pair.simulated)])
    blocks = [
        *plan_report.sections(design, pair),
        Section("Runs", [charts, _table(design, log)], answers=True),
        _result(design, log, answer),
    ]
    headline = wording.headline(
        answer.status, summary(design, answer), design.experiment.name, pair.simulated
    )
    return Document(blocks, headline)


def as_json(design: Design, pair: Plan, log: TrialLog, answer: ExperimentAnswer) -> dict[str, Any]:
    """What `experiment run --json` prints."""
    planned = plan_report.design_json(design, pair)
    planned["control"] |= codec.encode(answer.control) or {"value": None}
    planned["treatment"] |= codec.encode(answer.treatment) or {"value": None}
    return {
        "status": answer.status,
        "conclusion": answer.conclusion,
        "headline": summary(design, answer),
        **planned,
        "comparison": answer.ranking,
        "change_pct": codec.encode(answer.change),
        "reasons": codec.encode(answer.failure.reasons if answer.failure else ()),
        "notices": list(_notices(design, log, answer)),
        "runs": log.runs,
        "gpu_hours": log.gpu_hours,
        "trials": [
            {"arm": trial.name, **wording.trial_json(trial), "reused": trial.reused} for trial in log.trials
        ],
    }


def summary(design: Design, answer: ExperimentAnswer) -> str:
    """Where the experiment stands, in a sentence or two."""
    if answer.status == "censored" and answer.failure:
        return f"No answer from the {answer.failure.name}. {wording.failure(answer.failure)}"
    if answer.treatment is None and answer.status == "not_exercised":
        return "The treatment was stopped before its benchmark, because a marker of its start-up never fired."
    if answer.treatment is None:
        return "The treatment has not been measured yet."

    figures = f"The treatment gave {text.quantity(design.criterion.metric, answer.treatment.value)}"
    if answer.control and answer.change:
        if design.experiment.conclusions:  # they rest on the treatment's figure, not on the change's interval
            change = text.percent(answer.change.value)
        else:
            change = wording.change(answer.change)
        figures += f" and the control {text.number(answer.control.value)}: {change}"
    if answer.status == "not_exercised":
        return f"{figures}. Its marker never fired, so this run does not measure the treated path."
    if lead := answer.conclusion or answer.doubt:
        return f"{text.capital(lead)}. {figures}."
    return f"{figures}."


def describe(design: Design, trial: Trial) -> str:
    """A trial's figure, or why it has none."""
    if not has_figure(design, trial):
        return wording.failure(trial)
    parts = [text.quantity(design.criterion.metric, trial.value)]
    if trial.reasons:
        parts.append("not exercised")
    if trial.reused:
        parts.append("reused")
    return ", ".join(parts)


def _table(design: Design, log: TrialLog) -> Table:
    rows: list[list[Text]] = []
    for trial in log.trials:
        requests = f"{trial.requests.succeeded}/{trial.requests.planned}" if trial.requests else ""
        rows.append([wording.link(trial, trial.folder), trial.name, requests, describe(design, trial)])
    return Table(("Run", "Arm", "Requests", "Result"), rows)


def _result(design: Design, log: TrialLog, answer: ExperimentAnswer) -> Section:
    conclusion = answer.conclusion
    if conclusion and answer.rule:
        conclusion += f" ({answer.rule.condition})"
    facts = {
        "Control": _describe_level(design, answer.control),
        "Treatment": _describe_level(design, answer.treatment),
        "Change": wording.change(answer.change) if answer.change else None,
        "Noise": wording.noise(log.noise) if log.noise.known else _UNKNOWN_NOISE,
        "Conclusion": conclusion,
        "Cost": wording.cost(log),
    }
    lines = [*_checks(log, answer), *_notices(design, log, answer)]
    return Section("Terminal result", [Facts(facts), Bullets(lines)], answers=True)


def _describe_level(design: Design, level: Interval | None) -> str | None:
    if level is None:
        return None
    interval = f"{text.number(level.low)} to {text.number(level.high)}"
    return f"{text.quantity(design.criterion.metric, level.value)} (95% interval {interval})"


def _checks(log: TrialLog, answer: ExperimentAnswer) -> list[str]:
    """The checks of the trial that failed, or else of the treatment's latest."""
    treatments = [trial for trial in log.trials if trial.name == "treatment"]
    if not (answer.failure or treatments):
        return []
    trial = answer.failure or treatments[-1]
    arm = trial.name.capitalize()
    return [f"{arm}, {check.name} {check.status}: {text.clip(check.detail)}" for check in trial.checks]


def _notices(design: Design, log: TrialLog, answer: ExperimentAnswer) -> Iterator[str]:
    rule = answer.rule
    if rule and answer.control:
        is_one_sided = (rule.low is None) != (rule.high is None)
        if is_one_sided and first_that_holds(design.experiment.conclusions, answer.control.value) == rule:
            yield "The control meets the same condition, so the treatment may not be why it holds."
    if answer.failure and (advice := answer.failure.reasons[0].advice):
        yield f"{text.capital(advice)}."
    if censored := [trial.name for trial in log.trials if not has_figure(design, trial)]:
        counts = ", ".join(f"{censored.count(arm)} of the {arm}" for arm in ARMS)
        yield f"Censored runs, which enter no figure: {counts}."


def _chart(design: Design, log: TrialLog, simulated: bool) -> Chart:
    """Each arm's runs, against the file's conclusions."""
    curves = []
    for x, arm in enumerate(ARMS):
        trials = [trial for trial in log.trials if trial.name == arm and has_figure(design, trial)]
        dots = [Dot(x, trial.value, describe(design, trial)) for trial in trials if trial.value]
        curves.append(Curve(arm, dots, PALETTE[x], line=False, radius=5))
    guides = []
    for rule, color in zip(design.experiment.conclusions, PALETTE[len(ARMS) :], strict=False):
        if bounds := [bound for bound in (rule.low, rule.high) if bound is not None]:
            guides.append(Guide(f"{rule.then}: {rule.condition}", fmean(bounds), color))
    return Chart(
        text.capital(text.metric(design.criterion.metric).label),
        curves,
        y_label=wording.unit(design.criterion, simulated),
        guides=guides,
        x_names={-0.5: "", 0: "control", 1: "treatment", 1.5: ""},  # the blank ones make a margin
    )

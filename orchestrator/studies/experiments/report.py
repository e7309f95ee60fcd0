"""An experiment in words and as JSON: its plan before the run, and its terminal result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from orchestrator.model import codec
from orchestrator.model.plan import CasePlan, Plan
from orchestrator.model.stage import Rule
from orchestrator.reports import svg, text
from orchestrator.reports.document import Document, Section
from orchestrator.studies.experiments import statistics
from orchestrator.studies.experiments.answer import Answer, first_that_holds, unexercised
from orchestrator.studies.experiments.design import ARMS, Design, covers
from orchestrator.studies.noise import Interval
from orchestrator.studies.trials import Trial, TrialLog

_CENSORS = (
    "A failed build or import, a timeout, a deadlock, a cancellation, a protocol mismatch, a failed request, "
    "an unclean shutdown or an invalid metric censors the result."
)
_UNKNOWN_NOISE = (
    f"not in history. A lone run is taken as good to {statistics.ONE_RUN:.0%}; "
    f"the change allows for a noise of {statistics.NOISIEST:.0%} until the third pair"
)
_FILES = 40  # that a report lists


def plan_document(design: Design, pair: Plan) -> Document:
    pairs = design.experiment.pairs or statistics.MOST_PAIRS
    budget = f" or {design.experiment.gpu_hours:g} GPU-hours" if design.experiment.gpu_hours else ""
    headline = (
        f"No confound. A pair of runs costs at most {pair.gpu_hours:g} GPU-hours. "
        f"It stops once the answer is clear, or at {text.count(pairs, 'pair')}{budget}."
    )
    return Document("planned", headline, design.experiment.name, pair.simulated, _plan_sections(design, pair))


def plan_json(design: Design, pair: Plan) -> dict[str, Any]:
    return {
        **_design_json(design, pair),
        "evidence": _evidence(design, pair),
        "conclusions": codec.encode(design.experiment.conclusions),
        "pair_gpu_hours": pair.gpu_hours,
    }


def result_document(design: Design, pair: Plan, log: TrialLog, answer: Answer) -> Document:
    sections = [*_plan_sections(design, pair), _runs(design, log), _result(design, log, answer)]
    name, chart = design.experiment.name, _chart(design, log, pair.simulated)
    return Document(answer.status, headline(design, answer), name, pair.simulated, sections, [chart])


def result_json(design: Design, pair: Plan, log: TrialLog, answer: Answer) -> dict[str, Any]:
    data = _design_json(design, pair)
    for arm in ARMS:
        data[arm] |= codec.encode(getattr(answer, arm)) or {"value": None}
    return {
        "status": answer.status,
        "conclusion": answer.conclusion,
        "headline": headline(design, answer),
        **data,
        "comparison": answer.comparison,
        "change_pct": codec.encode(answer.change),
        "reasons": codec.encode(answer.failure.reasons if answer.failure else ()),
        "notices": list(_notices(design, log, answer)),
        "runs": log.runs,
        "gpu_hours": log.gpu_hours,
        "trials": [{"arm": trial.name, **trial.as_json(), "reused": trial.reused} for trial in log.trials],
    }


def headline(design: Design, answer: Answer) -> str:
    if answer.status == "censored" and answer.failure:
        return f"No answer from the {answer.failure.name}. {answer.failure.failure}"
    if answer.treatment is None:
        unfired = (
            "The treatment was stopped before its benchmark, because a marker of its start-up never fired."
        )
        return unfired if answer.status == "not_exercised" else "The treatment has not been measured yet."
    figure = f"The treatment gave {text.quantity(design.criterion.metric, answer.treatment.value)}"
    if answer.control and answer.change:
        stated = design.experiment.conclusions  # they rest on the treatment's figure, not on the change
        change = text.percent(answer.change.value) if stated else answer.change.as_change()
        figure += f" and the control {text.number(answer.control.value)}: {change}"
    if answer.status == "not_exercised":
        return f"{figure}. Its marker never fired, so this run does not measure the treated path."
    lead = answer.conclusion or answer.doubt
    return f"{text.capital(lead)}. {figure}." if lead else f"{figure}."


def describe(design: Design, trial: Trial) -> str:
    if trial.reasons and not unexercised(design, trial):
        return trial.failure
    remark = ", not exercised" * bool(trial.reasons) + ", reused" * trial.reused
    return text.quantity(design.criterion.metric, trial.value) + remark


def _design_json(design: Design, pair: Plan) -> dict[str, Any]:
    return {
        "name": design.experiment.name,
        "sha256": design.experiment.sha256,
        "stage": pair.name,
        "cluster": pair.cluster,
        "simulated": pair.simulated,
        "metric": design.criterion.metric,
        "concurrency": design.criterion.concurrency,
        **{arm: _source_json(case) for arm, case in zip(ARMS, pair.cases, strict=True)},
        "changes": codec.encode(design.changes),
        "patch_id": design.difference.patch_id,
        "diff_sha256": design.difference.diff_sha256,
    }


def _source_json(case: CasePlan) -> dict[str, Any]:
    source = codec.encode(replace(case.source, image=case.image or case.source.image))
    return {key: value for key, value in source.items() if key != "patches"}


def _plan_sections(design: Design, pair: Plan) -> list[Section]:
    experiment = design.experiment
    about = {"Name": experiment.name, "Question": experiment.question, "File SHA-256": experiment.sha256}
    treatment = {
        **_identity(design, pair, "treatment"),
        "Stable patch ID": design.difference.patch_id,
        "Diff SHA-256": design.difference.diff_sha256,
    }
    return [
        Section("Experiment", about),
        Section("Frozen baseline", {"Cluster": pair.cluster, **_identity(design, pair, "control")}),
        Section("Only treatment", treatment, list(_changes(design))),
        Section("Required valid evidence", lines=_evidence(design, pair)),
        Section("Interpretation", lines=_interpretation(design)),
    ]


def _identity(design: Design, pair: Plan, arm: str) -> dict[str, str | None]:
    source = design.source(arm)
    return {
        "Commit": source.commit,
        "Tree": source.tree,
        "Patches' ID": source.patch_id,
        "Patches' SHA-256": source.diff_sha256,
        "Image": pair.cases[ARMS.index(arm)].image,
    }


def _changes(design: Design) -> Iterator[str]:
    control, treatment = map(design.source, ARMS)
    if control.commit != treatment.commit and control.tree == treatment.tree:
        yield "The commits differ in ancestry only: both arms have the same tree."
    for change in design.changes[:_FILES]:
        yield f"The {change.kind} {change.name}" + (f": {change.detail}" if change.detail else "")
    if len(design.changes) > _FILES:
        yield f"And {len(design.changes) - _FILES} more, which the JSON lists."
    for entry in design.experiment.only_changes[:_FILES]:
        if not any(covers(entry, change) for change in design.changes):
            yield f"{entry} may change, and does not."
    yield "Nothing else differs." if design.changes else "Nothing differs: this compares an arm with itself."


def _evidence(design: Design, pair: Plan) -> list[str]:
    requests = sum(load.requests for load in pair.cases[0].loads)
    control, gpus = design.stages["control"].cases[0], text.count(pair.gpus_per_node, "GPU")
    markers = [
        f"Marker {_rule(rule)}. Without it the treatment is not exercised."
        for rule in design.experiment.exercised
    ]
    return [
        f"Only the stage {pair.name}, with the selector {control.selector}",
        f"{text.count(pair.nodes, 'node')}, {text.count(pair.tasks, 'task')}, {gpus} a node",
        f"{requests}/{requests} requests, with none failed",
        *(f"Rule {_rule(rule)}" for rule in control.evidence),
        *markers,
        "A clean shutdown of every server",
        f"A valid {text.metric(design.criterion.metric).label} at concurrency {design.criterion.concurrency}",
        _CENSORS,
    ]


def _rule(rule: Rule) -> str:
    words = {"all": "every", "any": "some", "none": "no"}
    ranks = (
        f"{words[rule.ranks]} {rule.role} rank"
        if isinstance(rule.ranks, str)
        else f"{rule.role} ranks {list(rule.ranks)}"
    )
    expected = "".join(f", {group}={value}" for group, value in rule.expect.items())
    return f"{rule.name}, on {ranks} during the {rule.during}: '{rule.log}'{expected}"


def _interpretation(design: Design) -> list[str]:
    unit = text.metric(design.criterion.metric).unit
    stated = [
        f"{text.capital(rule.condition)}{'' if rule.low is rule.high is None else ' ' + unit}: {rule.then}"
        for rule in design.experiment.conclusions
    ]
    return stated or [
        f"The interval of the change lies within {100 * design.criterion.least:g}% of zero: equivalent",
        "Else, the interval leaves out zero: worse or better",
    ]


def _runs(design: Design, log: TrialLog) -> Section:
    rows = [
        (
            trial.folder,
            trial.name,
            f"{trial.requests.succeeded}/{trial.requests.planned}" if trial.requests else "",
            describe(design, trial),
        )
        for trial in log.trials
    ]
    links = [trial.link for trial in log.trials]
    return Section("Runs", table=[("Run", "Arm", "Requests", "Result"), *rows], links=links, answers=True)


def _result(design: Design, log: TrialLog, answer: Answer) -> Section:
    condition = f" ({answer.rule.condition})" if answer.rule else ""
    facts = {
        **{arm.capitalize(): _level(design, getattr(answer, arm)) for arm in ARMS},
        "Change": answer.change.as_change() if answer.change else None,
        "Noise": str(log.noise) if log.noise.known else _UNKNOWN_NOISE,
        "Conclusion": answer.conclusion and answer.conclusion + condition,
        "Cost": log.cost,
    }
    shown = [answer.failure] if answer.failure else [t for t in log.trials if t.name == "treatment"][-1:]
    checks = [
        f"{t.name.capitalize()}, {c.name} {c.status}: {text.clip(c.detail)}" for t in shown for c in t.checks
    ]
    return Section("Terminal result", facts, [*checks, *_notices(design, log, answer)], answers=True)


def _level(design: Design, level: Interval | None) -> str | None:
    if level is None:
        return None
    interval = f"{text.number(level.low)} to {text.number(level.high)}"
    return f"{text.quantity(design.criterion.metric, level.value)} (95% interval {interval})"


def _notices(design: Design, log: TrialLog, answer: Answer) -> Iterator[str]:
    rule, control = answer.rule, answer.control
    one_sided = rule is not None and (rule.low is None) != (rule.high is None)
    if one_sided and control and first_that_holds(design.experiment.conclusions, control.value) == rule:
        yield "The control meets the same condition, so the treatment may not be why it holds."
    if answer.failure and (advice := answer.failure.reasons[0].advice):
        yield f"{text.capital(advice)}."
    if censored := [t.name for t in log.trials if t.reasons and not unexercised(design, t)]:
        counts = ", ".join(f"{censored.count(arm)} of the {arm}" for arm in ARMS)
        yield f"Censored runs, which enter no figure: {counts}."


def _chart(design: Design, log: TrialLog, simulated: bool) -> Markup:
    metric = text.metric(design.criterion.metric)
    shown = [trial for trial in log.trials if trial.valid or unexercised(design, trial)]
    series = [
        svg.Series(
            arm,
            [svg.Dot(x, t.value, describe(design, t)) for t in shown if t.name == arm and t.value],
            colour,
            False,
            5,
        )
        for x, (arm, colour) in enumerate(zip(ARMS, svg.PALETTE, strict=False))
    ]
    levels = [
        svg.Level(f"{rule.then}: {rule.condition}", sum(edges) / len(edges), colour)
        for rule, colour in zip(design.experiment.conclusions, svg.PALETTE[2:], strict=False)
        if (edges := [edge for edge in (rule.low, rule.high) if edge is not None])
    ]
    names = {-0.5: "", 0: ARMS[0], 1: ARMS[1], 1.5: ""}
    unit = metric.unit + " (simulated)" * simulated
    return svg.chart(text.capital(metric.label), series, y_label=unit, levels=levels, x_names=names)

"""An experiment in words and as JSON: its plan before the run, and its terminal result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from orchestrator.experiments import inference, wording
from orchestrator.experiments.design import ARMS, Design, covers
from orchestrator.experiments.finding import Finding, first_that_holds, unexercised
from orchestrator.experiments.ledger import Ledger, Trial
from orchestrator.experiments.pages import Page, Section
from orchestrator.model import codec
from orchestrator.model.plan import Plan
from orchestrator.model.stage import Rule
from orchestrator.reports import svg, text

_CENSORS = (
    "A failed build or import, a timeout, a deadlock, a cancellation, a protocol mismatch, a failed request, "
    "an unclean shutdown or an invalid metric censors the result."
)
_FILES = 40  # that a report lists


def plan_page(design: Design, pair: Plan) -> Page:
    pairs = design.experiment.pairs or inference.MOST_PAIRS
    budget = f" or {design.experiment.gpu_hours:g} GPU-hours" if design.experiment.gpu_hours else ""
    headline = (
        f"No confound. A pair of runs costs at most {pair.gpu_hours:g} GPU-hours. "
        f"It stops once the answer is clear, or at {text.count(pairs, 'pair')}{budget}."
    )
    return Page("planned", headline, design.experiment.name, False, _plan_sections(design, pair))


def plan_json(design: Design, pair: Plan) -> dict[str, Any]:
    return {
        **_design_json(design, pair),
        "evidence": _evidence(design, pair),
        "conclusions": codec.encode(design.experiment.conclusions),
        "pair_gpu_hours": pair.gpu_hours,
    }


def result_page(design: Design, pair: Plan, ledger: Ledger, finding: Finding) -> Page:
    sections = [*_plan_sections(design, pair), _runs(design, ledger), _result(design, ledger, finding)]
    word, name = finding.status.replace("_", " "), design.experiment.name
    return Page(word, headline(design, finding), name, pair.simulated, sections, [_chart(design, ledger)])


def result_json(design: Design, pair: Plan, ledger: Ledger, finding: Finding) -> dict[str, Any]:
    data = _design_json(design, pair)
    for arm in ARMS:
        data[arm] |= codec.encode(getattr(finding, arm)) or {"value": None}
    return {
        "status": finding.status,
        "conclusion": finding.conclusion,
        "headline": headline(design, finding),
        **data,
        "comparison": finding.comparison,
        "change_pct": codec.encode(finding.change),
        "reasons": codec.encode(finding.failure.reasons if finding.failure else ()),
        "notices": list(_notices(design, ledger, finding)),
        "runs": ledger.runs,
        "gpu_hours": ledger.gpu_hours,
        "trials": codec.encode(ledger.trials),
    }


def headline(design: Design, finding: Finding) -> str:
    if finding.status == "censored" and finding.failure:
        return f"No answer from the {finding.failure.name}. {wording.failure(finding.failure)}"
    if finding.treatment is None:
        unfired = (
            "The treatment was stopped before its benchmark, because a marker of its start-up never fired."
        )
        return unfired if finding.status == "not_exercised" else "The treatment has not been measured yet."
    figure = f"The treatment gave {text.quantity(design.gauge.metric, finding.treatment.value)}"
    if finding.control and finding.change:
        stated = design.experiment.conclusions  # they rest on the treatment's figure, not on the change
        change = text.percent(finding.change.value) if stated else wording.change(finding.change)
        figure += f" and the control {text.number(finding.control.value)}: {change}"
    if finding.status == "not_exercised":
        return f"{figure}. Its marker never fired, so this run does not measure the treated path."
    answer = finding.conclusion or finding.doubt
    return f"{text.capital(answer)}. {figure}." if answer else f"{figure}."


def describe(design: Design, trial: Trial) -> str:
    if trial.reasons and not unexercised(design, trial):
        return wording.failure(trial)
    remark = ", not exercised" * bool(trial.reasons) + ", reused" * trial.reused
    return text.quantity(design.gauge.metric, trial.value) + remark


def _design_json(design: Design, pair: Plan) -> dict[str, Any]:
    arms = {
        arm: codec.encode(replace(case.source, image=case.image or case.source.image))
        for arm, case in zip(ARMS, pair.cases, strict=True)
    }
    return {
        "name": design.experiment.name,
        "sha256": design.experiment.sha256,
        "stage": pair.name,
        "cluster": pair.cluster,
        "simulated": pair.simulated,
        "metric": design.gauge.metric,
        "concurrency": design.gauge.concurrency,
        **{
            arm: {key: value for key, value in data.items() if key != "patches"} for arm, data in arms.items()
        },
        "changes": codec.encode(design.changes),
        "patch_id": design.difference.patch_id,
        "diff_sha256": design.difference.diff_sha256,
    }


def _plan_sections(design: Design, pair: Plan) -> list[Section]:
    experiment = design.experiment
    about = {"Name": experiment.name, "Question": experiment.question, "File SHA-256": experiment.sha256}
    treatment = {
        **_identity(design, pair, "treatment"),
        "Treatment stable patch ID": design.difference.patch_id,
        "Treatment diff SHA-256": design.difference.diff_sha256,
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
        "Patches' stable ID": source.patch_id,
        "Patches' diff SHA-256": source.diff_sha256,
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
        f"A valid {text.metric(design.gauge.metric).label} at concurrency {design.gauge.concurrency}",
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
    unit = text.metric(design.gauge.metric).unit
    stated = [
        f"{text.capital(rule.condition)}{'' if rule.low is rule.high is None else ' ' + unit}: {rule.then}"
        for rule in design.experiment.conclusions
    ]
    return stated or [
        f"The interval of the change lies within {100 * design.gauge.least:g}% of zero: equivalent",
        "Else, the interval leaves out zero: worse or better",
    ]


def _runs(design: Design, ledger: Ledger) -> Section:
    rows = [
        (
            trial.folder,
            trial.name,
            f"{trial.requests.succeeded}/{trial.requests.planned}" if trial.requests else "",
            describe(design, trial),
        )
        for trial in ledger.trials
    ]
    links = [wording.link(trial) for trial in ledger.trials]
    return Section("Runs", table=[("Run", "Arm", "Requests", "Result"), *rows], links=links, answers=True)


def _result(design: Design, ledger: Ledger, finding: Finding) -> Section:
    condition = f" ({finding.rule.condition})" if finding.rule else ""
    facts = {
        **{arm.capitalize(): _level(design, getattr(finding, arm)) for arm in ARMS},
        "Change": wording.change(finding.change) if finding.change else None,
        "Noise": wording.noise(ledger.noise),
        "Conclusion": finding.conclusion and finding.conclusion + condition,
        "Cost": wording.cost(ledger),
    }
    shown = [finding.failure] if finding.failure else [t for t in ledger.trials if t.name == "treatment"][-1:]
    checks = [
        f"{t.name.capitalize()}, {c.name} {c.status}: {text.clip(c.detail)}" for t in shown for c in t.checks
    ]
    return Section("Terminal result", facts, [*checks, *_notices(design, ledger, finding)], answers=True)


def _level(design: Design, level: inference.Interval | None) -> str | None:
    if level is None:
        return None
    interval = f"{text.number(level.low)} to {text.number(level.high)}"
    return f"{text.quantity(design.gauge.metric, level.value)} (95% interval {interval})"


def _notices(design: Design, ledger: Ledger, finding: Finding) -> Iterator[str]:
    rule, control = finding.rule, finding.control
    one_sided = rule is not None and (rule.low is None) != (rule.high is None)
    if one_sided and control and first_that_holds(design.experiment.conclusions, control.value) == rule:
        yield "The control meets the same condition, so the treatment may not be why it holds."
    if finding.failure and (advice := finding.failure.reasons[0].advice):
        yield f"{text.capital(advice)}."
    if censored := [t.name for t in ledger.trials if t.reasons and not unexercised(design, t)]:
        counts = ", ".join(f"{censored.count(arm)} of the {arm}" for arm in ARMS)
        yield f"Censored runs, which enter no figure: {counts}."


def _chart(design: Design, ledger: Ledger) -> Markup:
    metric = text.metric(design.gauge.metric)
    shown = [trial for trial in ledger.trials if trial.valid or unexercised(design, trial)]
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
    return svg.chart(text.capital(metric.label), series, y_label=metric.unit, levels=levels, x_names=names)

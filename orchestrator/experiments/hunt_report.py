"""A hunt in words, as a plot and as JSON."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from orchestrator.experiments import wording
from orchestrator.experiments.hunt import FIXED, Hunt, short
from orchestrator.experiments.ledger import Ledger, Trial
from orchestrator.experiments.outcome import Outcome, Regression
from orchestrator.experiments.pages import Page, Section
from orchestrator.model import codec
from orchestrator.reports import svg, text

_BAR = 24  # characters


def page(hunt: Hunt, ledger: Ledger, outcome: Outcome, simulated: bool) -> Page:
    facts = {
        "Stage": hunt.stage.name,
        "Figure": f"{text.metric(hunt.gauge.metric).label} at concurrency {hunt.gauge.concurrency}",
        "Range": f"{hunt.line[0].sha[:10]} to {hunt.line[-1].sha[:10]}, {len(hunt.line)} commits",
        "Image": hunt.request.image,
        "Noise": wording.noise(ledger.noise),
        "Cost": wording.cost(ledger),
    }
    sections = [
        Section("Hunt", facts),
        _probes(hunt, ledger),
        *(_regression(hunt, one, number) for number, one in enumerate(outcome.regressions, 1)),
        Section("Notes", lines=outcome.notices, answers=True),
    ]
    word, chart = outcome.status.replace("_", " "), _chart(hunt, ledger, outcome)
    return Page(word, headline(hunt, ledger, outcome), hunt.stage.name, simulated, sections, [chart])


def as_json(hunt: Hunt, ledger: Ledger, outcome: Outcome, simulated: bool) -> dict[str, Any]:
    return {
        "status": outcome.status,
        "headline": headline(hunt, ledger, outcome),
        "regressions": codec.encode(outcome.regressions),
        "runs": ledger.runs,
        "gpu_hours": ledger.gpu_hours,
        "rounds": ledger.rounds,
        "stage": hunt.stage.name,
        "simulated": simulated,
        "metric": hunt.gauge.metric,
        "concurrency": hunt.gauge.concurrency,
        "notices": list(outcome.notices),
        "patches": codec.encode(outcome.stretches),
        "probes": [
            {"commit": t.name.removesuffix(FIXED), "valid": t.valid, **codec.encode(t)} for t in ledger.trials
        ],
    }


def headline(hunt: Hunt, ledger: Ledger, outcome: Outcome) -> str:
    named = [
        f"{' or '.join(sha[:10] for sha in one.candidates[-5:])} ({text.percent(one.change_pct.value)})"
        for one in outcome.regressions
    ]
    parts = (
        named and f"The loss comes with {' and '.join(named)}.",
        outcome.status == "no_regression" and "The bad end is no worse than the commits before it.",
        outcome.doubt,
        outcome.open > 1 and f"{outcome.open} commits are still in question.",
        f"It {'has taken' if outcome.status == 'running' else 'took'} {wording.cost(ledger)}.",
    )
    return " ".join(part for part in parts if isinstance(part, str) and part)


def describe(hunt: Hunt, trial: Trial) -> str:
    if trial.valid:
        return text.quantity(hunt.gauge.metric, trial.value)
    return "cancelled" if trial.cancelled else f"untestable, {wording.failure(trial)}"


def _regression(hunt: Hunt, one: Regression, number: int) -> Section:
    metric = hunt.gauge.metric
    commits = [f"{sha} {subject}" for sha, subject in zip(one.candidates, one.subjects, strict=True)]
    facts = {
        "Culprit": commits[0] if len(commits) == 1 else "one of those below; all but the last are untestable",
        "Parent": one.parent,
        "Figure": f"{text.number(one.before)} at the parent, then {text.quantity(metric, one.after)}",
        "Change": wording.change(one.change_pct),
        "Confidence": f"{min(one.confidence, 0.999):.1%}",
    }
    return Section(f"Regression {number}", facts, commits if len(commits) > 1 else (), answers=True)


def _placed(hunt: Hunt, ledger: Ledger) -> list[tuple[int, int, Trial]]:
    """Position, number and trial, in the order of the commits."""
    positions = {commit.sha: position for position, commit in enumerate(hunt.line)}
    return sorted((positions[t.name.removesuffix(FIXED)], n, t) for n, t in enumerate(ledger.trials, 1))


def _probes(hunt: Hunt, ledger: Ledger) -> Section:
    placed = _placed(hunt, ledger)
    top = max((trial.value or 0 for trial in ledger.trials if trial.valid), default=1)
    rows = [
        (
            str(number),
            short(trial.name),
            str(len(hunt.line) - 1 - position),
            trial.why,
            describe(hunt, trial) if trial.valid or trial.cancelled else "untestable",
            "#" * round(_BAR * (trial.value or 0) / top) if trial.valid else trial.reasons[0].code,
            text.clip(hunt.line[position].subject, 50),
        )
        for position, number, trial in placed
    ]
    header = ("Probe", "Commit", "Behind", "Why", "Result", "", "Subject")
    return Section("Probes", table=[header, *rows], links=[wording.link(trial) for *_, trial in placed])


def _chart(hunt: Hunt, ledger: Ledger, outcome: Outcome) -> Markup:
    placed, metric = _placed(hunt, ledger), text.metric(hunt.gauge.metric)
    positions = {commit.sha: position for position, commit in enumerate(hunt.line)}
    colours = {"measured": svg.BLUE, "with the fix": svg.PURPLE, "untestable": svg.GREY}
    dots: dict[str, list[svg.Dot]] = {kind: [] for kind in (*colours, "cancelled")}
    for position, number, trial in placed:
        tip = f"{number}. {short(trial.name)}: {describe(hunt, trial)}"
        dots[_kind(trial)].append(svg.Dot(position, (trial.value or 0) if trial.valid else 0, tip))
    culprits = [
        svg.Dot(positions[one.candidates[-1]], one.after, one.subjects[-1], one.candidates[-1][:7])
        for one in outcome.regressions
    ]
    series = [svg.Series(kind, dots[kind], colour, line=False) for kind, colour in colours.items()]
    series.append(svg.Series("culprit", culprits, svg.RED, line=False, radius=4.5))
    first, last = (placed[0][0], placed[-1][0]) if placed else (0, 0)
    ticks = {first + round((last - first) * part / 4) for part in range(5)}
    names = {float(position): hunt.line[position].sha[:7] for position in ticks}
    title = f"{text.capital(metric.label)} of each probe"
    return svg.chart(title, series, x_label="commits, oldest first", y_label=metric.unit, x_names=names)


def _kind(trial: Trial) -> str:
    if not trial.valid:
        return "cancelled" if trial.cancelled else "untestable"
    return "with the fix" if trial.name.endswith(FIXED) else "measured"

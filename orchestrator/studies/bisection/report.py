"""A hunt in words, as a plot and as JSON."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from orchestrator.model import codec
from orchestrator.reports import svg, text
from orchestrator.reports.document import Document, Section
from orchestrator.studies.bisection.answer import Answer, Regression
from orchestrator.studies.bisection.design import FIXED, Hunt, short
from orchestrator.studies.trials import Trial, TrialLog

_BAR = 16  # characters


def document(hunt: Hunt, log: TrialLog, answer: Answer, simulated: bool) -> Document:
    facts = {
        "Stage": hunt.stage.name,
        "Figure": f"{text.metric(hunt.criterion.metric).label} at concurrency {hunt.criterion.concurrency}",
        "Range": f"{hunt.line[0].sha[:10]} to {hunt.line[-1].sha[:10]}, {len(hunt.line)} commits",
        "Image": hunt.request.image,
        "Noise": str(log.noise),
        "Cost": log.cost,
    }
    sections = [
        Section("Hunt", facts),
        _probes(hunt, log),
        *(_regression(hunt, one, number) for number, one in enumerate(answer.regressions, 1)),
        Section("Notes", lines=answer.notices, answers=True),
    ]
    told, chart = headline(hunt, log, answer), _chart(hunt, log, answer, simulated)
    return Document(answer.status, told, hunt.stage.name, simulated, sections, [chart])


def as_json(hunt: Hunt, log: TrialLog, answer: Answer, simulated: bool) -> dict[str, Any]:
    return {
        "status": answer.status,
        "headline": headline(hunt, log, answer),
        "regressions": codec.encode(answer.regressions),
        "runs": log.runs,
        "gpu_hours": log.gpu_hours,
        "rounds": log.rounds,
        "stage": hunt.stage.name,
        "simulated": simulated,
        "metric": hunt.criterion.metric,
        "concurrency": hunt.criterion.concurrency,
        "notices": list(answer.notices),
        "patches": codec.encode(answer.stretches),
        "probes": [
            {
                "commit": t.name.removesuffix(FIXED),
                "with_fix": t.name.endswith(FIXED),
                "why": t.why,
                **t.as_json(),
            }
            for t in log.trials
        ],
    }


def headline(hunt: Hunt, log: TrialLog, answer: Answer) -> str:
    named = [
        f"{' or '.join(sha[:10] for sha in one.candidates[-5:])} ({text.percent(one.change_pct.value)})"
        for one in answer.regressions
    ]
    parts = (
        named and f"The {'culprits are' if named[1:] else 'culprit is'} {' and '.join(named)}.",
        answer.status == "no_regression" and "The bad end is no worse than the commits before it.",
        answer.doubt,
        answer.in_question > 1 and f"{answer.in_question} commits are still in question.",
        f"It {'has taken' if answer.status == 'running' else 'took'} {log.cost}.",
    )
    return " ".join(part for part in parts if isinstance(part, str) and part)


def describe(hunt: Hunt, trial: Trial) -> str:
    if trial.valid:
        return text.quantity(hunt.criterion.metric, trial.value)
    return "cancelled" if trial.cancelled else f"untestable, {trial.failure}"


def _regression(hunt: Hunt, one: Regression, number: int) -> Section:
    metric = hunt.criterion.metric
    commits = [f"{sha} {subject}" for sha, subject in zip(one.candidates, one.subjects, strict=True)]
    facts = {
        "Culprit": commits[0] if len(commits) == 1 else "one of those below; all but the last are untestable",
        "Parent": one.parent,
        "Figure": f"{text.number(one.before)} at the parent, then {text.quantity(metric, one.after)}",
        "Change": one.change_pct.as_change(),
        "Confidence": f"{min(one.confidence, 0.999):.1%}",
    }
    return Section(f"Regression {number}", facts, commits if len(commits) > 1 else (), answers=True)


def _placed(hunt: Hunt, log: TrialLog) -> list[tuple[int, int, Trial]]:
    """Position, number and trial, in the order of the commits."""
    positions = {commit.sha: position for position, commit in enumerate(hunt.line)}
    return sorted((positions[t.name.removesuffix(FIXED)], n, t) for n, t in enumerate(log.trials, 1))


def _probes(hunt: Hunt, log: TrialLog) -> Section:
    placed = _placed(hunt, log)
    top = max((trial.value or 0 for trial in log.trials if trial.valid), default=1)
    rows = [
        (
            str(number),
            short(trial.name),
            str(len(hunt.line) - 1 - position),
            trial.why,
            describe(hunt, trial) if trial.valid or trial.cancelled else "untestable",
            "#" * round(_BAR * (trial.value or 0) / top) if trial.valid else trial.reasons[0].code,
            text.clip(hunt.line[position].subject, 60),
        )
        for position, number, trial in placed
    ]
    header = ("Probe", "Commit", "To tip", "Why", "Result", "", "Subject")
    return Section("Probes", table=[header, *rows], links=[trial.link for *_, trial in placed])


def _chart(hunt: Hunt, log: TrialLog, answer: Answer, simulated: bool) -> Markup:
    placed, metric = _placed(hunt, log), text.metric(hunt.criterion.metric)
    positions = {commit.sha: position for position, commit in enumerate(hunt.line)}
    colours = {"measured": svg.BLUE, "with the fix": svg.PURPLE, "untestable": svg.GREY}
    dots: dict[str, list[svg.Dot]] = {kind: [] for kind in (*colours, "cancelled")}
    for position, number, trial in placed:
        tip = f"{number}. {short(trial.name)}: {describe(hunt, trial)}"
        dots[_kind(trial)].append(svg.Dot(position, (trial.value or 0) if trial.valid else 0, tip))
    culprits = [
        svg.Dot(positions[one.candidates[-1]], one.after, one.subjects[-1], one.candidates[-1][:7])
        for one in answer.regressions
    ]
    radii = {"with the fix": 2.5}  # so that it does not hide the same commit without the fix
    series = [
        svg.Series(k, dots[k], colour, line=False, radius=radii.get(k, 4)) for k, colour in colours.items()
    ]
    series.append(svg.Series("culprit", culprits, svg.RED, line=False, radius=5))
    first, last = (placed[0][0], placed[-1][0]) if placed else (0, 0)
    ticks = {first + round((last - first) * part / 4) for part in range(5)}
    names = {float(position): hunt.line[position].sha[:7] for position in ticks}
    title, unit = f"{text.capital(metric.label)} of each probe", metric.unit + " (simulated)" * simulated
    return svg.chart(title, series, x_label="commits, oldest first", y_label=unit, x_names=names)


def _kind(trial: Trial) -> str:
    if not trial.valid:
        return "cancelled" if trial.cancelled else "untestable"
    return "with the fix" if trial.name.endswith(FIXED) else "measured"

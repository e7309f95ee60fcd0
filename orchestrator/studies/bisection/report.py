"""A hunt as a document and as JSON."""

from __future__ import annotations

from typing import Any, NamedTuple

from orchestrator import redaction
from orchestrator.model import codec
from orchestrator.model.contents import Contents
from orchestrator.reports import text
from orchestrator.reports.blocks import Bullets, Charts, Document, Facts, Section, Table, Text
from orchestrator.reports.chart import Chart, Curve, Dot
from orchestrator.studies import wording
from orchestrator.studies.bisection.answer import HuntAnswer, Regression
from orchestrator.studies.bisection.design import Hunt
from orchestrator.studies.bisection.names import FIXED, commit_of, short, taken_back
from orchestrator.studies.trials import Trial, TrialLog

_BAR = 16  # characters
_NAMED_CANDIDATES = 5  # in the headline, of one regression


class _PlacedProbe(NamedTuple):
    position: int  # on the line of commits
    number: int  # in the order of measurement
    trial: Trial
    subject: str


def document(
    hunt: Hunt, log: TrialLog, answer: HuntAnswer, simulated: bool, contents: Contents | None = None
) -> Document:
    """The hunt so far: its culprits, its probes, and a plot of them."""
    images = [f"{name} ({image_id})" for name, image_id in _images(hunt, contents).items()]
    facts = {
        "Stage": hunt.stage.name,
        "Figure": wording.figure(hunt.criterion),
        "Range": f"{short(hunt.line[0].sha)} to {short(hunt.line[-1].sha)}, {len(hunt.line)} commits",
        "Image": ", ".join(images) or redaction.redact(hunt.request.image or ""),
        "Patches": ", ".join(patch.name for patch in hunt.request.patches),
        "Noise": wording.noise(log.noise),
        "Cost": wording.cost(log),
    }
    probes = _placed(log, answer)
    blocks = [
        Section("Hunt", [Facts(facts)]),
        Section("Probes", [Charts([_chart(hunt, probes, answer, simulated)]), _table(hunt, probes)]),
        *(_regression(hunt, one, number) for number, one in enumerate(answer.regressions, 1)),
        Section("Notes", [Bullets(answer.notices)], answers=True),
    ]
    return Document(blocks, wording.headline(answer.status, summary(log, answer), hunt.stage.name, simulated))


def as_json(
    hunt: Hunt, log: TrialLog, answer: HuntAnswer, simulated: bool, contents: Contents | None = None
) -> dict[str, Any]:
    """What `bisect --json` prints."""
    return {
        "status": answer.status,
        "headline": summary(log, answer),
        "regressions": codec.encode(answer.regressions),
        "ends": codec.encode(answer.ends),
        "smallest_loss_pct": answer.smallest_loss_pct,
        "machine_change_pct": answer.machine_change_pct,
        "runs": log.runs,
        "gpu_hours": log.gpu_hours,
        "rounds": log.rounds,
        "stage": hunt.stage.name,
        "simulated": simulated,
        "images": _images(hunt, contents),
        "metric": hunt.criterion.metric,
        "concurrency": hunt.criterion.concurrency,
        "load": hunt.criterion.load_name,
        "notices": list(answer.notices),
        "patches": codec.encode(answer.patches),
        "probes": [
            {
                "commit": commit_of(trial.name),
                "with_fix": trial.name.endswith(FIXED),
                "without": [change.culprit for change in taken_back(trial.name)],
                "why": trial.why,
                "paired": trial.paired,
                "side": probe.side,
                **wording.trial_json(trial),
            }
            for trial, probe in zip(log.trials, answer.probes, strict=True)
        ],
    }


def _images(hunt: Hunt, contents: Contents | None) -> dict[str, str]:
    """The id of the image that every probe runs in, by its name."""
    images = contents.images if contents else {}
    return {redaction.redact(name, hunt.stage): image_id for name, image_id in images.items()}


def summary(log: TrialLog, answer: HuntAnswer) -> str:
    """Where the hunt stands, in a few sentences."""
    sentences = []
    if answer.regressions:
        subject = "The culprit is" if len(answer.regressions) == 1 else "The culprits are"
        sentences.append(f"{subject} {' and '.join(map(_culprit, answer.regressions))}.")
    if answer.ends:
        change = wording.change(answer.ends.change_pct)
        sentences.append(f"There is no loss of {answer.smallest_loss_pct:g}% or more.")
        sentences.append(f"Side by side, the ends differ by {change}.")
    if answer.doubt:
        sentences.append(answer.doubt)
    if answer.in_question > 1:
        sentences.append(f"{answer.in_question} commits are still in question.")
    verb = "has taken" if answer.status == "running" else "took"
    sentences.append(f"It {verb} {wording.cost(log)}.")
    return " ".join(sentences)


def describe(hunt: Hunt, trial: Trial) -> str:
    """A probe's figure, or why it has none."""
    if trial.valid:
        return text.quantity(hunt.criterion.metric, trial.value)
    if trial.cancelled:
        return "cancelled"
    return f"untestable, {wording.failure(trial)}"


def _culprit(regression: Regression) -> str:
    commits = " or ".join(short(sha) for sha in regression.candidates[-_NAMED_CANDIDATES:])
    return f"{commits} ({text.percent(regression.change_pct.value)})"


def _regression(hunt: Hunt, one: Regression, number: int) -> Section:
    commits = [f"{sha} {subject}" for sha, subject in zip(one.candidates, one.subjects, strict=True)]
    if len(commits) == 1:
        culprit = commits.pop()
    else:
        culprit = "one of those below; all but the last are untestable"
    after = text.quantity(hunt.criterion.metric, one.after)
    facts = {
        "Culprit": culprit,
        "Parent": one.parent,
        "Figure": f"{text.number(one.before)} at the parent, then {after}",
        "Change": wording.change(one.change_pct),
        "Confidence": f"{min(one.confidence, 0.999):.1%}",
    }
    return Section(f"Regression {number}", [Facts(facts), Bullets(commits)], answers=True)


def _placed(log: TrialLog, answer: HuntAnswer) -> list[_PlacedProbe]:
    """The probes in the order of their commits."""
    return sorted(
        _PlacedProbe(probe.position, number, trial, probe.subject)
        for number, (trial, probe) in enumerate(zip(log.trials, answer.probes, strict=True), 1)
    )


def _table(hunt: Hunt, probes: list[_PlacedProbe]) -> Table:
    highest = max((abs(probe.trial.value or 0) for probe in probes if probe.trial.valid), default=0) or 1
    rows: list[list[Text]] = []
    for position, number, trial, subject in probes:
        if trial.valid and trial.value is not None:
            result = [describe(hunt, trial), "#" * round(_BAR * abs(trial.value) / highest)]
        else:
            result = ["cancelled" if trial.cancelled else "untestable", trial.reasons[0].code]
        to_tip = len(hunt.line) - 1 - position
        link = wording.link(trial, str(number))
        rows.append([link, short(trial.name), str(to_tip), trial.why, *result, text.clip(subject, 60)])
    return Table(("Probe", "Commit", "To tip", "Why", "Result", "", "Subject"), rows)


def _chart(hunt: Hunt, probes: list[_PlacedProbe], answer: HuntAnswer, simulated: bool) -> Chart:
    plain: list[Dot] = []
    fixed: list[Dot] = []
    untestable: list[Dot] = []
    for position, number, trial, _ in probes:
        tip = f"{number}. {short(trial.name)}: {describe(hunt, trial)}"
        if trial.valid and trial.value is not None:
            dots = fixed if trial.name.endswith(FIXED) else plain
            dots.append(Dot(position, trial.value, tip))
        elif not trial.cancelled:
            untestable.append(Dot(position, 0, tip))
    positions = hunt.positions()
    culprits = [
        Dot(
            positions[one.merge or one.candidates[-1]],
            one.after,
            tip=one.subjects[-1],
            label=one.candidates[-1][:7],
        )
        for one in answer.regressions
    ]
    curves = [
        Curve("measured", plain, "blue", line=False, radius=4),
        # Smaller, so that it does not hide the same commit without the fix.
        Curve("with the fix", fixed, "purple", line=False, radius=2.5),
        Curve("untestable", untestable, "grey", line=False, radius=4),
        Curve("culprit", culprits, "red", line=False, radius=5),
    ]
    return Chart(
        f"{text.capital(text.metric(hunt.criterion.metric).label)} of each probe",
        curves,
        x_label="commits, oldest first",
        y_label=wording.unit(hunt.criterion, simulated),
        x_names=_commit_ticks(hunt, probes),
    )


def _commit_ticks(hunt: Hunt, probes: list[_PlacedProbe]) -> dict[float, str]:
    """Five commits, spread evenly from the oldest probe to the newest."""
    if not probes:
        return {}
    first = probes[0].position
    span = probes[-1].position - first
    positions = [first + round(span * quarter / 4) for quarter in range(5)]
    return {position: hunt.line[position].sha[:7] for position in positions}

"""What a hunt has shown so far: its culprits, and what else its reader should know."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from orchestrator.errors import Exit
from orchestrator.reports import text
from orchestrator.sources import Repository
from orchestrator.sources.patches import Fit
from orchestrator.studies.bisection.design import FIXED, Hunt, Pass, short
from orchestrator.studies.bisection.search import Step
from orchestrator.studies.noise import Interval
from orchestrator.studies.trials import TrialLog

Status = Literal["running", "found", "no_regression", "inconclusive", "censored", "cancelled"]


@dataclass(frozen=True)
class Regression:
    candidates: tuple[str, ...]  # oldest first; several where all but the last are untestable
    subjects: tuple[str, ...]
    parent: str
    before: float  # the parent's figure
    after: float
    change_pct: Interval  # between the levels on either side
    confidence: float


@dataclass(frozen=True)
class Stretch:
    """Commits on which one patch fares alike, as far as probes and halving between them can tell."""

    patch: str
    fit: Fit
    first: str
    last: str


@dataclass(frozen=True)
class Answer:
    status: Status
    regressions: tuple[Regression, ...] = ()
    notices: tuple[str, ...] = ()
    doubt: str = ""  # why there is no answer
    exit_code: Exit = Exit.PASSED
    in_question: int = 0
    stretches: tuple[Stretch, ...] = ()


def sum_up(hunt: Hunt, log: TrialLog, passes: Sequence[Pass], stopped: Answer | None = None) -> Answer:
    """`stopped` says why the hunt ends although its search would go on."""
    found = {
        hunt.line[one.start + step.culprit].sha: (one, step)
        for one in reversed(passes)
        for step in one.advice.steps
    }
    regressions = tuple(
        _regression(hunt, log, *found[commit.sha]) for commit in hunt.line if commit.sha in found
    )
    ending = stopped or _ending(log, passes)
    stretches = () if ending.status == "running" else tuple(_stretches(hunt, log))
    notices = (
        *hunt.notices,
        *_about_ends(passes[0]),
        *_about_loss(hunt, passes[0]),
        *_about_patches(hunt, passes[0], stretches),
        *(_about_fixes(hunt, passes[1]) if len(passes) > 1 else ()),
    )
    return Answer(
        ending.status,
        regressions,
        notices,
        ending.doubt,
        ending.exit_code,
        passes[-1].advice.in_question,
        stretches,
    )


def _ending(log: TrialLog, passes: Sequence[Pass]) -> Answer:
    first, last = passes[0], passes[-1]
    if last.advice.end is None:
        return Answer("running")
    if first.advice.end == "found":
        return Answer("found")
    if first.advice.end == "untestable":
        failed = [trial for trial in log.trials if trial.reasons and not trial.cancelled]
        doubt = f"An end and its neighbours are untestable, the last for {failed[-1].failure}."
        return Answer("censored", doubt=doubt, exit_code=Exit.worst(trial.exit_code for trial in failed))
    if _untested_ends(first):
        doubt = "The commits that could be measured show no loss, but an end is untestable."
        return Answer("inconclusive", doubt=doubt, exit_code=Exit.CENSORED)
    return Answer("no_regression")


def _regression(hunt: Hunt, log: TrialLog, one: Pass, step: Step) -> Regression:
    def figure(position: int) -> float:
        strays = [reading for place, reading in one.advice.strays if place == position]
        runs = [trial for trial in log.trials if trial.name == one.names[position] and trial.valid]
        return fmean(run.value for run in runs if run.value and hunt.reading(run.value) not in strays)

    parent, *candidates = hunt.line[one.start + step.parent : one.start + step.culprit + 1]
    return Regression(
        candidates=tuple(commit.sha for commit in candidates),
        subjects=tuple(commit.subject for commit in candidates),
        parent=parent.sha,
        before=figure(step.parent),
        after=figure(step.culprit),
        change_pct=in_units(hunt, step.change),
        confidence=round(step.confidence, 4),
    )


def in_units(hunt: Hunt, percent: Interval) -> Interval:
    """A search counts a loss as a fall, but a latency loses by rising."""
    if hunt.criterion.higher_is_better:
        return percent
    return Interval(*(100 / (1 + part / 100) - 100 for part in (percent.value, percent.high, percent.low)))


def _untested_ends(one: Pass) -> list[str]:
    ends = {"good": 0, "bad": one.search.size - 1} if one.search.starts_good else {"bad": one.search.size - 1}
    measured = {place for place, _ in one.search.readings}
    return [name for name, place in ends.items() if place in one.search.untestable - measured]


def _about_ends(one: Pass) -> Iterator[str]:
    for name in _untested_ends(one) if one.advice.whole else ():
        yield f"The {name} end is untestable, so a neighbour stands in for it."
    for place, _ in one.advice.strays:
        yield f"One run of {short(one.names[place])} disagrees with those around it, and was set aside."


def _about_loss(hunt: Hunt, one: Pass) -> Iterator[str]:
    steps, whole = one.advice.steps, one.advice.whole
    if not steps or whole is None:
        return
    total = text.percent(in_units(hunt, whole).value)
    if len(steps) > 1 or one.advice.end is None:
        yield f"One commit does not explain the whole loss of {total}: there is a second regression."
    elif steps[0].change.low <= whole.value <= steps[0].change.high:
        yield f"{short(one.names[steps[0].culprit])} explains the whole loss between the ends, {total}."
    else:
        yield f"The ends differ by {total}. The rest comes from gains, or from losses too small to hunt."


def _about_patches(hunt: Hunt, one: Pass, stretches: Sequence[Stretch]) -> Iterator[str]:
    for stretch in stretches:
        where = (
            f"{stretch.first[:10]} to {stretch.last[:10]}"
            if stretch.first != stretch.last
            else stretch.first[:10]
        )
        fate = {
            "applied": f"is carried on {where}",
            "contained": f"is already contained in {where}",
            "conflict": f"does not apply to {where}; probes there ran without it",
        }
        yield f"{stretch.patch} {fate[stretch.fit]}."
    culprits = {hunt.line[step.culprit].sha for step in one.advice.steps}
    dropped = [s for s in stretches if s.fit == "conflict" and s.first in culprits]
    for stretch in dropped:
        yield f"The loss begins where {stretch.patch} stops applying. Port it, and hunt again."
    last = {stretch.patch: stretch.fit for stretch in stretches}
    names = ", ".join(
        patch.name for patch in hunt.request.patches if last.get(patch.name, "conflict") != "conflict"
    )
    if names and one.advice.end == "no_loss":
        yield f"With {names} the tip has no loss: if it was slow without, that restores it."
    elif names and one.advice.steps and not dropped:
        yield f"{names} does not restore the tip: beside any that it fixes, there is a second regression."


def _about_fixes(hunt: Hunt, one: Pass) -> Iterator[str]:
    steps, culprit = one.advice.steps, min(one.search.suspects)
    measured = {place for place, _ in one.search.readings}
    if one.advice.end == "no_loss":
        yield "The fix restores the tip: there is no second regression."
    elif one.advice.end == "untestable":
        yield "With the fix the tip is untestable, so a second regression is not ruled out."
    elif any(step.culprit == culprit for step in steps):
        yield f"The fix does not restore {short(one.names[culprit].removesuffix(FIXED))} itself."
    elif steps and culprit in measured:
        yield "The fix works at the culprit but not at the tip: there is a second regression."
    elif steps:
        yield "The fix does not restore the tip: there is a second regression."


def _stretches(hunt: Hunt, log: TrialLog) -> Iterator[Stretch]:
    """How each patch fares at the probes, and, by halving, where that changes between them."""
    patches = hunt.request.patches + hunt.request.fixes
    if not patches:
        return
    repository, probed = Repository(Path(hunt.repo)), {trial.name.removesuffix(FIXED) for trial in log.trials}
    fits: dict[int, list[Fit]] = {}
    pending = [position for position, commit in enumerate(hunt.line) if commit.sha in probed]
    while pending:
        for position in pending:
            fits[position] = [one.fit for one in repository.carry(hunt.line[position].sha, patches)[1]]
        gaps = itertools.pairwise(sorted(fits))
        pending = [(a + b) // 2 for a, b in gaps if b - a > 1 and fits[a] != fits[b]]
    for index, patch in enumerate(patches):
        fates = [(fits[position][index], hunt.line[position].sha) for position in sorted(fits)]
        for fit, alike in itertools.groupby(fates, key=lambda fate: fate[0]):
            commits = [sha for _, sha in alike]
            yield Stretch(patch.name, fit, commits[0], commits[-1])

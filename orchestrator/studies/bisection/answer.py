"""What a hunt has shown so far: its culprits, and what else its reader should know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from orchestrator.errors import Exit
from orchestrator.reports import text
from orchestrator.statistics.noise import Interval
from orchestrator.studies import wording
from orchestrator.studies.bisection.design import Hunt, commit_of, short
from orchestrator.studies.bisection.passes import SearchPass
from orchestrator.studies.bisection.patch_ranges import PatchRange, patch_ranges
from orchestrator.studies.bisection.search import Loss
from orchestrator.studies.trials import TrialLog


@dataclass(frozen=True)
class Regression:
    """A loss, with the commit behind it."""

    candidates: tuple[str, ...]  # oldest first; several where all but the last are untestable
    subjects: tuple[str, ...]
    parent: str
    before: float  # the parent's figure
    after: float
    change_pct: Interval  # between the levels on either side
    confidence: float


@dataclass(frozen=True)
class HuntAnswer:
    """Where a hunt stands."""

    status: Literal["running", "found", "no_regression", "inconclusive", "censored", "cancelled"]
    regressions: tuple[Regression, ...] = ()
    notices: tuple[str, ...] = ()
    doubt: str = ""  # why there is no answer
    exit_code: Exit = Exit.PASSED
    in_question: int = 0  # commits
    patches: tuple[PatchRange, ...] = ()


def evaluate(
    hunt: Hunt, log: TrialLog, passes: Sequence[SearchPass], stopped: HuntAnswer | None = None
) -> HuntAnswer:
    """The answer that the trials so far give. `stopped` says why the hunt ends before its search does."""
    answer = stopped or _status(log, passes)
    patches = () if answer.status == "running" else patch_ranges(hunt, log)
    notices = [
        *hunt.notices,
        *_notices_on_runs(passes[0]),
        *_notices_on_the_whole_loss(hunt, passes[0]),
        *_notices_on_patches(hunt, passes[0], patches),
    ]
    if len(passes) > 1:
        notices += _notices_on_fixes(passes[1])
    return replace(
        answer,
        regressions=_regressions(hunt, log, passes),
        notices=tuple(notices),
        in_question=passes[-1].state.in_question,
        patches=patches,
    )


def _status(log: TrialLog, passes: Sequence[SearchPass]) -> HuntAnswer:
    first = passes[0]
    if passes[-1].state.end is None:
        return HuntAnswer("running")
    if first.state.end == "found":
        return HuntAnswer("found")
    if first.state.end == "untestable":
        failed = [trial for trial in log.trials if trial.reasons and not trial.cancelled]
        doubt = f"An end and its neighbours are untestable, the last for {wording.failure(failed[-1])}."
        return HuntAnswer("censored", doubt=doubt, exit_code=Exit.worst(trial.exit_code for trial in failed))
    if first.untested_ends():
        doubt = "The commits that could be measured show no loss, but an end is untestable."
        return HuntAnswer("inconclusive", doubt=doubt, exit_code=Exit.CENSORED)
    return HuntAnswer("no_regression")


def _regressions(hunt: Hunt, log: TrialLog, passes: Sequence[SearchPass]) -> tuple[Regression, ...]:
    """The proven losses, oldest first. Of a culprit that both passes name, the first pass's figures."""
    by_position: dict[int, Regression] = {}
    for one in passes:
        for loss in one.state.losses:
            by_position.setdefault(one.start + loss.culprit, _regression(hunt, log, one, loss))
    return tuple(by_position[position] for position in sorted(by_position))


def _regression(hunt: Hunt, log: TrialLog, one: SearchPass, loss: Loss) -> Regression:
    def mean_figure(position: int) -> float:
        strays = [stray.value for stray in one.state.strays if stray.position == position]
        runs = [trial for trial in log.trials if trial.name == one.names[position] and trial.valid]
        return fmean(run.value for run in runs if run.value and hunt.reading(run.value) not in strays)

    parent, *candidates = hunt.line[one.start + loss.parent : one.start + loss.culprit + 1]
    return Regression(
        candidates=tuple(commit.sha for commit in candidates),
        subjects=tuple(commit.subject for commit in candidates),
        parent=parent.sha,
        before=mean_figure(loss.parent),
        after=mean_figure(loss.culprit),
        change_pct=_change_of_metric(hunt, loss.change),
        confidence=round(loss.confidence, 4),
    )


def _change_of_metric(hunt: Hunt, percent: Interval) -> Interval:
    """A search's change as the metric's own: the search counts a loss as a fall, but a latency rises."""
    if hunt.criterion.higher_is_better:
        return percent

    def inverse(change: float) -> float:
        return 100 / (1 + change / 100) - 100

    return Interval(inverse(percent.value), low=inverse(percent.high), high=inverse(percent.low))


def _notices_on_runs(one: SearchPass) -> Iterator[str]:
    if one.state.whole:
        for end in one.untested_ends():
            yield f"The {end} end is untestable, so a neighbour stands in for it."
    for stray in one.state.strays:
        name = short(one.names[stray.position])
        yield f"One run of {name} disagrees with those around it, and was set aside."


def _notices_on_the_whole_loss(hunt: Hunt, one: SearchPass) -> Iterator[str]:
    losses = one.state.losses
    whole = one.state.whole
    if not losses or whole is None:
        return
    total = text.percent(_change_of_metric(hunt, whole).value)
    if len(losses) > 1 or one.state.end is None:
        yield f"One commit does not explain the whole loss of {total}: there is a second regression."
    elif losses[0].change.low <= whole.value <= losses[0].change.high:
        yield f"{short(one.names[losses[0].culprit])} explains the whole loss between the ends, {total}."
    else:
        yield f"The ends differ by {total}. The rest comes from gains, or from losses too small to hunt."


def _notices_on_patches(hunt: Hunt, one: SearchPass, ranges: Sequence[PatchRange]) -> Iterator[str]:
    for part in ranges:
        yield _describe_range(part)

    culprits = {hunt.line[loss.culprit].sha for loss in one.state.losses}
    dropped = [part for part in ranges if part.fit == "conflict" and part.first in culprits]
    for part in dropped:
        yield f"The loss begins where {part.patch} stops applying. Port it, and hunt again."

    fit_at_tip = {part.patch: part.fit for part in ranges}
    at_tip = [p.name for p in hunt.request.patches if fit_at_tip.get(p.name) in ("applied", "contained")]
    names = ", ".join(at_tip)
    if at_tip and one.state.end == "no_loss":
        yield f"With {names} the tip has no loss: if it was slow without, that restores it."
    elif at_tip and one.state.losses and not dropped:
        yield f"{names} does not restore the tip: beside any that it fixes, there is a second regression."


def _describe_range(part: PatchRange) -> str:
    where = short(part.first)
    if part.last != part.first:
        where += f" to {short(part.last)}"
    if part.fit == "applied":
        return f"{part.patch} is carried on {where}."
    if part.fit == "contained":
        return f"{part.patch} is already contained in {where}."
    return f"{part.patch} does not apply to {where}; probes there ran without it."


def _notices_on_fixes(second: SearchPass) -> Iterator[str]:
    losses = second.state.losses
    first_culprit = min(second.search.suspects)
    if second.state.end == "no_loss":
        yield "The fix restores the tip: there is no second regression."
    elif second.state.end == "untestable":
        yield "With the fix the tip is untestable, so a second regression is not ruled out."
    elif any(loss.culprit == first_culprit for loss in losses):
        yield f"The fix does not restore {short(commit_of(second.names[first_culprit]))} itself."
    elif losses and first_culprit in second.search.measured:
        yield "The fix works at the culprit but not at the tip: there is a second regression."
    elif losses:
        yield "The fix does not restore the tip: there is a second regression."

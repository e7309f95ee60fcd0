"""A pull request's figure against its merge base, by the cheapest evidence that can tell.

That is a fixed reference or the history's level, else the base's own runs, else pairs. This is a part of
`decide.decide`, which is its only caller.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from orchestrator.model.result import BaseRecords, BranchLevel, GateResult, PairFigures, Point, SideJobKind
from orchestrator.statistics.baseline import Scale
from orchestrator.verdicts.gates import fixed
from orchestrator.verdicts.gates.difference import SURE, Difference, believed_noise

MOST_PAIRS = 3  # in one run of a stage
_RECENT_S = 2 * 86400  # an older figure of the base blames nobody, since the cluster may have changed


@dataclass(frozen=True)
class MergeBase:
    """All that is known of a pull request's merge base, for one metric of one load."""

    records: BaseRecords
    head_ended: float = 0.0
    measured: Point | None = None  # by the base job that this run waited for
    pairs: Sequence[PairFigures] = ()  # of this run
    no_base: str | None = None  # why it cannot be measured at all, so that the records must decide
    no_pair: str | None = None  # why this run gets no further pair
    interrupted: str | None = None  # why this run gets no further job, though another run may
    loss_stands: bool = False  # on the word of the caller


def compare(base: MergeBase, value: float, scale: Scale, reference: float | None) -> GateResult:
    """Compare a pull request's figure with its merge base. The result names the job that it still needs."""
    result = _HeadComparison(base, scale, reference).result(value)
    obstacle = base.no_base or base.interrupted
    if result.needs == "pair":
        obstacle = obstacle or base.no_pair
    if result.needs and obstacle:
        result = replace(result, needs=None, note=f"{result.note} No further job can tell: {obstacle}.")
    if result.decision == "inconclusive" and result.reference is None and base.records.unreachable:
        result = replace(result, decision="unavailable")
    return replace(result, records=replace(base.records, points=()))  # the result has them as its history


@dataclass(frozen=True)
class _HeadComparison:
    base: MergeBase
    scale: Scale
    reference: float | None  # the gate's fixed one

    def result(self, value: float) -> GateResult:
        """Decide by this run's figure alone, unless the tree has been in doubt. Then only pairs clear it."""
        own = self._unpaired(value)
        worst = self._unpaired(max([value, *self.base.records.earlier_heads], key=self.scale.cost))
        in_doubt = self.base.loss_stands or not _passes(worst)
        is_repeated = self.base.loss_stands or bool(self.base.records.earlier_heads)
        if paired := self._paired():
            if not in_doubt and paired.decision != "regressed":
                return own
            return self._pooled(paired, own, worst)
        if not in_doubt or not is_repeated:
            return own
        if worst.needs == "base" and not self.base.loss_stands:
            return _open(own, "base", worst.note or "")
        if own.decision == "regressed":
            return replace(own, needs="pair")  # or repeating could never clear a false alarm
        if worst.decision == "regressed":
            note = "An earlier run of this tree showed this loss, which stands until a pair clears it."
            return replace(worst, needs="pair", note=f"{note} {worst.note}")
        note = "An earlier run of this tree did not pass, so only a pair can."
        return replace(own, decision="inconclusive", needs="pair", note=note if _passes(own) else own.note)

    def _pooled(self, paired: GateResult, own: GateResult, worst: GateResult) -> GateResult:
        """The result where there are pairs. Earlier ones do not answer for a new figure that disagrees."""
        if paired.decision == "inconclusive" and worst.decision == "regressed":
            note = f"{paired.note} So the loss that this tree has shown still stands."
            return replace(paired, decision="regressed", note=note)
        if self.base.pairs:
            return paired
        if paired.decision == "regressed" and own.decision != "regressed":
            return replace(paired, needs="pair")
        if _passes(paired) and not _passes(own):
            return replace(own, needs="pair")
        return paired

    # The three kinds of evidence

    def _unpaired(self, value: float) -> GateResult:
        if self._meets_reference(value):
            return self._against_reference(value)
        runs = self._base_runs
        by_runs = self._against_runs(value, runs) if runs else None
        levels = self._steady_levels
        if levels and not (by_runs and by_runs.decision == "regressed"):
            by_level = self._against_level(value, levels[0])
            if _passes(by_level):
                return by_level
        if by_runs:
            return by_runs
        if levels and self.base.no_base:
            by_level = self._against_level(value, levels[-1])
            if by_level.decision == "regressed":
                return by_level
        return self._without_base(value)

    def _against_level(self, value: float, level: BranchLevel) -> GateResult:
        error = self._sigma * math.sqrt(1 + 1 / level.runs)
        difference = self._difference(self.scale.cost(level.value), self.scale.cost(value), error)
        runs = "1 run" if level.runs == 1 else f"{level.runs} runs"
        place = f" at {self._the_base}" if self.base.records.commit else ""
        return self._result(difference, "history", f"the level of {self.base.records.branch}{place} ({runs})")

    def _against_runs(self, value: float, runs: Sequence[Point]) -> GateResult:
        costs = [self.scale.cost(run.value) for run in runs]
        error = self._sigma * math.sqrt(1 + 1 / len(costs))
        difference = self._difference(fmean(costs), self.scale.cost(value), error)
        result = self._result(difference, "base", self._the_base)
        if max(costs) - min(costs) > SURE * self._sigma * math.sqrt(2):
            return _open(result, "pair", f"The runs of {self._the_base} disagree with each other.")
        if len(runs) == 1 and self._may_be_stray(difference):
            job: SideJobKind = "pair" if self._base_job_ran else "base"
            return _open(result, job, f"The only run of {self._the_base} may have been a stray one.")
        is_old = self.base.head_ended - runs[-1].time > _RECENT_S
        if result.decision == "regressed" and is_old and not difference.final:
            return _open(result, "pair", f"Worse than {self._the_base}, but that was measured days ago.")
        return result

    def _may_be_stray(self, difference: Difference) -> bool:
        """Whether the decision hangs on one run of the base that nothing else bears out."""
        records = self.base.records
        if records.earlier_level is None:
            is_alone = records.level is None or records.level.runs == 1
            return is_alone and difference.passes and not difference.within_noise and not difference.final
        if difference.passes:
            # Two figures agree. But a run that is known to be odd must not be the one to excuse a loss.
            return not (self._base_job_ran and difference.within_noise)
        before = replace(difference, base=self.scale.cost(records.earlier_level.value))
        return before.decision != "regressed"

    def _paired(self) -> GateResult | None:
        """The result of all pairs of this tree, from every run: taking the best would be fishing."""
        metric = self.scale.metric
        figures = [
            (self.scale.cost(pair.base[metric]), self.scale.cost(pair.head[metric]))
            for pair in (*self.base.records.earlier_pairs, *self.base.pairs)
            if pair.base.get(metric, 0) > 0 and pair.head.get(metric, 0) > 0
        ]
        if not figures:
            return None
        base = fmean(base for base, _ in figures)
        head = fmean(head for _, head in figures)
        squares = sum((one_head - one_base - (head - base)) ** 2 / 2 for one_base, one_head in figures)
        scatter, _ = believed_noise(self.base.records).pooled(squares, len(figures) - 1)
        error = max(self._sigma, scatter) * math.sqrt(2 / len(figures))
        difference = self._difference(base, head, error)
        pairs = "1 pair" if len(figures) == 1 else f"{len(figures)} pairs"
        result = self._result(difference, "base", f"{self._the_base} in {pairs}")
        if not difference.passes and self._meets_reference(self.scale.value(head)):
            note = f"It met the reference in {pairs}."
            result = replace(result, decision="passed", needs=None, note=note)
        return replace(result, pairs=len(figures), limit=None)

    def _without_base(self, value: float) -> GateResult:
        """The result while nothing can stand for the base. It shows what there is to compare with."""
        records = self.base.records
        if records.unreachable:
            why = f"The history is out of reach: {records.unreachable}."
        elif records.level is None:
            why = (
                f"The history has no run of {records.branch} to compare with. {records.nearest or ''}".strip()
            )
        elif self._steady_levels:
            why = f"It falls short of the level of {records.branch}, but so may its merge base."
        else:
            why = f"The history of {records.branch} is too young or too noisy to tell."
        # Without the history, a base could not be recorded, and a loss on this tree would not be known.
        job: SideJobKind = "pair" if records.unreachable and not self.base.no_pair else "base"
        if self.reference is not None:
            missed = f"It misses the reference, but {self._the_base} may miss it too."
            return _open(self._against_reference(value), job, f"{missed} {why}")
        if records.level:
            return _open(self._against_level(value, (*self._steady_levels, records.level)[0]), job, why)
        return GateResult(self.scale.metric, "inconclusive", None, None, "history", note=why, needs=job)

    # What they share

    @property
    def _sigma(self) -> float:
        return believed_noise(self.base.records).sigma

    @property
    def _the_base(self) -> str:
        commit = self.base.records.commit
        return f"the merge base {commit[:12]}" if commit else "the merge base"

    @property
    def _base_job_ran(self) -> bool:
        return self.base.measured is not None or self.base.records.base_job_ran

    @property
    def _base_runs(self) -> list[Point]:
        """The runs of the base itself. That of the base job is among the records, once it is recorded."""
        runs = {run.time: run for run in (*self.base.records.base_runs, self.base.measured) if run}
        return [runs[time] for time in sorted(runs)]

    @property
    def _steady_levels(self) -> list[BranchLevel]:
        """The levels at which the base may stand, best first: one run may be a step, or a stray one."""
        records = self.base.records
        levels = [level for level in (records.level, records.earlier_level) if level]
        if not any(level.steady for level in levels):
            return []
        return sorted(levels, key=lambda level: self.scale.cost(level.value))

    def _meets_reference(self, value: float) -> bool:
        if self.reference is None:
            return False
        return not self.scale.is_worse(value, than=self.scale.limit(self.reference))

    def _against_reference(self, value: float) -> GateResult:
        assert self.reference is not None
        return fixed.compare(value, self.scale, self.reference)

    def _difference(self, base: float, head: float, error: float) -> Difference:
        """Where the base meets a fixed reference, the head may lose only what is left above its limit."""
        tolerance = self.scale.least
        if self.reference is not None and self._meets_reference(self.scale.value(base)):
            tolerance = min(tolerance, self.scale.cost(self.scale.limit(self.reference)) - base)
        final = bool(self.base.no_base or self.base.no_pair)
        return Difference(self.scale, base, head, error, tolerance, final)

    def _result(self, difference: Difference, basis: Literal["history", "base"], other: str) -> GateResult:
        """A decision, with its figures. `other` says in words what the head was compared with."""
        scale = self.scale
        base_value = float(f"{scale.value(difference.base):.12g}")  # without the logarithm's rounding
        detectable = scale.percent(difference.least_regression)
        notes = {
            "passed": f"In line with {other}.",
            "improved": f"Better than {other}.",
            "regressed": f"Worse than {other}, by more than the tolerance and the noise.",
            "inconclusive": f"Too close to call against {other}, at {self._sigma:.1%} noise.",
        }
        inherited = self._inherited_loss(base_value)
        return GateResult(
            scale.metric,
            difference.decision,
            base_value,
            round((scale.value(difference.loss) - 1) * 100, 2),
            basis,
            limit=None if difference.passes else scale.value(difference.base + difference.tolerance),
            note=" ".join(filter(None, [notes[difference.decision], inherited])),
            detectable_pct=round(detectable, 2),
            inherited=inherited is not None,
            needs="pair" if difference.decision == "inconclusive" else None,
        )

    def _inherited_loss(self, base_value: float) -> str | None:
        """A sentence on the loss that the base itself has, where it has one."""
        records = self.base.records
        if self.reference is not None:
            former, source = self.reference, "the reference"
        elif records.before_loss is not None:
            former, source = records.before_loss, "its earlier level"
        else:
            return None
        if not self.scale.is_worse(base_value, than=self.scale.limit(former)):
            return None
        change = f"{base_value / former - 1:+.1%} against {source} of {former:.6g}"
        return f"{records.branch} itself was {change} there: that loss is not this pull request's."


def _passes(result: GateResult) -> bool:
    return result.decision in ("passed", "improved")


def _open(result: GateResult, job: SideJobKind, note: str) -> GateResult:
    """The figures of a result, with its decision left to another job."""
    return replace(result, decision="inconclusive", needs=job, note=note, inherited=False)

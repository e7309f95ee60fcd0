"""A value against a branch's baseline, and a marginal loss against its confirming run.

These are parts of `decide.decide`, which is their only caller.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import median

from orchestrator.model.result import Decision, GateResult
from orchestrator.statistics.baseline import (
    CLEAR_LOSS,
    ENOUGH_RUNS,
    FEWEST_RUNS,
    Band,
    Baseline,
    Excursion,
    Scale,
    band,
)

_WIDEST_PASS = 0.105  # as a cost: a band that would let a 10% loss through makes no pass


def compare(baseline: Baseline, value: float, scale: Scale, branch: str, *, own_run: bool) -> GateResult:
    """Compare a value with the baseline of `branch`.

    `own_run` means that the run is of that branch itself, and so answers for the branch's losses.
    """
    if not baseline.costs:
        note = (
            f"No valid run of {branch} has this configuration on this cluster. "
            f"Build a baseline with {ENOUGH_RUNS} runs of `stagectl run --branch {branch}`."
        )
        return GateResult(scale.metric, "no_baseline", None, None, "history", note=note)
    comparison = _BandComparison(baseline, band(baseline.costs, scale), scale, branch, value)
    is_impossible_latency = value <= 0 and scale.sign > 0  # a throughput may be 0
    if is_impossible_latency or not math.isfinite(value):
        return comparison.result("inconclusive", f"A value of {value} cannot be compared.")
    if baseline.regression is None:
        return comparison.against_usual_level()
    if own_run:
        return comparison.on_regressed_branch(baseline.regression)
    return comparison.against_regressed_branch(baseline.regression)


def confirm(first: GateResult, second: GateResult) -> GateResult:
    """The final result after one confirming run: a marginal loss counts only if it shows again."""
    if first.change_pct is None or second.change_pct is None:
        note = f"{first.note or ''} The confirming run could not be compared.".strip()
        return replace(first, marginal=False, note=note)
    changes = f"{first.change_pct:+.1f}%, then {second.change_pct:+.1f}%"
    if not first.marginal:  # the run was repeated for another gate's sake
        if not second.marginal:
            return second
        note = f"Only the second of two runs showed a loss, and narrowly: {changes}."
        return replace(second, decision="inconclusive", marginal=False, note=note)
    if second.decision == "regressed" or second.marginal:
        note = f"A second run confirmed it: {changes}."
        return replace(second, decision="regressed", marginal=False, note=note)
    note = f"A second run did not confirm the loss: {changes}. {second.note or ''}".strip()
    return replace(second, note=note)


@dataclass(frozen=True)
class _BandComparison:
    """One value against the band in which a branch's next run is expected."""

    baseline: Baseline
    band: Band
    scale: Scale
    branch: str
    value: float

    @property
    def cost(self) -> float:
        return self.scale.cost(self.value)

    @property
    def loss(self) -> float:
        return self.cost - self.band.centre

    @property
    def detectable(self) -> str:
        """The smallest loss that the band can show, as text."""
        return f"{self.scale.percent(self.band.width):.1f}%"

    def result(self, decision: Decision, note: str, *, marginal: bool = False) -> GateResult:
        """A decision, with the band's figures."""
        reference = float(f"{self.scale.value(self.band.centre):.12g}")  # without the logarithm's rounding
        change_pct = round((self.value / reference - 1) * 100, 2) if math.isfinite(self.value) else None
        return GateResult(
            self.scale.metric,
            decision,
            reference,
            change_pct,
            "history",
            limit=self.scale.value(self.band.centre + self.band.width),
            note=note,
            detectable_pct=round(self.scale.percent(self.band.width), 2),
            marginal=marginal,
        )

    def against_usual_level(self) -> GateResult:
        """The result where the branch has no open regression, or the run does not share it."""
        if self.band.runs < FEWEST_RUNS:
            return replace(self._too_little_history(), limit=None)
        width = self.band.width
        runs = f"{self.band.runs} runs of {self.branch} (noise {self.band.noise:.1%})"
        if self.loss > width and self._matches_recent_dip():
            note = f"Beyond the limit, but {self.branch} had a similar dip recently, and recovered."
            return self.result("inconclusive", note, marginal=True)
        if self.loss > width:
            return self._regressed(f"Worse than {runs} by more than the limit of {self.detectable}.")
        if self.loss < -width:
            return self.result("improved", f"Better than {runs} by more than their noise and the tolerance.")
        if self.band.runs < ENOUGH_RUNS:
            return self._too_little_history()
        if self.loss > self.scale.least or width > max(_WIDEST_PASS, CLEAR_LOSS * self.scale.least):
            note = f"Too noisy to tell: the smallest loss that {runs} can show is {self.detectable}."
            return self.result("inconclusive", note)
        return self.result("passed", f"In line with {runs}; a loss above {self.detectable} would show.")

    def on_regressed_branch(self, regression: Excursion) -> GateResult:
        """The result for a run of the branch itself, which stays red until it recovers."""
        if not regression.continues_with(self.cost, self.band):
            result = self.against_usual_level()
            return replace(result, note=f"{self.branch} has recovered. {result.note}")
        width = self.band.width
        note = f"{self._describe(regression)} Only a recovery or `stagectl history accept` closes it."
        if self.cost - regression.level > width:
            return self.result("regressed", f"{note} This run is worse again.")
        depth = max(median(regression.costs), regression.level - width / 2) - self.band.centre
        is_clear = depth > CLEAR_LOSS * width or self.band.runs < ENOUGH_RUNS  # a young band is wide enough
        if self.loss > width and (regression.runs == 1 or is_clear):
            return self.result("regressed", note)
        # A level this near the limit would turn the branch red and green by turns.
        return self.result("inconclusive", note)

    def against_regressed_branch(self, regression: Excursion) -> GateResult:
        """The result for another run, such as a pull request's, which answers only for a further loss."""
        described = self._describe(regression)
        present_level = max(regression.level, regression.costs[-1])
        present = replace(self, band=self.band._replace(centre=present_level))
        if present.loss > self.band.width:
            note = f"{described} This run is worse than that by more than {self.detectable}."
            return present._regressed(note)
        if not regression.continues_with(self.cost, self.band):
            result = self.against_usual_level()
            return replace(result, note=f"{described} This run does not have that loss. {result.note}")
        note = f"{described} The loss is already there, so this run is not to blame."
        limit = self.scale.value(present_level + self.band.width)
        return replace(self.result("inconclusive", note), limit=limit)

    def _too_little_history(self) -> GateResult:
        runs = self.band.runs
        note = (
            f"Too little history: {runs} of the {ENOUGH_RUNS} runs of {self.branch} that a pass needs. "
            f"The smallest loss that {max(runs, FEWEST_RUNS)} such runs can show is {self.detectable}."
        )
        return self.result("inconclusive", note)

    def _regressed(self, note: str) -> GateResult:
        return self.result("regressed", note, marginal=self.loss <= CLEAR_LOSS * self.band.width)

    def _matches_recent_dip(self) -> bool:
        """Whether the baseline holds a run beyond the limit with about this value."""
        dips = [cost for cost in self.baseline.costs if cost - self.band.centre > self.band.width]
        return any(abs(self.cost - dip) < self.band.width / 2 for dip in dips)

    def _describe(self, regression: Excursion) -> str:
        level = self.scale.value(regression.level)
        usual = self.scale.value(self.band.centre)
        since = f" since {regression.first.commit[:12]}" if regression.first.commit else ""
        runs = "its latest run" if regression.runs == 1 else f"its last {regression.runs} runs"
        return (
            f"{self.branch} has an open regression{since}: {level:.5g} in {runs}, against {usual:.5g} before."
        )

"""What a baseline says of a new value."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import median

from orchestrator.model.result import Decision, GateResult
from orchestrator.statistics.baseline import CLEAR, ENOUGH, FEWEST, Band, Baseline, Excursion, Scale, goes_on
from orchestrator.statistics.baseline import band as band_of

BLIND = 0.105  # a limit that would let a 10% loss through makes no pass


def compare(baseline: Baseline, value: float, scale: Scale, branch: str, *, own_run: bool) -> GateResult:
    """`own_run` means that the run is of `branch` itself, and so answers for that branch's losses."""
    if not baseline.costs:
        note = (
            f"No valid run of {branch} has this configuration on this cluster. "
            f"Build a baseline with {ENOUGH} runs of `stagectl run --branch {branch}`."
        )
        return GateResult(scale.metric, "no_baseline", None, None, "history", note=note)
    comparison = _Comparison(baseline, band_of(baseline.costs, scale), scale, branch, value)
    if not math.isfinite(value) or (value <= 0 and scale.sign > 0):
        return comparison.says("inconclusive", f"A value of {value} cannot be compared.")
    if away := baseline.regression:
        return comparison.on_regressed_branch(away) if own_run else comparison.against_regressed_branch(away)
    return comparison.against_norm()


def confirm(first: GateResult, second: GateResult) -> GateResult:
    """The final word after one confirming run: a marginal loss counts only if it shows again."""
    if first.change_pct is None or second.change_pct is None:
        note = f"{first.note or ''} The confirming run could not be compared.".strip()
        return replace(first, marginal=False, note=note)
    changes = f"{first.change_pct:+.1f}%, then {second.change_pct:+.1f}%"
    if not first.marginal:  # the run was repeated for another gate's sake
        note = f"Only the second of two runs showed a loss, and narrowly: {changes}."
        return (
            replace(second, decision="inconclusive", marginal=False, note=note) if second.marginal else second
        )
    if second.decision == "regressed" or second.marginal:
        return replace(
            second, decision="regressed", marginal=False, note=f"A second run confirmed it: {changes}."
        )
    return replace(
        second, note=f"A second run did not confirm the loss: {changes}. {second.note or ''}".strip()
    )


@dataclass(frozen=True)
class _Comparison:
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
        return f"{self.scale.percent(self.band.width):.1f}%"

    def says(self, decision: Decision, note: str, *, marginal: bool = False) -> GateResult:
        reference = float(f"{self.scale.value(self.band.centre):.12g}")
        return GateResult(
            self.scale.metric,
            decision,
            reference,
            round((self.value / reference - 1) * 100, 2) if math.isfinite(self.value) else None,
            "history",
            limit=self.scale.value(self.band.centre + self.band.width),
            note=note,
            detectable_pct=round(self.scale.percent(self.band.width), 2),
            marginal=marginal,
        )

    def too_short(self) -> GateResult:
        runs = self.band.runs
        note = (
            f"Too little history: {runs} of the {ENOUGH} runs of {self.branch} that a pass needs. "
            f"The smallest loss that {max(runs, FEWEST)} such runs can show is {self.detectable}."
        )
        said = self.says("inconclusive", note)
        return said if runs >= FEWEST else replace(said, limit=None)

    def against_norm(self) -> GateResult:
        band, least = self.band, self.scale.least
        if band.runs < FEWEST:
            return self.too_short()
        runs = f"{band.runs} runs of {self.branch} (noise {band.noise:.1%})"
        if self.loss > band.width and self._seen_before():
            note = f"Beyond the limit, but {self.branch} lately gave such a value too, and came back from it."
            return self.says("inconclusive", note, marginal=True)
        if self.loss > band.width:
            return self._regressed(f"Worse than {runs} by more than the limit of {self.detectable}.")
        if self.loss < -band.width:
            return self.says("improved", f"Better than {runs} by more than their noise and the tolerance.")
        if band.runs < ENOUGH:
            return self.too_short()
        if self.loss > least or band.width > max(BLIND, CLEAR * least):
            note = f"Too noisy to tell: the smallest loss that {runs} can show is {self.detectable}."
            return self.says("inconclusive", note)
        return self.says("passed", f"In line with {runs}; a loss above {self.detectable} would show.")

    def on_regressed_branch(self, away: Excursion) -> GateResult:
        if not goes_on(away, self.cost, self.band):
            said = self.against_norm()
            return replace(said, note=f"{self.branch} has recovered. {said.note}")
        note = f"{self._standing(away)} Only a recovery or `stagectl history accept` closes it."
        depth = max(median(away.costs), away.level - self.band.width / 2) - self.band.centre
        if self.cost - away.level > self.band.width:
            return self.says("regressed", f"{note} This run is worse again.")
        clear = depth > CLEAR * self.band.width or self.band.runs < ENOUGH  # a young limit is wide enough
        if self.loss > self.band.width and (away.runs == 1 or clear):
            return self.says("regressed", note)
        # A level this near the limit would turn the branch red and green by turns.
        return self.says("inconclusive", note)

    def against_regressed_branch(self, away: Excursion) -> GateResult:
        standing = self._standing(away)
        present = replace(self, band=self.band._replace(centre=max(away.level, away.costs[-1])))
        if present.loss > self.band.width:
            return present._regressed(
                f"{standing} This run is worse than that by more than {self.detectable}."
            )
        if not goes_on(away, self.cost, self.band):
            said = self.against_norm()
            return replace(said, note=f"{standing} This run does not have that loss. {said.note}")
        said = self.says(
            "inconclusive", f"{standing} The loss is already there, so this run is not to blame."
        )
        return replace(said, limit=self.scale.value(present.band.centre + self.band.width))

    def _regressed(self, note: str) -> GateResult:
        return self.says("regressed", note, marginal=self.loss <= CLEAR * self.band.width)

    def _seen_before(self) -> bool:
        strays = (cost for cost in self.baseline.costs if cost - self.band.centre > self.band.width)
        return any(abs(self.cost - stray) < self.band.width / 2 for stray in strays)

    def _standing(self, away: Excursion) -> str:
        level, norm = self.scale.value(away.level), self.scale.value(self.band.centre)
        since = f" since {away.first.commit[:12]}" if away.first.commit else ""
        runs = "its latest run" if away.runs == 1 else f"its last {away.runs} runs"
        return (
            f"{self.branch} has an open regression{since}: {level:.5g} in {runs}, against {norm:.5g} before."
        )

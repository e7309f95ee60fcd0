"""A pull request's figure against what stands for its merge base: a pass, a loss, or too close to call.

All sums are on costs, as in `statistics.scale`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, pvariance

from orchestrator.model.result import LARGE_LOSS, BaseRecords, Decision
from orchestrator.statistics import student_t
from orchestrator.statistics.levels import CONFIDENCE
from orchestrator.statistics.noise import QUIETEST, Noise
from orchestrator.statistics.scale import Scale

SURE = 3.3  # standard errors that noise does not explain
_NEAR = 0.75  # so near the tolerance, in standard errors, a figure is worth another job
_NO_SIGN = 1.5  # a loss of fewer standard errors is worth none, however small the tolerance
_USUAL_NOISE = Noise(sigma=0.02, dof=2)  # most real series are quieter
_HIGH_SIGMA = 0.04  # a series that nobody has measured may be so noisy


def noise_within_mode(records: BaseRecords) -> Noise:
    """The noise to reckon with. Few runs may look quiet by luck, so they count as noisier than they look."""
    if records.noise is None:
        return _USUAL_NOISE
    measured = max(records.noise, QUIETEST)
    dof = max(records.noise_dof, 1)
    at_worst = measured * student_t.quantile(NormalDist().cdf(SURE), dof) / SURE
    return Noise(max(measured, min(at_worst, _USUAL_NOISE.sigma)), dof, known=True)


def whole_noise(records: BaseRecords) -> Noise:
    """The noise of a run that may be in either mode, where the series has two."""
    within = noise_within_mode(records)
    return replace(within, sigma=math.hypot(within.sigma, records.mode_noise))


def noise_for_blame(records: BaseRecords) -> Noise:
    """The noise that a loss must be beyond. Until the history knows it, a narrow loss takes more pairs."""
    noise = whole_noise(records)
    return noise if noise.known else replace(noise, sigma=max(noise.sigma, _HIGH_SIGMA))


def error_of_pairs(losses: Sequence[float], noise: Noise) -> float:
    """The standard error of the pairs' mean loss.

    The noise between runs tells it, unless the pairs scatter more, or prove to be quieter: what differs
    between nodes or commits does not differ within a pair.
    """
    count = len(losses)
    squares = count * pvariance(losses) / 2  # each loss holds the noise of two runs
    sigma = max(noise.sigma, noise.pooled(squares, count - 1)[0])
    if count > 2:
        own = max(math.sqrt(squares / (count - 1)), QUIETEST)
        sigma = min(sigma, own * student_t.quantile(CONFIDENCE, count - 1) / SURE)
    return sigma * math.sqrt(2 / count)


@dataclass(frozen=True)
class Difference:
    """How much worse the head is than its base, and how well that is known."""

    scale: Scale
    base: float
    head: float
    error: float  # the standard error of `loss`
    tolerance: float  # the least loss that counts
    final: bool  # no further figure will come, so nearness to the tolerance leaves nothing open

    @property
    def loss(self) -> float:
        return self.head - self.base

    @property
    def within_noise(self) -> bool:
        """Whether noise can explain it, be it a loss or a gain."""
        return abs(self.loss) <= SURE * self.error

    @property
    def decision(self) -> Decision:
        if self.loss > self.least_regression:
            return "regressed"
        if self.loss > self._greatest_pass:
            return "inconclusive"
        return "improved" if self.loss < -max(self.least_regression, self.scale.least) else "passed"

    @property
    def passes(self) -> bool:
        return self.decision in ("passed", "improved")

    @property
    def least_regression(self) -> float:
        """The loss from which on it is beyond both the tolerance and the noise."""
        margin = 0 if self.final else _NEAR * self.error
        return max(self.tolerance + margin, SURE * self.error)

    @property
    def _greatest_pass(self) -> float:
        """A pass must rule a large loss out, and so noise alone never gives one."""
        well_beyond_tolerance = self.scale.least + replace(self.scale, tolerance=LARGE_LOSS / 2).least
        large_loss = max(replace(self.scale, tolerance=LARGE_LOSS).least, well_beyond_tolerance)
        if self.final:
            harmless = self.least_regression
        else:
            harmless = max(self.tolerance - _NEAR * self.error, _NO_SIGN * self.error)
        return min(harmless, large_loss - SURE * self.error)

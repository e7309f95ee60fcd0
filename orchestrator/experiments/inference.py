"""What a few noisy runs say about two arms. The unit is the run, and differences are ratios."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from orchestrator.history import student

Verdict = Literal["worse", "better", "equivalent", "inconclusive"]

MOST_PAIRS = 8
LEAST_CHANGE = 0.05  # what counts as a change where the stage's gate states no tolerance
_CONFIDENCE = 0.992  # at each look, which leaves 95% over all MOST_PAIRS looks


@dataclass(frozen=True)
class Noise:
    """The scatter between runs of the same code. The default is a guess that a few runs outweigh."""

    sigma: float = 0.03  # of logs
    dof: int = 2
    known: bool = False  # from history

    def pooled(self, squares: float, dof: int) -> tuple[float, int]:
        """Sigma and its degrees of freedom, after runs that left this sum of squared residuals."""
        return math.sqrt((self.dof * self.sigma**2 + squares) / (self.dof + dof)), self.dof + dof


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @classmethod
    def percent(cls, log_ratio: float, reach: float) -> Interval:
        return cls(*(100 * math.expm1(log_ratio + side * reach) for side in (0, -1, 1)))


def change(pairs: Sequence[tuple[float, float]], noise: Noise) -> Interval:
    """The second of each pair against the first, in percent. It may be looked at after every pair."""
    ratios = [math.log(treatment / control) for control, treatment in pairs]
    mean = fmean(ratios)
    sigma, dof = noise.pooled(sum((ratio - mean) ** 2 for ratio in ratios) / 2, len(ratios) - 1)
    if not noise.known and len(ratios) > 1 and (seen := stdev(ratios) / math.sqrt(2)) > sigma:
        sigma, dof = seen, len(ratios) - 1  # a guess must not talk noisy runs down
    return Interval.percent(
        mean, student.quantile((1 + _CONFIDENCE) / 2, dof) * sigma * math.sqrt(2 / len(ratios))
    )


def verdict(percent: Interval, least: float, higher_is_better: bool) -> Verdict:
    if -100 * least <= percent.low and percent.high <= 100 * least:
        return "equivalent"
    if percent.low <= 0 <= percent.high:
        return "inconclusive"
    return "better" if (percent.value > 0) == higher_is_better else "worse"


def level(values: Sequence[float], noise: Noise) -> Interval:
    """An arm's own figure with its 95% interval. Without history, repeated runs speak for themselves."""
    mean, count = fmean(values), len(values)
    if noise.known:
        sigma, dof = noise.pooled(sum((value / mean - 1) ** 2 for value in values), count - 1)
        reach = student.quantile(0.975, dof) * sigma * mean
    elif count > 1:
        reach = student.quantile(0.975, count - 1) * stdev(values)
    else:
        reach = _ONE_RUN * mean
    return Interval(mean, mean - reach / math.sqrt(count), mean + reach / math.sqrt(count))


_ONE_RUN = 0.04  # twice the noise of a typical benchmark

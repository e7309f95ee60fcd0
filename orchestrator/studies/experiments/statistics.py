"""What a few noisy runs say about two arms. The unit is the run, and differences are ratios."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import Literal

from orchestrator.statistics import student_t
from orchestrator.studies.noise import QUIETEST, Interval, Noise

Verdict = Literal["worse", "better", "equivalent", "inconclusive"]

MOST_PAIRS = 8
NOISIEST = 0.15  # what is allowed for while neither history nor the pairs tell the noise
_PAIRS_THAT_TELL = 3
_QUANTILE = 1 - 0.05 / MOST_PAIRS / 2  # each look after a pair may spend an equal share of the 5%
ONE_RUN = 0.04  # twice the noise of a typical benchmark


def change(pairs: Sequence[tuple[float, float]], noise: Noise) -> Interval:
    """The second of each pair against the first, in percent. It may be looked at after every pair.

    A guess at the noise is never pooled in: where noisy pairs agree by luck, it would narrow the interval.
    """
    ratios = [math.log(treatment / control) for control, treatment in pairs]
    mean, count = fmean(ratios), len(ratios)
    if noise.known:
        sigma, dof = noise.pooled(sum((ratio - mean) ** 2 for ratio in ratios) / 2, count - 1)
        reach = student_t.quantile(_QUANTILE, dof) * sigma
    elif count >= _PAIRS_THAT_TELL:
        reach = student_t.quantile(_QUANTILE, count - 1) * max(stdev(ratios) / math.sqrt(2), QUIETEST)
    else:
        reach = NormalDist().inv_cdf(_QUANTILE) * NOISIEST
    return Interval.percent(mean, reach * math.sqrt(2 / count))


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
        reach = student_t.quantile(0.975, dof) * sigma * mean
    elif count > 1:
        reach = student_t.quantile(0.975, count - 1) * stdev(values)
    else:
        reach = ONE_RUN * mean
    return Interval(mean, mean - reach / math.sqrt(count), mean + reach / math.sqrt(count))

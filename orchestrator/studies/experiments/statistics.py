"""What a few noisy runs say about two arms. The unit is the run, and differences are ratios."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import Literal

from orchestrator.statistics import student_t
from orchestrator.statistics.noise import QUIETEST, Interval, Noise

Ranking = Literal["worse", "better", "equivalent", "inconclusive"]  # of the treatment against the control

MOST_PAIRS = 8
NOISIEST = 0.15  # what is allowed for while neither history nor the pairs tell the noise
ONE_RUN = 0.04  # how far a lone run may be off: twice the noise of a typical benchmark
_PAIRS_THAT_TELL = 3  # from so many pairs on, their own scatter is the noise
_QUANTILE = 1 - 0.05 / MOST_PAIRS / 2  # each look after a pair may spend an equal share of the 5%


def change(pairs: Sequence[tuple[float, float]], noise: Noise) -> Interval:
    """The treatment against the control, in percent. It may be looked at after every pair.

    A guess at the noise is never pooled in: where noisy pairs agree by luck, it would narrow the interval.
    """
    ratios = [math.log(treatment / control) for control, treatment in pairs]
    mean = fmean(ratios)
    count = len(ratios)
    if noise.known:
        squares = sum((ratio - mean) ** 2 for ratio in ratios) / 2  # a ratio holds the noise of two runs
        sigma, dof = noise.pooled(squares, count - 1)
        quantile = student_t.quantile(_QUANTILE, dof)
    elif count >= _PAIRS_THAT_TELL:
        sigma = max(stdev(ratios) / math.sqrt(2), QUIETEST)
        quantile = student_t.quantile(_QUANTILE, count - 1)
    else:
        sigma = NOISIEST
        quantile = NormalDist().inv_cdf(_QUANTILE)
    return Interval.percent(mean, quantile * sigma * math.sqrt(2 / count))


def rank(percent: Interval, least: float, higher_is_better: bool) -> Ranking:
    """What a change says of the treatment. A change within `least`, a fraction, does not matter."""
    if -100 * least <= percent.low and percent.high <= 100 * least:
        return "equivalent"
    if percent.low <= 0 <= percent.high:
        return "inconclusive"
    return "better" if (percent.value > 0) == higher_is_better else "worse"


def level(values: Sequence[float], noise: Noise) -> Interval:
    """An arm's own figure with its 95% interval. Without history, repeated runs speak for themselves."""
    mean = fmean(values)
    count = len(values)
    if noise.known:
        sigma, dof = noise.pooled(sum((value / mean - 1) ** 2 for value in values), count - 1)
        spread = student_t.quantile(0.975, dof) * sigma * mean
    elif count > 1:
        spread = student_t.quantile(0.975, count - 1) * stdev(values)
    else:
        spread = ONE_RUN * mean
    half_width = spread / math.sqrt(count)
    return Interval(mean, mean - half_width, mean + half_width)

"""What a few pairs of noisy runs say about two arms. The unit is the run, and differences are ratios.

The intervals are looked at after every pair, so each look spends an equal share of the 5% risk. They rest on
the runs' own scatter, and therefore hold at any noise. History only adds to it, and only while the two agree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from orchestrator.statistics import student_t
from orchestrator.statistics.noise import QUIETEST, Interval, Noise
from orchestrator.statistics.scale import antilogarithm, logarithm, percent_from

Ranking = Literal["worse", "better", "equivalent", "inconclusive"]  # of the treatment against the control

FEWEST_PAIRS = 2  # one pair cannot tell a change from a stray run
MOST_PAIRS = 8
NOISIEST = 0.20  # what a lone pair must allow for, where history does not know the noise
_RISK = 0.05
# Runs that scatter so many times more than history's hold a stray, or are on a noisier machine. As long as
# this is below every quantile that is used, one stray run alone can never make a difference.
_BEYOND_HISTORY = 2
_WITHIN_JOBS = 2  # the runs alone must be so many times surer than with history, or it may be luck


class Pair(NamedTuple):
    """The figures of one job."""

    control: float
    treatment: float


@dataclass(frozen=True)
class Estimates:
    """Each arm's level, and the treatment against the control in percent."""

    control: Interval
    treatment: Interval
    change: Interval


def estimate(pairs: Sequence[Pair], history: Noise, looks: int = MOST_PAIRS) -> Estimates:
    """The three intervals, which agree: the change allows nothing that the arms' own intervals rule out.

    It may be narrower than they suggest, because what differs between jobs cancels out within a pair.
    """
    count = len(pairs)
    probability = 1 - _RISK / looks / 2
    controls = [logarithm(pair.control) for pair in pairs]
    treatments = [logarithm(pair.treatment) for pair in pairs]
    ratios = [logarithm(pair.treatment) - logarithm(pair.control) for pair in pairs]

    within_arms = _squares(controls) + _squares(treatments)
    level_margin = _margin(within_arms, 2 * (count - 1), history, probability) / math.sqrt(count)
    within_pairs = _squares(ratios) / 2  # a ratio holds the noise of two runs
    paired_margin = _margin(within_pairs, count - 1, history, probability) * math.sqrt(2 / count)
    return Estimates(
        control=_level(fmean(controls), level_margin),
        treatment=_level(fmean(treatments), level_margin),
        change=_change(fmean(controls), fmean(ratios), min(paired_margin, 2 * level_margin)),
    )


def rank(percent: Interval, least: float, higher_is_better: bool) -> Ranking:
    """What a change says of the treatment. A change within `least`, a fraction, does not matter."""
    if -100 * least <= percent.low and percent.high <= 100 * least:
        return "equivalent"
    if percent.low <= 0 <= percent.high:
        return "inconclusive"
    return "better" if (percent.value > 0) == higher_is_better else "worse"


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _margin(squares: float, dof: int, history: Noise, probability: float) -> float:
    """How far one run may lie from its arm's level, given runs that left this sum of squared residuals."""
    scatter = math.sqrt(squares / dof) if dof else 0.0
    if dof:
        own = student_t.quantile(probability, dof) * max(scatter, QUIETEST)
    else:
        own = NormalDist().inv_cdf(probability) * NOISIEST
    if not history.known or scatter > _BEYOND_HISTORY * history.sigma:
        return own
    sigma, pooled_dof = history.pooled(squares, dof)
    pooled = student_t.quantile(probability, pooled_dof) * sigma
    # History's runs were separate jobs, so it may be far noisier than the runs of one job are.
    return own if dof and own < pooled / _WITHIN_JOBS else pooled


def _change(control: float, ratio: float, margin: float) -> Interval:
    return Interval(*(percent_from(control, ratio + offset) for offset in (0, -margin, margin)))


def _level(mean: float, margin: float) -> Interval:
    return Interval(antilogarithm(mean), antilogarithm(mean - margin), antilogarithm(mean + margin))

"""What is normal for one metric on one branch, worked out run by run.

All sums are on costs: the logarithm of a value, signed so that more is worse.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import median
from typing import NamedTuple

from orchestrator.model.metrics import METRICS
from orchestrator.model.result import Point
from orchestrator.statistics import student_t

TOLERANCE = 0.05  # the least loss that counts, where the rule names none
CONFIDENCE = 0.998  # one-sided, of the prediction limit
WINDOW = 20  # runs in a baseline
FEWEST = 3  # runs below which one value is never called regressed
ENOUGH = 5  # runs from which the measured noise is believed
ASSUMED_NOISE = 0.03  # the least noise until then
CLEAR = 1.5  # a loss of so many limits is not marginal
LASTING = 3  # runs in a row that make a level


@dataclass(frozen=True)
class Scale:
    """A metric, and the least change in it that counts."""

    metric: str
    tolerance: float = TOLERANCE

    @classmethod
    def of(cls, metric: str, tolerance: float | None) -> Scale:
        return cls(metric, TOLERANCE if tolerance is None else tolerance)

    @cached_property
    def sign(self) -> int:
        return -1 if METRICS[self.metric].higher_is_better else 1

    @cached_property
    def least(self) -> float:
        return self.cost(self.limit(1)) + 1e-9

    def limit(self, reference: float) -> float:
        """The worst value that is within the tolerance of `reference`."""
        return reference * (1 + self.sign * self.tolerance)

    def gain_limit(self, reference: float) -> float:
        """The best value that is within the tolerance of `reference`."""
        return reference * (1 - self.sign * self.tolerance)

    def is_worse(self, value: float, *, than: float) -> bool:
        return self.sign * value > self.sign * than

    def cost(self, value: float) -> float:
        return self.sign * math.log(max(value, 1e-300))

    def value(self, cost: float) -> float:
        return math.exp(min(self.sign * cost, 700))

    def percent(self, loss: float) -> float:
        """The size of a change in cost, in percent of the value."""
        return abs(self.value(loss) - 1) * 100


class Band(NamedTuple):
    """Where the next run of unchanged code is expected."""

    centre: float
    noise: float
    width: float  # beyond both the noise and the tolerance
    runs: int


@dataclass(frozen=True)
class Excursion:
    """The runs in a row, up to the latest, that lie on one side of the band."""

    before: Point
    first: Point
    costs: tuple[float, ...]  # the latest of them
    worse: bool
    runs: int = 1

    @property
    def level(self) -> float:
        return median(self.costs[-ENOUGH:])


@dataclass(frozen=True)
class Baseline:
    """A departure is kept out of `costs`, so a loss never turns into the norm by lasting."""

    costs: tuple[float, ...] = ()
    latest: Point | None = None
    departure: Excursion | None = None

    @property
    def regression(self) -> Excursion | None:
        return self.departure if self.departure and self.departure.worse else None


@lru_cache(1)  # a backtest asks twice: to judge a run, and to move on
def band(costs: tuple[float, ...], scale: Scale) -> Band:
    """A t prediction limit, or the tolerance where that is wider."""
    usual = _without_strays(costs, scale)
    count = len(usual)
    centre = sum(usual) / count
    noise = math.sqrt(sum([(cost - centre) ** 2 for cost in usual]) / max(count - 1, 1))
    believed = noise if len(costs) >= ENOUGH else max(noise, ASSUMED_NOISE)
    count = max(count, FEWEST)
    reach = student_t.quantile(CONFIDENCE, count - 1) * believed * math.sqrt(1 + 1 / count)
    return Band(centre, noise, max(reach, scale.least), len(costs))


def _without_strays(costs: Sequence[float], scale: Scale) -> Sequence[float]:
    """One or two wild runs must not blind the gate. More of them are how the series behaves."""
    near = CLEAR * scale.least
    if len(costs) < ENOUGH or max(costs) - min(costs) <= near:
        return costs
    middle = median(costs)
    far = max(near, 6 * 1.4826 * median([abs(cost - middle) for cost in costs]))
    usual = [cost for cost in costs if abs(cost - middle) <= far]
    return usual if len(costs) - len(usual) <= max(1, len(costs) // 10) else costs


def advance(baseline: Baseline, point: Point, scale: Scale) -> Baseline:
    """The baseline after one more valid run of the branch."""
    cost, costs, away = scale.cost(point.value), baseline.costs, baseline.departure
    if baseline.latest is None or len(costs) < 2:
        return Baseline((*costs, cost), point)
    expected = band(costs, scale)
    if away and goes_on(away, cost, expected):
        away = Excursion(away.before, away.first, (*away.costs, cost)[-WINDOW:], away.worse, away.runs + 1)
        moved = Baseline(costs, point, away)
        return accept(moved, scale) if not away.worse and away.runs >= LASTING else moved
    if away:
        costs = (*costs, *_trace(away, expected))[-WINDOW:]
    if abs(cost - expected.centre) > expected.width:
        return Baseline(costs, point, Excursion(baseline.latest, point, (cost,), cost > expected.centre))
    return Baseline((*costs, cost)[-WINDOW:], point)


def goes_on(away: Excursion, cost: float, expected: Band) -> bool:
    """Whether a run continues a departure. One that is confirmed does not end by grazing the limit."""
    side = 1 if away.worse else -1
    distance, depth = side * (cost - expected.centre), side * (away.level - expected.centre)
    lingers = away.worse and away.runs > 1 and depth > expected.width / 2 and distance > depth / 4
    return distance > expected.width or (lingers and distance > depth - 2 * expected.width)


def _trace(away: Excursion, expected: Band) -> tuple[float, ...]:
    """What a departure that has ended says about the noise. A regression that was fixed says nothing."""
    if abs(away.level - expected.centre) <= CLEAR * expected.width:
        return away.costs
    return () if away.runs >= LASTING and expected.runs >= WINDOW // 2 else away.costs[-1:]


def accept(baseline: Baseline, scale: Scale) -> Baseline:
    """Make the branch's present level the norm. The earlier runs move along, since they know the noise."""
    away = baseline.departure
    if away is None:
        return baseline
    expected = band(baseline.costs, scale)
    present = [cost for cost in away.costs[-ENOUGH:] if abs(cost - away.costs[-1]) <= expected.width]
    shift = median(present) - expected.centre
    return Baseline((*(cost + shift for cost in baseline.costs), *present)[-WINDOW:], baseline.latest)

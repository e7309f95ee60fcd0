"""What is normal for one metric on one branch, worked out run by run.

All sums are on costs. A cost is the logarithm of a value, signed so that more is worse. A difference of two
costs is therefore a relative loss, whichever way the metric points.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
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
FEWEST_RUNS = 3  # with fewer, one value is never called regressed
ENOUGH_RUNS = 5  # from so many on, the measured noise is believed
ASSUMED_NOISE = 0.03  # the least noise until then
CLEAR_LOSS = 1.5  # a loss of so many times the band's width is not marginal
LASTING_RUNS = 3  # so many in a row make a level

_MAD_TO_SIGMA = 1.4826  # from a median absolute deviation to a normal standard deviation
_OUTLIER_SIGMAS = 6


@dataclass(frozen=True)
class Scale:
    """A metric with a tolerance: which way is worse, and the least change that counts."""

    metric: str
    tolerance: float = TOLERANCE  # a fraction

    @classmethod
    def of(cls, metric: str, tolerance: float | None) -> Scale:
        """The scale of a rule, which may leave its tolerance to the default."""
        return cls(metric, TOLERANCE if tolerance is None else tolerance)

    @cached_property
    def sign(self) -> int:
        """1 where a higher value is worse, else -1."""
        return -1 if METRICS[self.metric].higher_is_better else 1

    @cached_property
    def least(self) -> float:
        """The tolerance as a cost. A hair is added, so that a loss of exactly the tolerance passes."""
        return self.cost(self.limit(1)) + 1e-9

    def limit(self, reference: float) -> float:
        """The worst value that is within the tolerance of `reference`."""
        return reference * (1 + self.sign * self.tolerance)

    def gain_limit(self, reference: float) -> float:
        """The best value that is within the tolerance of `reference`."""
        return reference * (1 - self.sign * self.tolerance)

    def is_worse(self, value: float, *, than: float) -> bool:
        """Whether `value` is the worse of two values of the metric."""
        return self.sign * value > self.sign * than

    def cost(self, value: float) -> float:
        """The cost of a value. That of 0 is huge, but finite."""
        return self.sign * math.log(max(value, 1e-300))

    def value(self, cost: float) -> float:
        """The inverse of `cost`, capped short of an overflow."""
        return math.exp(min(self.sign * cost, 700))

    def percent(self, loss: float) -> float:
        """The size of a change in cost, in percent of the value."""
        return abs(self.value(loss) - 1) * 100


class Band(NamedTuple):
    """Where the next run of unchanged code is expected, in costs."""

    centre: float
    noise: float  # the standard deviation of a run
    width: float  # from the centre to either edge: beyond both the noise and the tolerance
    runs: int


@dataclass(frozen=True)
class Excursion:
    """The runs in a row, up to the latest, that lie outside the band on one side."""

    before: Point  # the run before it began
    first: Point
    costs: tuple[float, ...]  # of its latest runs
    worse: bool
    runs: int = 1

    @property
    def level(self) -> float:
        """The cost at which the branch now stands."""
        return median(self.costs[-ENOUGH_RUNS:])

    def continues_with(self, cost: float, expected: Band) -> bool:
        """Whether a further run belongs to it. A confirmed loss does not end by grazing the band's edge."""
        side = 1 if self.worse else -1
        distance = side * (cost - expected.centre)
        if distance > expected.width:
            return True
        depth = side * (self.level - expected.centre)
        is_confirmed_loss = self.worse and self.runs > 1 and depth > expected.width / 2
        return is_confirmed_loss and distance > max(depth / 4, depth - 2 * expected.width)

    def extended(self, cost: float) -> Excursion:
        """This excursion with one more run."""
        return Excursion(self.before, self.first, (*self.costs, cost)[-WINDOW:], self.worse, self.runs + 1)


@dataclass(frozen=True)
class Baseline:
    """A branch's usual runs, and the excursion from them that is under way.

    An excursion is kept out of `costs`, so a loss never turns into the norm by lasting.
    """

    costs: tuple[float, ...] = ()
    latest: Point | None = None
    excursion: Excursion | None = None

    @property
    def regression(self) -> Excursion | None:
        """The open regression: an excursion to the worse side."""
        if self.excursion and self.excursion.worse:
            return self.excursion
        return None


@lru_cache(1)  # a backtest asks twice: to judge a run, and to move on
def band(costs: tuple[float, ...], scale: Scale) -> Band:
    """The band around these runs: a t prediction limit, or the tolerance where that is wider."""
    usual = _without_outliers(costs, scale)
    centre = sum(usual) / len(usual)
    noise = math.sqrt(sum([(cost - centre) ** 2 for cost in usual]) / max(len(usual) - 1, 1))
    believed_noise = noise if len(costs) >= ENOUGH_RUNS else max(noise, ASSUMED_NOISE)
    count = max(len(usual), FEWEST_RUNS)
    prediction_limit = student_t.quantile(CONFIDENCE, count - 1) * believed_noise * math.sqrt(1 + 1 / count)
    return Band(centre, noise, max(prediction_limit, scale.least), len(costs))


def _without_outliers(costs: Sequence[float], scale: Scale) -> Sequence[float]:
    """Leave out one or two wild runs, which would blind the gate. More of them are how the series behaves."""
    least_distance = CLEAR_LOSS * scale.least
    if len(costs) < ENOUGH_RUNS or max(costs) - min(costs) <= least_distance:
        return costs
    middle = median(costs)
    deviation = median([abs(cost - middle) for cost in costs])
    outlier_distance = max(least_distance, _OUTLIER_SIGMAS * _MAD_TO_SIGMA * deviation)
    usual = [cost for cost in costs if abs(cost - middle) <= outlier_distance]
    most_outliers = max(1, len(costs) // 10)
    return usual if len(costs) - len(usual) <= most_outliers else costs


def advance(baseline: Baseline, point: Point, scale: Scale) -> Baseline:
    """The baseline after one more valid run of the branch."""
    cost = scale.cost(point.value)
    costs = baseline.costs
    if baseline.latest is None or len(costs) < 2:
        return Baseline((*costs, cost), point)
    expected = band(costs, scale)
    excursion = baseline.excursion
    if excursion and excursion.continues_with(cost, expected):
        excursion = excursion.extended(cost)
        continued = Baseline(costs, point, excursion)
        is_lasting_gain = not excursion.worse and excursion.runs >= LASTING_RUNS
        return accept(continued, scale) if is_lasting_gain else continued
    if excursion:
        costs = (*costs, *_noise_in(excursion, expected))[-WINDOW:]
    if abs(cost - expected.centre) > expected.width:
        begun = Excursion(baseline.latest, point, (cost,), worse=cost > expected.centre)
        return Baseline(costs, point, begun)
    return Baseline((*costs, cost)[-WINDOW:], point)


def _noise_in(ended: Excursion, expected: Band) -> tuple[float, ...]:
    """The costs of an ended excursion that count as noise. A regression that was fixed gives none."""
    if abs(ended.level - expected.centre) <= CLEAR_LOSS * expected.width:
        return ended.costs
    if ended.runs >= LASTING_RUNS and expected.runs >= WINDOW // 2:
        return ()
    return ended.costs[-1:]


def accept(baseline: Baseline, scale: Scale) -> Baseline:
    """Make the branch's present level the norm. The earlier runs move along, since they know the noise."""
    excursion = baseline.excursion
    if excursion is None:
        return baseline
    expected = band(baseline.costs, scale)
    latest = excursion.costs[-1]
    present = [cost for cost in excursion.costs[-ENOUGH_RUNS:] if abs(cost - latest) <= expected.width]
    shift = median(present) - expected.centre
    shifted = [cost + shift for cost in baseline.costs]
    return Baseline((*shifted, *present)[-WINDOW:], baseline.latest)


class Replay:
    """Follows one branch through its runs and its accepted levels, oldest first."""

    def __init__(self, scale: Scale, accepted_after: Iterable[float] = ()) -> None:
        """`accepted_after` holds, for each accepted level, the time of the latest run that it follows."""
        self._scale = scale
        self._accepted_after = sorted(accepted_after)
        self._baseline = Baseline()

    def add(self, point: Point) -> None:
        """Take in the branch's next run. A value that is not positive has no cost, and is passed over."""
        if point.value > 0:
            self._baseline = advance(self.baseline_at(point.time), point, self._scale)

    def baseline_at(self, time: float) -> Baseline:
        """The baseline for a run that ends at `time`, which must not lie before a run that was added."""
        while self._accepted_after and self._accepted_after[0] < time:
            self._baseline = accept(self._baseline, self._scale)
            del self._accepted_after[0]
        return self._baseline


def replayed(
    points: Iterable[Point], scale: Scale, accepted_after: Iterable[float] = (), at: float = math.inf
) -> Baseline:
    """The baseline that these runs, oldest first, give a run that ends at the time `at`."""
    replay = Replay(scale, accepted_after)
    for point in points:
        replay.add(point)
    return replay.baseline_at(at)

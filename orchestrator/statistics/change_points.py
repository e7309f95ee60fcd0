"""The lasting changes of level in a series, found after the fact."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from orchestrator.model.result import Point
from orchestrator.statistics.baseline import WINDOW, Scale

_FEWEST = 4  # runs, below which a step cannot be told from the noise


class Step(NamedTuple):
    last_before: Point
    first_after: Point
    before: float
    after: float
    runs_after: int  # 1 means that the latest run alone shows it
    worse: bool


def find(points: Sequence[Point], scale: Scale) -> list[Step]:
    """Steps that stand out from the noise and exceed the tolerance. A lone run between others is none."""
    points = [point for point in points if point.value > 0]
    costs = [scale.cost(point.value) for point in points]
    if len(costs) < _FEWEST:
        return []
    # In a very quiet series, runs that differ by far less than the tolerance would each pass for a lone one.
    variance = max(_variance(costs), (scale.least / 10) ** 2)
    penalty = variance * (4 * math.log(len(costs)) + 8)
    levels = _join([[index] for index in range(len(costs))], costs, penalty)
    levels = _join([one for one in levels if len(one) > 1 or one is levels[-1]], costs, penalty)
    steps = []
    for earlier, later in itertools.pairwise(levels):
        before, after = (median(costs[i] for i in side) for side in (earlier[-WINDOW:], later[:WINDOW]))
        if abs(after - before) > scale.least:
            ends = points[earlier[-1]], points[later[0]]
            steps.append(Step(*ends, scale.value(before), scale.value(after), len(later), after > before))
    return steps


def _variance(costs: Sequence[float]) -> float:
    """Of the noise, from neighbours' differences. The largest are left out: they are the steps."""
    squares = sorted((b - a) ** 2 for a, b in itertools.pairwise(costs))
    usual = squares[: -min(max(2, len(squares) // 10), len(squares) // 2)]
    kept_share = 0.62  # of a normal variance, once its largest tenth is gone
    return max(sum(usual) / len(usual) / 2 / kept_share, 1e-12)


def _join(levels: list[list[int]], costs: Sequence[float], penalty: float) -> list[list[int]]:
    """Join neighbours, the most alike first, while a join adds less than `penalty` to the sum of squares."""
    alive = dict(enumerate(levels))
    sums = [sum(costs[index] for index in level) for level in levels]
    following, preceding = list(range(1, len(levels) + 1)), list(range(-1, len(levels)))

    def price(left: int) -> float:
        right = following[left]
        if left not in alive or right not in alive:
            return math.inf
        a, b = len(alive[left]), len(alive[right])
        return a * b / (a + b) * (sums[left] / a - sums[right] / b) ** 2

    offers = sorted((price(left), left) for left in alive)
    while offers and offers[0][0] < penalty:
        offered, left = heapq.heappop(offers)
        if offered == price(left):
            right = following[left]
            alive[left] += alive.pop(right)
            sums[left] += sums[right]
            following[left], preceding[following[right]] = following[right], left
            for changed in (left, preceding[left]):
                heapq.heappush(offers, (price(changed), changed))
    return list(alive.values())

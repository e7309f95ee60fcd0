"""The lasting changes of level in a series, found after the fact.

Every run starts as a segment of its own. Neighbouring segments are then merged, the most alike first, until
each merge that is left would cost more than the noise explains.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from orchestrator.model.result import Point
from orchestrator.statistics.baseline import WINDOW, Scale

_FEWEST_RUNS = 4  # with fewer, a step cannot be told from the noise
_TRIMMED_SHARE = 0.62  # of a normal variance, once the largest tenth of its squares is gone

Segment = list[int]  # the indexes of runs at one level


class ChangePoint(NamedTuple):
    """A step from one level to the next."""

    last_before: Point
    first_after: Point
    before: float
    after: float
    runs_after: int  # 1 means that the latest run alone shows it
    worse: bool


def find(points: Sequence[Point], scale: Scale) -> list[ChangePoint]:
    """The steps that stand out from the noise and exceed the tolerance. A lone run between others is none."""
    points = [point for point in points if point.value > 0]
    costs = [scale.cost(point.value) for point in points]
    if len(costs) < _FEWEST_RUNS:
        return []
    found = []
    for earlier, later in itertools.pairwise(_segments(costs, scale)):
        before = median(costs[index] for index in earlier[-WINDOW:])
        after = median(costs[index] for index in later[:WINDOW])
        if abs(after - before) > scale.least:
            step = ChangePoint(
                last_before=points[earlier[-1]],
                first_after=points[later[0]],
                before=scale.value(before),
                after=scale.value(after),
                runs_after=len(later),
                worse=after > before,
            )
            found.append(step)
    return found


def _segments(costs: Sequence[float], scale: Scale) -> list[Segment]:
    """The series as segments of one level each. Lone runs are dropped, except the latest."""
    # In a very quiet series, runs that differ by far less than the tolerance would each pass for a lone one.
    variance = max(_noise_variance(costs), (scale.least / 10) ** 2)
    penalty = variance * (4 * math.log(len(costs)) + 8)
    *earlier, latest = _merge([[index] for index in range(len(costs))], costs, penalty)
    lasting = [segment for segment in earlier if len(segment) > 1]
    return _merge([*lasting, latest], costs, penalty)


def _noise_variance(costs: Sequence[float]) -> float:
    """The variance of a run, from neighbours' differences. The largest are left out: they are the steps."""
    squares = sorted((later - earlier) ** 2 for earlier, later in itertools.pairwise(costs))
    left_out = min(max(2, len(squares) // 10), len(squares) // 2)
    usual = squares[:-left_out]
    return max(sum(usual) / len(usual) / 2 / _TRIMMED_SHARE, 1e-12)


def _merge(segments: list[Segment], costs: Sequence[float], penalty: float) -> list[Segment]:
    """Merge neighbours, the most alike first, while that adds less than `penalty` to the sum of squares."""
    remaining = dict(enumerate(segments))
    sums = [sum(costs[index] for index in segment) for segment in segments]
    # A doubly linked list over the keys of `remaining`.
    following = list(range(1, len(segments) + 1))
    preceding = list(range(-1, len(segments)))

    def added_squares(left: int) -> float:
        """What merging this segment with the next adds to the sum of squares."""
        right = following[left]
        if left not in remaining or right not in remaining:
            return math.inf
        left_runs = len(remaining[left])
        right_runs = len(remaining[right])
        gap = sums[left] / left_runs - sums[right] / right_runs
        return left_runs * right_runs / (left_runs + right_runs) * gap**2

    heap = sorted((added_squares(left), left) for left in remaining)
    while heap and heap[0][0] < penalty:
        squares, left = heapq.heappop(heap)
        if squares != added_squares(left):  # one of the two has been merged since
            continue
        right = following[left]
        remaining[left] += remaining.pop(right)
        sums[left] += sums[right]
        following[left] = following[right]
        preceding[following[right]] = left
        for changed in (left, preceding[left]):
            heapq.heappush(heap, (added_squares(changed), changed))
    return list(remaining.values())

"""The noise of a series of costs, and the levels at which it stood.

Noise is measured between neighbouring runs. A drift hardly shows there, and a step or a dip shows only as one
or two jumps, which are left out. So no change of the code can widen the limit that is meant to catch it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.statistics import student_t
from orchestrator.statistics.noise import Noise

CONFIDENCE = 0.998  # one-sided, of every limit
ENOUGH_RUNS = 5  # from so many on, the measured noise is believed
LASTING_RUNS = 8  # so many in a row are neither a brief gain nor a visit to a second mode

_LEAST_JUMP = 0.03  # a smaller difference between neighbours is noise, unless the tolerance is smaller still
_QUIETEST = 0.0025  # below it, differences far under the tolerance would each pass for a step
_SURE_JUMP = 6  # so many times the usual difference is a jump, however few runs tell what is usual
_MOST_DOF = 60  # more would hardly change a quantile


class Level(NamedTuple):
    """Runs in a row that differ only by noise."""

    centre: float  # their mean cost
    runs: int
    first: int  # the indexes of the first and the last. Stray runs between them are not counted
    last: int

    def joined(self, later: Level) -> Level:
        """One level of this one's runs and the next one's."""
        runs = self.runs + later.runs
        centre = (self.centre * self.runs + later.centre * later.runs) / runs
        return Level(centre, runs, self.first, later.last)


class Scatter(NamedTuple):
    """How much neighbouring runs differ while nothing changes."""

    noise: Noise
    jump: float  # beyond this difference, something has changed

    @classmethod
    def of(cls, costs: Sequence[float], tolerance: float) -> Scatter:
        """The scatter of these runs. Where they are few, their noise is pooled with a guess."""
        least_jump = min(_LEAST_JUMP, tolerance)
        noise = Noise()
        if len(costs) > 1:
            measured = _measure_noise(costs, least_jump)
            noise = Noise(*noise.pooled(measured.dof * measured.sigma**2, measured.dof))
            # A jump among the first runs leaves so few differences that the guess may still say more.
            is_believed = measured.dof > Noise().dof or limit(measured, 1) < limit(noise, 1)
            if len(costs) >= ENOUGH_RUNS and is_believed:
                noise = Noise(max(measured.sigma, min(_QUIETEST, tolerance / 12)), measured.dof, known=True)
        return cls(noise, max(limit(noise, 1), least_jump))

    @classmethod
    def within(cls, jump: float) -> Scatter:
        """The scatter of runs of which it is known beforehand how far two may lie apart."""
        return cls(Noise(jump / limit(Noise(1, _MOST_DOF), 1), _MOST_DOF, known=True), jump)


def limit(noise: Noise, runs: int, other_runs: int = 1) -> float:
    """How far noise alone may set the means of two groups of runs apart."""
    return _quantile(noise.dof) * noise.sigma * math.sqrt(1 / runs + 1 / other_runs)


def _quantile(dof: int) -> float:
    return student_t.quantile(CONFIDENCE, min(dof, _MOST_DOF))


def _measure_noise(costs: Sequence[float], least_jump: float) -> Noise:
    """The noise of at least two runs, from the differences between neighbours.

    The smallest third of them is noise, and so is any under `least_jump`. Each larger one is too, until one
    is beyond what those before it explain. That one and the rest are jumps.
    """
    differences = sorted([abs(later - earlier) for earlier, later in itertools.pairwise(costs)])
    squares = 0.0
    count = 0
    for difference in differences:
        may_be_jump = difference > least_jump and 3 * count >= len(differences)
        if may_be_jump and difference > min(_quantile(count), _SURE_JUMP) * math.sqrt(squares / count):
            break
        squares += difference * difference
        count += 1
    # Neighbouring differences share a run, so three of them tell as much as two independent ones.
    return Noise(math.sqrt(squares / count / 2), dof=math.ceil(2 * count / 3), known=True)


def stays(costs: Sequence[float], jump: float) -> list[Level]:
    """The series, cut wherever two neighbours differ by more than `jump`."""
    cuts = [index for index in range(1, len(costs)) if abs(costs[index] - costs[index - 1]) > jump]
    return [between(costs, start, end) for start, end in itertools.pairwise([0, *cuts, len(costs)])]


def between(costs: Sequence[float], start: int, end: int) -> Level:
    """The runs from one index up to another, as one level."""
    return Level(sum(costs[start:end]) / (end - start), end - start, start, end - 1)


def find(costs: Sequence[float], scatter: Scatter) -> list[Level]:
    """The levels of at least one run, oldest first. A drift comes out as a staircase.

    A stray run, which jumps away and at once back, belongs to none.
    """
    noise = scatter.noise
    # A step could lie at any run, and each place that is tried is one more chance of a false one.
    least_contrast = noise.sigma**2 * (_quantile(noise.dof) ** 2 + 2 * math.log(len(costs)))
    found: list[Level] = []
    for stay in stays(costs, scatter.jump):
        if _is_stray(stay, costs):
            continue
        for level in _split(stay, costs, least_contrast):
            if found and _contrast(found[-1], level) <= least_contrast:
                found[-1] = found[-1].joined(level)
            else:
                found.append(level)
    return found


def _is_stray(stay: Level, costs: Sequence[float]) -> bool:
    if stay.runs > 1 or stay.first in (0, len(costs) - 1):
        return False
    before, cost, after = costs[stay.first - 1 : stay.first + 2]
    return (cost > before) == (cost > after)


def _contrast(earlier: Level, later: Level) -> float:
    """What the step between two levels takes off their runs' sum of squares."""
    return (later.centre - earlier.centre) ** 2 / (1 / earlier.runs + 1 / later.runs)


def _split(stay: Level, costs: Sequence[float], least_contrast: float) -> list[Level]:
    """Cut at the clearest step, and each part likewise, while a step stands out from the noise."""
    done = []
    waiting = [stay]
    while waiting:
        level = waiting.pop()
        clearest, cut = least_contrast, None
        excess = 0.0
        for runs, index in enumerate(range(level.first, level.last), 1):
            excess += costs[index] - level.centre
            contrast = excess * excess * level.runs / (runs * (level.runs - runs))
            if contrast > clearest:
                clearest, cut = contrast, index + 1
        if cut is None:
            done.append(level)
        else:
            waiting += [between(costs, cut, level.last + 1), between(costs, level.first, cut)]
    return done

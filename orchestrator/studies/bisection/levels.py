"""Explains the runs along a line of commits as a few flat levels, with the odd stray run.

A reading is (position, log of the figure), signed so that higher is better. An explanation is scored by
its posterior probability, with the levels and the noise integrated out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from orchestrator.studies.noise import Noise

Reading = tuple[int, float]

_FURTHER_STEP = math.log(0.2)  # prior odds of one more step, anywhere on the line
_STRAY = math.log(0.02)  # prior odds that a run says nothing of its commit


@dataclass(frozen=True)
class Level:
    readings: tuple[Reading, ...]  # by position

    @cached_property
    def mean(self) -> float:
        return fmean(value for _, value in self.readings)

    @cached_property
    def squares(self) -> float:
        return sum((value - self.mean) ** 2 for _, value in self.readings)

    @property
    def first(self) -> int:
        return self.readings[0][0]

    @property
    def last(self) -> int:
        return self.readings[-1][0]

    def at(self, position: int) -> Level:
        return Level(tuple(reading for reading in self.readings if reading[0] == position))

    def splits(self) -> list[tuple[Level, Level]]:
        runs = self.readings
        cuts = (cut for cut in range(1, len(runs)) if runs[cut - 1][0] < runs[cut][0])
        return [(Level(runs[:cut]), Level(runs[cut:])) for cut in cuts]

    def __add__(self, other: Level) -> Level:
        return Level(self.readings + other.readings)


@dataclass(frozen=True)
class Fit:
    """Two or more levels. Step `i` lies between the levels `i` and `i + 1`."""

    levels: tuple[Level, ...]
    noise: Noise
    strays: tuple[Reading, ...] = ()

    @cached_property
    def scatter(self) -> tuple[float, int]:
        """The noise of one run, and its degrees of freedom."""
        dof = sum(len(level.readings) - 1 for level in self.levels)
        return self.noise.pooled(sum(level.squares for level in self.levels), dof)

    @cached_property
    def score(self) -> float:
        sigma, dof = self.scatter
        span = self.levels[-1].last - self.levels[0].first
        scatter = math.lgamma(dof / 2) - dof / 2 * math.log(math.pi * dof * sigma**2)
        means = -sum(math.log(len(level.readings)) for level in self.levels) / 2
        steps = (
            math.log((b.first - a.last) / span) + _FURTHER_STEP for a, b in itertools.pairwise(self.levels)
        )
        return scatter + means + sum(steps) + _STRAY * len(self.strays)

    def loss(self, step: int) -> tuple[float, float]:
        return self.fall(*self.levels[step : step + 2])

    def fall(self, before: Level, after: Level) -> tuple[float, float]:
        """How much lower `after` lies, and the standard error of that."""
        error = self.scatter[0] * math.sqrt(1 / len(before.readings) + 1 / len(after.readings))
        return before.mean - after.mean, error

    def moves(self, step: int) -> list[Fit]:
        """The explanations that differ from this one only in the gap that holds the step, itself included."""
        splits = (self.levels[step] + self.levels[step + 1]).splits()
        return [self._with(step, *split) for split in splits]

    def merges(self) -> list[Fit]:
        return [self._with(i, a + b) for i, (a, b) in enumerate(itertools.pairwise(self.levels))]

    def _with(self, step: int, *levels: Level) -> Fit:
        return Fit((*self.levels[:step], *levels, *self.levels[step + 2 :]), self.noise, self.strays)


def explain(readings: Sequence[Reading], noise: Noise) -> Fit:
    """The likeliest explanation that has a step. The readings must cover two positions."""
    best = _partition(tuple(sorted(readings)), noise, ())
    while True:
        kept = [reading for level in best.levels for reading in level.readings]
        rivals = [_without(kept, reading, best) for reading in _doubtful(best)]
        rival = _likeliest([best, *(fit for fit in rivals if fit)])
        if rival is best:
            return best
        best = rival


def _doubtful(fit: Fit) -> list[Reading]:
    """The runs that might be strays: those alone on their level, and the one farthest from its level."""
    alone = [level.readings[0] for level in fit.levels if len(level.readings) == 1]
    distances = ((abs(run[1] - level.mean), run) for level in fit.levels for run in level.readings)
    return [*alone, max(distances)[1]]


def _without(readings: list[Reading], stray: Reading, fit: Fit) -> Fit | None:
    rest = list(readings)
    rest.remove(stray)
    if (rest[0][0], rest[-1][0]) != (readings[0][0], readings[-1][0]):
        return None  # nothing could contradict an end's only run
    return _partition(tuple(rest), fit.noise, (*fit.strays, stray))


def _partition(readings: tuple[Reading, ...], noise: Noise, strays: tuple[Reading, ...]) -> Fit:
    """Try every single step; then start from a step in every gap, and drop the weakest in turn."""
    fits = [Fit(split, noise, strays) for split in Level(readings).splits()]
    by_position = itertools.groupby(readings, key=lambda reading: reading[0])
    fit = Fit(tuple(Level(tuple(runs)) for _, runs in by_position), noise, strays)
    while len(fit.levels) > 2:
        fits.append(fit)
        fit = _likeliest(fit.merges())
    return _likeliest(fits)


def _likeliest(fits: list[Fit]) -> Fit:
    return max(fits, key=lambda fit: fit.score)

"""Explains the runs along a line of commits as a few flat levels, with the odd stray run.

An explanation is scored by its posterior probability, with the levels and the noise integrated out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from orchestrator.statistics.noise import Noise

_FURTHER_STEP = math.log(0.2)  # prior odds of one more step, anywhere on the line
_STRAY = math.log(0.02)  # prior odds that a run says nothing of its commit


class Reading(NamedTuple):
    """One run of one commit."""

    position: int
    value: float  # the logarithm of its figure, signed so that higher is better


class Drop(NamedTuple):
    """How much lower one level lies than another, in the units of a reading."""

    size: float
    error: float  # its standard error


@dataclass(frozen=True)
class Level:
    """The runs of neighbouring commits that are taken to be equally fast."""

    readings: tuple[Reading, ...]  # by position

    @cached_property
    def mean(self) -> float:
        return fmean(reading.value for reading in self.readings)

    @cached_property
    def squares(self) -> float:
        return sum((reading.value - self.mean) ** 2 for reading in self.readings)

    @property
    def first(self) -> int:
        return self.readings[0].position

    @property
    def last(self) -> int:
        return self.readings[-1].position

    def at(self, position: int) -> Level:
        """Only the runs of one commit."""
        return Level(tuple(reading for reading in self.readings if reading.position == position))

    def splits(self) -> list[tuple[Level, Level]]:
        """Every way to cut it in two between commits."""
        runs = self.readings
        cuts = [cut for cut in range(1, len(runs)) if runs[cut - 1].position < runs[cut].position]
        return [(Level(runs[:cut]), Level(runs[cut:])) for cut in cuts]

    def joined(self, later: Level) -> Level:
        return Level(self.readings + later.readings)


@dataclass(frozen=True)
class LevelFit:
    """One explanation of the runs: two or more levels. Step `i` lies between the levels `i` and `i + 1`."""

    levels: tuple[Level, ...]
    noise: Noise
    strays: tuple[Reading, ...] = ()

    @cached_property
    def dof(self) -> int:
        """The degrees of freedom of `sigma`."""
        return self._pooled_noise[1]

    @cached_property
    def sigma(self) -> float:
        """The noise of one run: what was known before, pooled with the scatter around the levels."""
        return self._pooled_noise[0]

    @cached_property
    def _pooled_noise(self) -> tuple[float, int]:
        dof = sum(len(level.readings) - 1 for level in self.levels)
        return self.noise.pooled(sum(level.squares for level in self.levels), dof)

    @cached_property
    def score(self) -> float:
        """The logarithm of its posterior probability, up to a constant."""
        scatter = math.lgamma(self.dof / 2) - self.dof / 2 * math.log(math.pi * self.dof * self.sigma**2)
        means = -sum(math.log(len(level.readings)) for level in self.levels) / 2
        span = self.levels[-1].last - self.levels[0].first
        gaps = [after.first - before.last for before, after in itertools.pairwise(self.levels)]
        steps = sum(math.log(gap / span) + _FURTHER_STEP for gap in gaps)
        return scatter + means + steps + _STRAY * len(self.strays)

    def drop_at(self, step: int) -> Drop:
        return self.drop_between(self.levels[step], self.levels[step + 1])

    def drop_between(self, before: Level, after: Level) -> Drop:
        error = self.sigma * math.sqrt(1 / len(before.readings) + 1 / len(after.readings))
        return Drop(before.mean - after.mean, error)

    def with_step_moved(self, step: int) -> list[LevelFit]:
        """The explanations that differ from this one only in the gap that holds the step, itself included."""
        splits = self._both_sides(step).splits()
        return [self._replacing(step, split) for split in splits]

    def with_a_step_removed(self) -> list[LevelFit]:
        return [self._replacing(step, [self._both_sides(step)]) for step in range(len(self.levels) - 1)]

    def _both_sides(self, step: int) -> Level:
        return self.levels[step].joined(self.levels[step + 1])

    def _replacing(self, step: int, levels: Sequence[Level]) -> LevelFit:
        """With `levels` in place of the two on either side of the step."""
        return LevelFit((*self.levels[:step], *levels, *self.levels[step + 2 :]), self.noise, self.strays)


def fit_levels(readings: Sequence[Reading], noise: Noise) -> LevelFit:
    """The likeliest explanation that has a step. The readings must cover two positions."""
    best = _partition(tuple(sorted(readings)), noise, ())
    while True:
        rivals = [_with_stray(best, reading) for reading in _possible_strays(best)]
        likeliest = _likeliest([best, *(rival for rival in rivals if rival)])
        if likeliest is best:
            return best
        best = likeliest


def _possible_strays(fit: LevelFit) -> list[Reading]:
    """The runs that are alone on their level, and the one that is farthest from its level."""
    alone = [level.readings[0] for level in fit.levels if len(level.readings) == 1]
    distances = [(abs(run.value - level.mean), run) for level in fit.levels for run in level.readings]
    _, farthest = max(distances)
    return [*alone, farthest]


def _with_stray(fit: LevelFit, stray: Reading) -> LevelFit | None:
    """The likeliest explanation once that run is set aside too."""
    rest = [reading for level in fit.levels for reading in level.readings]
    rest.remove(stray)
    if rest[0].position != fit.levels[0].first or rest[-1].position != fit.levels[-1].last:
        return None  # nothing could contradict an end's only run
    return _partition(tuple(rest), fit.noise, (*fit.strays, stray))


def _partition(readings: tuple[Reading, ...], noise: Noise, strays: tuple[Reading, ...]) -> LevelFit:
    """Cut the readings into the likeliest levels.

    It tries every single step; then it starts from a step in every gap, and removes the weakest in turn.
    """
    fits = [LevelFit(split, noise, strays) for split in Level(readings).splits()]
    by_position = itertools.groupby(readings, key=lambda reading: reading.position)
    fit = LevelFit(tuple(Level(tuple(runs)) for _, runs in by_position), noise, strays)
    while len(fit.levels) > 2:
        fits.append(fit)
        fit = _likeliest(fit.with_a_step_removed())
    return _likeliest(fits)


def _likeliest(fits: Sequence[LevelFit]) -> LevelFit:
    return max(fits, key=lambda fit: fit.score)

"""Which commits to measure next, and what the runs so far prove. Commits are positions on a line."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from orchestrator.statistics import student_t
from orchestrator.statistics.noise import Interval, Noise
from orchestrator.statistics.scale import TOLERANCE
from orchestrator.studies.bisection.levels import Drop, LevelFit, Reading, fit_levels

_CONFIDENCE = 0.93  # in a culprit, before it is named
_WORTH_A_SEARCH = 1.0  # standard errors of loss; below it the ends are measured again
_SLIGHT = 0.8  # of the smallest loss that is looked for
_PROVEN = 0.99  # one-sided confidence in a loss, or in there being none
_SUSPICION = 0.9  # the share of the prior that the suspects hold
_NEAR = 4  # commits; a run within this distance bears out a culprit or its parent
_FROM_AN_END = (0, 1, 2, 4, 8)  # how far inwards to look for a commit that stands in for an untestable end
_STRIDE = 4  # the factor by which the steps back from the bad end grow

Gap = tuple[int, int]  # two measured positions with no measured one between them


@dataclass(frozen=True)
class Loss:
    """A proven loss between two measured positions. Every position in between is untestable."""

    parent: int
    culprit: int
    confidence: float
    change: Interval  # percent, between the levels on either side; negative is worse


@dataclass(frozen=True)
class SearchState:
    """The positions to measure next. Where there are none, the search has ended as `end` says."""

    probes: tuple[int, ...] = ()
    losses: tuple[Loss, ...] = ()  # those proven so far, oldest first
    end: Literal["found", "no_loss", "untestable"] | None = None
    why: str = ""  # the purpose of the probes
    in_question: int = 0  # commits that may still be the culprit
    whole: Interval | None = None  # the last level against the first, in percent
    strays: tuple[Reading, ...] = ()


@dataclass(frozen=True)
class Search:
    """A noisy bisection. Position 0 is the oldest commit, and `size - 1` the bad end."""

    size: int
    noise: Noise = field(default_factory=Noise)
    least: float = TOLERANCE  # the smallest loss that matters
    starts_good: bool = True  # else a good end must be found
    goal: float | None = None  # the reading that a good end should reach, if a gate says so
    suspects: frozenset[int] = frozenset()
    width: int = 1  # probes a round
    readings: tuple[Reading, ...] = ()
    untestable: frozenset[int] = frozenset()

    def with_run(self, position: int, value: float | None) -> Search:
        """This search after one more run. A value of None makes the position untestable."""
        if value is None:
            return replace(self, untestable=self.untestable | {position})
        return replace(self, readings=(*self.readings, Reading(position, value)))

    @property
    def measured(self) -> set[int]:
        return {reading.position for reading in self.readings}

    def state(self) -> SearchState:
        """Measure the ends, make sure that they differ, and then locate each loss."""
        if state := self._measure_ends():
            return state
        fit = fit_levels(self.readings, self.noise)
        state = self._compare_ends(fit) or self._locate_losses(fit)
        whole = _as_percent(fit, fit.drop_between(fit.levels[0], fit.levels[-1]))
        return replace(state, whole=whole, strays=fit.strays)

    def _runs(self, position: int) -> int:
        return sum(reading.position == position for reading in self.readings)

    def _smallest_loss(self) -> float:
        """The smallest loss that is looked for. A series that is known to be quiet lowers it."""
        if self.noise.known:
            return min(self.least, max(0.01, 2.5 * self.noise.sigma))
        return self.least

    def _first_testable(self, positions: Iterable[int]) -> int | None:
        for position in positions:
            if position not in self.untestable or self._runs(position):
                return position
        return None

    def _measure_ends(self) -> SearchState | None:
        """The probes that the ends still need. None once both are measured."""
        inwards = [distance for distance in _FROM_AN_END if distance < self.size - 1]
        bad = self._first_testable(self.size - 1 - distance for distance in inwards)
        if bad is None:
            return SearchState(end="untestable")
        why = "end"
        if self.starts_good:
            good = self._first_testable(position for position in inwards if position < bad)
            if good is None:
                return SearchState(end="untestable")
            wanted = [bad, good]
        elif self._runs(bad):
            why = "step back"
            wanted = self._steps_back(bad)
        else:
            wanted = [bad]
        if probes := [position for position in wanted if not self._runs(position)]:
            return SearchState(tuple(probes[: self.width]), why=why, in_question=self.size - 1)
        if len(self.measured) < 2:
            return SearchState(end="untestable")
        return None

    def _steps_back(self, bad: int) -> list[int]:
        """Ever older commits to try as the good end, until one is clearly better than the bad end."""
        oldest = min(self.measured)
        if oldest < bad and self._has_good_end():
            return []
        candidates = []
        for power in range(1, 2 + self.size.bit_length()):
            aim = max(0, bad - _STRIDE**power)
            candidate = self._first_testable(range(aim, min(aim + len(_FROM_AN_END), oldest)))
            if candidate is not None and candidate not in candidates:
                candidates.append(candidate)
        return candidates

    def _has_good_end(self) -> bool:
        fit = fit_levels(self.readings, self.noise)
        first = fit.levels[0]
        last = fit.levels[-1]
        if self.goal is not None and max(first.mean, last.mean) < self.goal:
            return False
        drop = fit.drop_between(first, last)
        return drop.size >= max(self._smallest_loss(), 3 * drop.error)

    def _compare_ends(self, fit: LevelFit) -> SearchState | None:
        """Stop, or repeat the ends, unless they alone suggest a loss. One that looks slight must be proven.

        None means that a search is worth its runs. This is asked again before each round.
        """
        first = fit.levels[0]
        last = fit.levels[-1]
        drop = fit.drop_between(first.at(first.first), last.at(last.last))
        margin = _proof_margin(fit, drop)
        if drop.size >= margin:
            return None
        if drop.size + margin < self._smallest_loss():
            return SearchState(end="no_loss")
        is_slight = fit.drop_between(first, last).size < _SLIGHT * self._smallest_loss()
        if is_slight or drop.size < _WORTH_A_SEARCH * drop.error:
            return self._repeat(first.first, last.last)
        return None

    def _locate_losses(self, fit: LevelFit) -> SearchState:
        """Work on the largest loss that is not yet pinned to a commit."""
        losses: list[Loss] = []
        for step in sorted(range(len(fit.levels) - 1), key=fit.drop_at, reverse=True):
            if losses and fit.drop_at(step).size < self._smallest_loss():
                break
            located = self._locate(fit, step)
            if isinstance(located, SearchState):
                return replace(located, losses=tuple(losses))
            losses = sorted([*losses, located], key=lambda loss: loss.culprit)
        return SearchState(losses=tuple(losses), end="found")

    def _repeat(self, *positions: int) -> SearchState:
        """Measure these positions again, the one with the fewest runs first."""
        testable = [position for position in positions if position not in self.untestable]
        if not testable:
            return SearchState(end="untestable")
        return SearchState(tuple(sorted(testable, key=self._runs)[: self.width]), why="repeat")

    def _locate(self, fit: LevelFit, step: int) -> Loss | SearchState:
        """The loss at one step of the fit, or the probes that it still needs."""
        gaps = _gap_probabilities(fit, step, self._smallest_loss())
        parent = fit.levels[step].last
        culprit = fit.levels[step + 1].first
        if any(position not in self.untestable for position in range(parent + 1, culprit)):
            return self._bisect(gaps, self.suspects)
        if gaps[parent, culprit] < _CONFIDENCE:
            return self._bisect(gaps, frozenset())
        if probes := self._confirming_probes(fit, step):
            return SearchState(tuple(probes[: self.width]), why="confirm", in_question=culprit - parent)
        drop = fit.drop_at(step)
        if drop.size < _proof_margin(fit, drop):
            return self._repeat(parent, culprit)
        return Loss(parent, culprit, gaps[parent, culprit], _as_percent(fit, drop))

    def _confirming_probes(self, fit: LevelFit, step: int) -> list[int]:
        """A neighbour on each side of the step that rests on a lone run.

        One stray run can lead a search to its own commit.
        """
        before = [reading.position for reading in reversed(fit.levels[step].readings)]
        after = [reading.position for reading in fit.levels[step + 1].readings]
        if after[0] in self.suspects:
            return []
        probes = []
        for side, direction in ((before, -1), (after, 1)):
            if len(side) > 1 and abs(side[1] - side[0]) > _NEAR:
                neighbours = (side[0] + direction * distance for distance in range(1, _NEAR + 1))
                neighbour = self._first_testable(neighbours)
                if neighbour is not None and not self._runs(neighbour):
                    probes.append(neighbour)
        return probes

    def _bisect(self, gaps: Mapping[Gap, float], suspects: frozenset[int]) -> SearchState:
        """The probes that cut the culprit's probability into equal parts."""
        probabilities = self._culprit_probabilities(gaps, suspects)
        up_to = dict(zip(probabilities, itertools.accumulate(probabilities.values()), strict=True))
        testable = [position for position in up_to if position not in self.untestable]
        preference = {position: self._preference(position, suspects) for position in testable}
        cuts = [0.0, 1.0]  # where the probability is cut already
        probes = []
        for part in range(1, self.width + 1):
            aim = part / (self.width + 1)
            gains = {
                position: min(up_to[position] / aim, (1 - up_to[position]) / (1 - aim)) * preference[position]
                for position in testable
                if min(abs(up_to[position] - cut) for cut in cuts) > 1e-3
            }
            if gains:
                best = max(gains, key=gains.__getitem__)
                probes.append(best)
                cuts.append(up_to[best])
        if not probes:
            return self._repeat(*max(gaps, key=gaps.__getitem__))
        why = "repeat" if all(self._runs(position) for position in probes) else "bisect"
        return SearchState(tuple(probes), why=why, in_question=self._in_question(gaps))

    def _in_question(self, gaps: Mapping[Gap, float]) -> int:
        """How many commits it takes to hold 99% of the culprit's probability."""
        likeliest_first = sorted(self._culprit_probabilities(gaps, frozenset()).values(), reverse=True)
        return 1 + sum(total < 0.99 for total in itertools.accumulate(likeliest_first))

    def _culprit_probabilities(self, gaps: Mapping[Gap, float], suspects: frozenset[int]) -> dict[int, float]:
        """For each position, the probability that it is the culprit."""
        favour = _SUSPICION / (1 - _SUSPICION) * self.size / max(1, len(suspects))
        weights = {}
        for (start, end), probability in gaps.items():
            for position in range(start + 1, end + 1):
                weights[position] = probability / (end - start)
                if position in suspects:
                    weights[position] *= favour
        total = sum(weights.values())
        return {position: weight / total for position, weight in weights.items()}

    def _preference(self, position: int, suspects: frozenset[int]) -> float:
        """A probe's weight: more for a suspect and its parent, less for a repeat or near broken commits."""
        weight = 1.5 if position in suspects or position + 1 in suspects else 1.0
        if self._runs(position):
            return 0.9 * weight
        if not self.untestable:
            return weight
        measured = sorted(self.measured)
        index = bisect.bisect(measured, position)
        distances = [
            abs(broken - position)
            for broken in self.untestable
            if measured[index - 1] < broken < measured[index]
        ]
        if len(distances) <= 2:
            return weight
        return weight * min(1, min(distances) / (len(distances) - 1) ** 2)


def _gap_probabilities(fit: LevelFit, step: int, smallest: float) -> dict[Gap, float]:
    """The probability that a step of `smallest` or more lies in each gap between measured positions."""
    seen = fit.drop_at(step)
    smallest = min(smallest, seen.size + seen.error)
    odds = {}
    for moved in fit.with_step_moved(step):
        drop = moved.drop_at(step)
        large_enough = math.erfc((smallest - drop.size) / drop.error / math.sqrt(2))
        gap = (moved.levels[step].last, moved.levels[step + 1].first)
        odds[gap] = math.exp(moved.score - fit.score) * large_enough
    total = sum(odds.values())
    return {gap: value / total for gap, value in odds.items()}


def _proof_margin(fit: LevelFit, drop: Drop) -> float:
    """How far noise alone could carry the drop."""
    return student_t.quantile(_PROVEN, fit.dof) * drop.error


def _as_percent(fit: LevelFit, drop: Drop) -> Interval:
    return Interval.percent(-drop.size, student_t.quantile(0.975, fit.dof) * drop.error)

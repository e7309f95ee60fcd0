"""Which commits to measure next, and what the runs so far prove. Commits are positions on a line."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.statistics import student_t
from orchestrator.statistics.baseline import TOLERANCE
from orchestrator.studies.bisection.levels import Fit, Reading, explain
from orchestrator.studies.noise import Interval, Noise

_CONFIDENCE = 0.93  # in a culprit, before it is named
_WORTH_A_SEARCH = 1.0  # standard errors of loss; below it the ends are measured again
_SLIGHT = 0.8  # of the smallest loss that is looked for
_PROVEN = 0.99  # one-sided confidence in a loss, or in there being none
_SUSPICION = 0.9  # the share of the prior that the suspects hold
_NEAR = 4  # commits; a run within this distance bears out a culprit or its parent
_TRIES_AT_AN_END = 5
_STRIDE = 4  # the factor by which the steps back from the bad end grow


@dataclass(frozen=True)
class Step:
    """A loss between two measured positions. Every position in between is untestable."""

    parent: int
    culprit: int
    confidence: float
    change: Interval  # percent, between the levels on either side; negative is worse


@dataclass(frozen=True)
class Advice:
    """The positions to measure next. Where there are none, the search has ended as `end` says."""

    probes: tuple[int, ...] = ()
    steps: tuple[Step, ...] = ()  # those proven so far, oldest first
    end: Literal["found", "no_loss", "untestable"] | None = None
    why: str = ""
    in_question: int = 0  # commits that may still be the culprit
    whole: Interval | None = None  # the last level against the first
    strays: tuple[Reading, ...] = ()


@dataclass(frozen=True)
class Search:
    """Position 0 is the oldest commit, and `size - 1` the bad end."""

    size: int
    noise: Noise = Noise()  # noqa: RUF009
    least: float = TOLERANCE  # the smallest loss that matters
    starts_good: bool = True  # else a good end must be found
    goal: float | None = None  # the reading that a good end should reach, if a gate says so
    suspects: frozenset[int] = frozenset()
    width: int = 1  # probes a round
    readings: tuple[Reading, ...] = ()
    untestable: frozenset[int] = frozenset()

    def told(self, position: int, reading: float | None) -> Search:
        if reading is not None:
            return replace(self, readings=(*self.readings, (position, reading)))
        return replace(self, untestable=self.untestable | {position})

    def advise(self) -> Advice:
        if advice := self._find_ends():
            return advice
        fit = explain(self.readings, self.noise)
        whole = _percent(fit, *fit.fall(fit.levels[0], fit.levels[-1]))
        return replace(self._doubt_ends(fit) or self._follow(fit), whole=whole, strays=fit.strays)

    def _runs(self, position: int) -> int:
        return sum(place == position for place, _ in self.readings)

    def _margin(self) -> float:
        """A loss that is smaller than this is not looked for."""
        return min(self.least, max(0.01, 2.5 * self.noise.sigma)) if self.noise.known else self.least

    def _find_ends(self) -> Advice | None:
        inwards = [d for d in (0, *(2**n for n in range(_TRIES_AT_AN_END - 1))) if d < self.size - 1]
        bad = self._testable([self.size - 1 - distance for distance in inwards])
        if bad is None:
            return Advice(end="untestable")
        if self.starts_good:
            good = self._testable([position for position in inwards if position < bad])
            if good is None:
                return Advice(end="untestable")
            wanted, why = [bad, good], "end"
        else:
            wanted, why = ([bad], "end") if not self._runs(bad) else (self._strides(bad), "step back")
        if probes := [position for position in wanted if not self._runs(position)]:
            return Advice(tuple(probes[: self.width]), why=why, in_question=self.size - 1)
        return Advice(end="untestable") if len({place for place, _ in self.readings}) < 2 else None

    def _testable(self, positions: Sequence[int]) -> int | None:
        return next((p for p in positions if p not in self.untestable or self._runs(p)), None)

    def _strides(self, bad: int) -> list[int]:
        """Ever older commits, until one is clearly better than the bad end."""
        oldest = min(self.readings)[0]
        if oldest < bad and self._has_good_end():
            return []
        places = (max(0, bad - _STRIDE**power) for power in range(1, 2 + self.size.bit_length()))
        stands_in = (self._testable(range(p, min(p + _TRIES_AT_AN_END, oldest))) for p in places)
        return list(dict.fromkeys(p for p in stands_in if p is not None))

    def _has_good_end(self) -> bool:
        fit = explain(self.readings, self.noise)
        first, last = fit.levels[0], fit.levels[-1]
        if self.goal is not None and max(first.mean, last.mean) < self.goal:
            return False
        loss, error = fit.fall(first, last)
        return loss >= max(self._margin(), 3 * error)

    def _doubt_ends(self, fit: Fit) -> Advice | None:
        """Before and during a search, the ends alone must suggest a loss, and prove one that looks slight."""
        first, last = fit.levels[0], fit.levels[-1]
        loss, error = fit.fall(first.at(first.first), last.at(last.last))
        if loss >= (reach := _reach(fit, error)):
            return None
        if loss + reach < self._margin():
            return Advice(end="no_loss")
        if loss < _WORTH_A_SEARCH * error or fit.fall(first, last)[0] < _SLIGHT * self._margin():
            return self._again(first.first, last.last)
        return None

    def _follow(self, fit: Fit) -> Advice:
        """Work on the largest loss that is not yet pinned to a commit."""
        steps: list[Step] = []
        for index in sorted(range(len(fit.levels) - 1), key=fit.loss, reverse=True):
            if steps and fit.loss(index)[0] < self._margin():
                break
            found = self._pin(fit, index)
            if isinstance(found, Advice):
                return replace(found, steps=tuple(steps))
            steps = sorted([*steps, found], key=lambda step: step.culprit)
        return Advice(steps=tuple(steps), end="found")

    def _again(self, *positions: int) -> Advice:
        usable = [p for p in positions if p not in self.untestable]
        if not usable:
            return Advice(end="untestable")
        return Advice(tuple(sorted(usable, key=self._runs)[: self.width]), why="repeat")

    def _pin(self, fit: Fit, index: int) -> Step | Advice:
        gaps = _gap_chances(fit, index, self._margin())
        parent, culprit = fit.levels[index].last, fit.levels[index + 1].first
        confidence = gaps[parent, culprit]
        adjacent = all(position in self.untestable for position in range(parent + 1, culprit))
        if not adjacent or confidence < _CONFIDENCE:
            return self._split(gaps, self.suspects if not adjacent else frozenset())
        if probes := list(self._second_opinions(fit, index)):
            return Advice(tuple(probes[: self.width]), why="confirm", in_question=culprit - parent)
        loss, error = fit.loss(index)
        if loss < _reach(fit, error):
            return self._again(parent, culprit)
        return Step(parent, culprit, confidence, _percent(fit, loss, error))

    def _second_opinions(self, fit: Fit, index: int) -> Iterator[int]:
        """One stray run can lead a search to its own commit, so no side may rest on a lone run."""
        before, after = ([place for place, _ in level.readings] for level in fit.levels[index : index + 2])
        if after[0] in self.suspects:
            return
        for side, way in ((before[::-1], -1), (after, 1)):
            if len(side) > 1 and abs(side[1] - side[0]) > _NEAR:
                beyond = self._testable([side[0] + way * distance for distance in range(1, _NEAR + 1)])
                if beyond is not None and not self._runs(beyond):
                    yield beyond

    def _split(self, gaps: Mapping[tuple[int, int], float], suspects: frozenset[int]) -> Advice:
        """The probes that cut the culprit's probability into equal parts."""
        chances = self._chances(gaps, suspects)
        older = dict(zip(chances, itertools.accumulate(chances.values()), strict=True))
        worth = {p: self._promise(p, suspects) for p in older if p not in self.untestable}
        marks, probes = [0.0, 1.0], []
        for part in range(1, self.width + 1):
            aim = part / (self.width + 1)
            gain = {p: min(older[p] / aim, (1 - older[p]) / (1 - aim)) * worth[p] for p in worth}
            useful = [p for p in gain if min(abs(older[p] - mark) for mark in marks) > 1e-3]
            if useful:
                probes.append(max(useful, key=gain.__getitem__))
                marks.append(older[probes[-1]])
        if not probes:
            return self._again(*max(gaps, key=gaps.__getitem__))
        why = "repeat" if all(map(self._runs, probes)) else "bisect"
        likely = itertools.accumulate(sorted(self._chances(gaps, frozenset()).values(), reverse=True))
        return Advice(tuple(probes), why=why, in_question=1 + sum(mass < 0.99 for mass in likely))

    def _chances(self, gaps: Mapping[tuple[int, int], float], suspects: frozenset[int]) -> dict[int, float]:
        """For each position, the probability that it is the culprit."""
        favour = _SUSPICION / (1 - _SUSPICION) * self.size / max(1, len(suspects))
        weights = {
            position: chance / (end - start) * (favour if position in suspects else 1)
            for (start, end), chance in gaps.items()
            for position in range(start + 1, end + 1)
        }
        total = sum(weights.values())
        return {position: weight / total for position, weight in weights.items()}

    def _promise(self, position: int, suspects: frozenset[int]) -> float:
        """Favours a suspect and its parent, a new commit, and one far from a stretch that is broken."""
        promise = 1.5 if position in suspects or position + 1 in suspects else 1.0
        if self._runs(position):
            return 0.9 * promise
        if not self.untestable:
            return promise
        places = sorted(place for place, _ in self.readings)
        gap = bisect.bisect(places, position)
        broken = [abs(p - position) for p in self.untestable if places[gap - 1] < p < places[gap]]
        return promise * min(1, min(broken) / (len(broken) - 1) ** 2) if len(broken) > 2 else promise


def _gap_chances(fit: Fit, step: int, least: float) -> dict[tuple[int, int], float]:
    """The probability that a step of `least` or more lies in each gap between measured positions."""
    odds = {}
    least = min(least, sum(fit.loss(step)))
    for move in fit.moves(step):
        loss, error = move.loss(step)
        large_enough = math.erfc((least - loss) / error / math.sqrt(2))
        odds[move.levels[step].last, move.levels[step + 1].first] = (
            math.exp(move.score - fit.score) * large_enough
        )
    total = sum(odds.values())
    return {gap: value / total for gap, value in odds.items()}


def _reach(fit: Fit, error: float) -> float:
    return student_t.quantile(_PROVEN, fit.scatter[1]) * error


def _percent(fit: Fit, loss: float, error: float) -> Interval:
    return Interval.percent(-loss, student_t.quantile(0.975, fit.scatter[1]) * error)

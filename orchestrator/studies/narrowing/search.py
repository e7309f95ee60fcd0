"""Which of a culprit's changes to take back next. It is a pure function of the runs so far.

The search keeps a set of changes whose taking back restores the speed, and a part of it that does not, and
halves what lies between them: by file, then by hunk, then by edit. That ends at one needed change, or at a
few that build only together. If those alone do not restore the speed, it looks for a further one.

These steps compare a run with the parent's earlier level. The answer does not: the final set, and that set
less each of its parts, run in one job with the parent.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Changes = frozenset[int]  # by their positions in the culprit

_MOST_SPLITS = 24  # that are tried of the same files or hunks. Each one that fails has cost a build
_MOST_VOTES = 5
_DOUBT = 1.5  # a run within so many times the noise of the margin does not decide alone


class Probe(NamedTuple):
    """A run of the culprit with some changes taken back."""

    changes: Changes
    with_parent: bool = False  # in one job


@dataclass(frozen=True)
class Run:
    """A probe that has run. Its readings are on a scale on which higher is better."""

    changes: Changes
    reading: float | None  # None where it did not build, or gave no valid figure
    parent: float | None = None  # of the same job
    has_crashed: bool = False  # it built, and failed after its servers had started


@dataclass(frozen=True)
class Levels:
    """What the hunt has learnt, on the scale of the readings."""

    parent: float
    culprit: float
    noise: float
    least: float  # the smallest loss that matters

    @property
    def margin(self) -> float:
        """How far below the parent a run may be, and count as restored."""
        return min((self.parent - self.culprit) / 2, max(self.least, 3 * self.noise))


class _Vote(NamedTuple):
    shortfall: float  # against the parent
    is_paired: bool


class _Unmeasured(Exception):
    """The search has come to a probe that must run before it can go on."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe


class Search:
    """One culprit's search. `groups` gives each change its file, and then its hunk."""

    def __init__(self, groups: Sequence[Sequence[Hashable]], levels: Levels, runs: Sequence[Run]) -> None:
        self._groups = [(*keys, position) for position, keys in enumerate(groups)]
        self._levels = levels
        self._everything = frozenset(range(len(groups)))
        self._votes = _votes(runs, levels)
        measured = {run.changes for run in runs if run.reading is not None}
        self._untestable = {run.changes for run in runs} - measured
        self._tries = Counter(run.changes for run in runs)
        self._crashed = {run.changes for run in runs if run.has_crashed}

    def outcome(self) -> Probe | Changes:
        """The probe that must run next, or else the fewest changes that restore the speed."""
        try:
            return self._fewest()
        except _Unmeasured as unmeasured:
            return unmeasured.probe

    def _fewest(self) -> Changes:
        restoring = self._everything
        parts: list[Changes] = []
        needed: Changes = frozenset()
        while not parts or not self._restores(needed, final=True):
            too_few, restoring = self._close_in(needed, restoring)
            parts.append(restoring - too_few)
            needed |= parts[-1]
        for part in parts:  # a stray run may have made one seem needed
            if self._restores(needed - part, final=True):
                needed -= part
        return needed

    def _close_in(self, too_few: Changes, restoring: Changes) -> tuple[Changes, Changes]:
        """Move two sets towards each other, until none between them can be tested."""
        while True:
            for split in self._splits(restoring - too_few):
                restores = self._restores(too_few | split)
                if restores is not None:
                    break
            else:
                return too_few, restoring
            if restores:
                restoring = too_few | split
            else:
                too_few |= split

    def _splits(self, changes: Changes) -> Iterator[Changes]:
        """Parts of these changes, the most telling first: of whole files, of whole hunks, and of edits."""
        for depth in range(1, len(self._groups[0]) + 1):
            units: dict[Hashable, set[int]] = {}
            for position in sorted(changes):
                units.setdefault(self._groups[position][:depth], set()).add(position)
            yield from itertools.islice(_windows([frozenset(unit) for unit in units.values()]), _MOST_SPLITS)

    def _restores(self, changes: Changes, *, final: bool = False) -> bool | None:
        """Whether taking these changes back restores the speed. None if that cannot be tested.

        A `final` answer is measured beside the parent. One clear run decides, unless another contradicts it
        or it is a final no, which a stray run would give too. Otherwise one answer must lead by two runs.
        Nor does one crash decide a final answer, since it may be flaky.
        """
        if changes == self._everything or not changes:
            return bool(changes)
        if changes in self._untestable:
            if final and changes in self._crashed and self._tries[changes] == 1:
                raise _Unmeasured(Probe(changes, with_parent=True))
            return None
        votes = self._votes.get(changes, [])
        paired = [vote for vote in votes if vote.is_paired]
        is_beside_parent = final or bool(paired)
        shortfalls = [vote.shortfall for vote in (paired if is_beside_parent else votes)]
        answers = [shortfall <= self._levels.margin for shortfall in shortfalls]
        lead = answers.count(True) - answers.count(False)
        if len(answers) == 1:
            is_clear = abs(shortfalls[0] - self._levels.margin) > _DOUBT * self._levels.noise
            agrees = all((vote.shortfall <= self._levels.margin) == answers[0] for vote in votes)
            if is_clear and agrees and (answers[0] or not final):
                return answers[0]
        if abs(lead) >= 2 or (lead and len(answers) >= _MOST_VOTES):
            return lead > 0
        raise _Unmeasured(Probe(changes, is_beside_parent))


def _windows(units: Sequence[Changes]) -> Iterator[Changes]:
    """Runs of neighbouring units, each with its complement: about half of the changes, a quarter, and so on.

    The first half serves unless it does not build. Then a later window holds both or neither of two changes
    that need each other.
    """
    everything: Changes = frozenset().union(*units)
    seen = {frozenset(), everything}
    size = len(everything)
    while size > 1:
        size //= 2
        for start in range(0, len(units), max(1, len(units) * size // len(everything) // 2)):
            window: Changes = frozenset()
            for unit in (*units[start:], *units[:start]):
                if window and len(window) + len(unit) / 2 > size:
                    break
                window |= unit
            for split in (window, everything - window):
                if split not in seen:
                    seen.add(split)
                    yield split


def _votes(runs: Sequence[Run], levels: Levels) -> dict[Changes, list[_Vote]]:
    """How far each set fell short of the parent, in each of its runs that can be trusted.

    A pair whose parent is off its level is set aside as a stray. If the next pair's parent is as far off,
    the machine has changed: that is the new level, and no earlier run without a parent counts.
    """
    level = levels.parent
    counted: list[tuple[Changes, _Vote]] = []
    off_level: float | None = None
    for run in runs:
        if run.reading is None:
            continue
        if run.parent is None:
            counted.append((run.changes, _Vote(level - run.reading, is_paired=False)))
            continue
        if abs(run.parent - level) > levels.margin:
            if off_level is None or abs(run.parent - off_level) > levels.margin:
                off_level = run.parent
                continue
            level = (run.parent + off_level) / 2
            counted = [(changes, vote) for changes, vote in counted if vote.is_paired]
        off_level = None
        counted.append((run.changes, _Vote(run.parent - run.reading, is_paired=True)))
    votes: dict[Changes, list[_Vote]] = {}
    for changes, vote in counted:
        votes.setdefault(changes, []).append(vote)
    return votes

"""A hunt's trials, given to its searches: one pass without the fixes, and one with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.studies.bisection.design import FIXED, Hunt
from orchestrator.studies.bisection.search import Search, SearchState
from orchestrator.studies.trials import Trial, TrialLog


@dataclass(frozen=True)
class SearchPass:
    """One search along a part of the line."""

    start: int  # the position on the line of the search's position 0
    names: tuple[str, ...]  # of the trial at each of the search's positions
    search: Search
    state: SearchState

    @property
    def next_probes(self) -> list[str]:
        """The names of the trials to measure next."""
        return [self.names[position] for position in self.state.probes]

    def untested_ends(self) -> list[str]:
        """Which of "good" and "bad" could not be measured."""
        never_measured = self.search.untestable - self.search.measured
        ends = []
        if self.search.starts_good and 0 in never_measured:
            ends.append("good")
        if self.search.size - 1 in never_measured:
            ends.append("bad")
        return ends


def passes_so_far(hunt: Hunt, log: TrialLog) -> list[SearchPass]:
    """The first pass, and once that has a culprit, a second one that carries the fixes from there on."""
    limit = hunt.criterion.limit
    search = Search(
        size=len(hunt.line),
        noise=log.noise,
        least=hunt.criterion.least,
        starts_good=hunt.request.good is not None,
        goal=hunt.reading(limit) if limit else None,
        suspects=frozenset(hunt.suspects),
        width=hunt.request.parallel,
    )
    first = _replay(hunt, log.counted, search, 0, [commit.sha for commit in hunt.line])
    if not hunt.request.fixes or first.state.end != "found":
        return [first]

    loss = first.state.losses[0]
    start = loss.parent
    names = [first.names[start], *(name + FIXED for name in first.names[start + 1 :])]
    suspects = frozenset(position - start for position in (loss.culprit, *hunt.suspects) if position > start)
    search = replace(search, size=len(names), starts_good=True, suspects=suspects)
    return [first, _replay(hunt, log.counted, search, start, names)]


def _replay(
    hunt: Hunt, trials: Sequence[Trial], search: Search, start: int, names: Sequence[str]
) -> SearchPass:
    """Give the search those trials that belong to it."""
    positions = {name: position for position, name in enumerate(names)}
    for trial in trials:
        if trial.name in positions:
            value = hunt.reading(trial.value) if trial.valid and trial.value else None
            search = search.with_run(positions[trial.name], value)
    return SearchPass(start, tuple(names), search, search.state())

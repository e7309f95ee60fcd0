"""A hunt's trials, given to its searches. The first pass searches the range; its culprits may call for more.

A merge leads into its branch. A culprit that the tip has reverted leads to a pass without its change. The
fixes get a pass of their own. Nothing here is stored: each round works it out again from the trials.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.sources.commit_graph import CommitGraph
from orchestrator.sources.repository import Commit
from orchestrator.studies.bisection import names, patch_ranges, reverts
from orchestrator.studies.bisection.design import Hunt, distinct_trees
from orchestrator.studies.bisection.hypotheses import Reading
from orchestrator.studies.bisection.names import FIXED, Change, short
from orchestrator.studies.bisection.patch_ranges import Stretch
from orchestrator.studies.bisection.search import Loss, Search, SearchState, smallest_loss
from orchestrator.studies.trials import TrialLog


@dataclass(frozen=True)
class Line:
    """The commits that one pass searches."""

    commits: tuple[Commit, ...]
    suffixes: tuple[str, ...]  # of the trials' names, by position
    start: int = 0  # the position of its good end
    merge: int | None = None  # for a branch, the position on the hunt's line that brought it in

    def name(self, position: int) -> str:
        """The name of the trial that measures a position."""
        return self.commits[position].sha + self.suffixes[position]


@dataclass(frozen=True)
class SearchPass:
    """One search along a line."""

    line: Line
    search: Search
    state: SearchState
    lacking: tuple[Stretch, ...]  # the commits that it leaves out for want of a patch

    @property
    def next_probes(self) -> list[str]:
        """The names of the trials to measure next."""
        return [self.line.name(position) for position in self.state.probes]

    def untested_ends(self) -> list[str]:
        """Which of "good" and "bad" could not be measured."""
        never_measured = self.search.untestable - self.search.measured
        ends = []
        if self.search.starts_good and self.line.start in never_measured:
            ends.append("good")
        if self.search.size - 1 in never_measured:
            ends.append("bad")
        return ends


@dataclass(frozen=True)
class Finding:
    """A confirmed loss, and where the hunt came upon it."""

    within: SearchPass
    loss: Loss
    outer: Finding | None = None  # that of the merge whose branch it is in

    @property
    def candidates(self) -> tuple[Commit, ...]:
        return self.within.line.commits[self.loss.parent + 1 : self.loss.culprit + 1]

    @property
    def change(self) -> Change:
        commits = self.within.line.commits
        return Change(commits[self.loss.parent].sha, commits[self.loss.culprit].sha)

    @property
    def outermost(self) -> Finding:
        """The finding on the hunt's own line that led to this one."""
        return self.outer.outermost if self.outer else self

    def overlaps(self, other: Finding) -> bool:
        return not set(self.candidates).isdisjoint(other.candidates)


@dataclass
class Course:
    """The passes that the trials so far call for, and what they have found."""

    hunt: Hunt
    log: TrialLog
    passes: list[SearchPass] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # without the fixes
    with_fixes: SearchPass | None = None
    findings_with_fixes: list[Finding] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @classmethod
    def so_far(cls, hunt: Hunt, log: TrialLog) -> Course:
        course = cls(hunt, log)
        course._follow()
        return course

    @property
    def current(self) -> SearchPass:
        return self.passes[-1]

    @property
    def is_waiting(self) -> bool:
        """Whether the current pass wants more runs. No other pass starts until it has ended."""
        return self.current.state.end is None

    def all_findings(self) -> list[Finding]:
        """Each culprit once, oldest first. Of one that the fixes do not cure, the finding without them."""
        new = [one for one in self.findings_with_fixes if not any(map(one.overlaps, self.findings))]
        return sorted(self.findings + new, key=lambda finding: finding.outermost.loss.culprit)

    def _follow(self) -> None:
        hunt = self.hunt
        limit = hunt.criterion.limit
        search = Search(
            size=len(hunt.line),
            noise=self.log.noise,
            smallest_loss=max(
                smallest_loss(hunt.least_drop, self.log.noise), hunt.drop_by_sampling(self.log)
            ),
            starts_good=hunt.request.good is not None,
            goal=hunt.reading(limit) if limit is not None else None,
            suspects=frozenset(hunt.suspects),
            width=hunt.request.parallel,
        )
        self.passes.append(self._replay(Line(hunt.line, ("",) * len(hunt.line)), search))
        self.findings = self._live_findings(self.current, None)
        if hunt.request.fixes and self.findings and not self.is_waiting:
            first = self.findings[0].outermost
            suffixes = [suffix + FIXED for suffix in first.within.line.suffixes]
            self.with_fixes = self._again(first, suffixes)
            self.passes.append(self.with_fixes)
            self.findings_with_fixes = self._live_findings(self.with_fixes, None)

    def _live_findings(self, one: SearchPass, outer: Finding | None) -> list[Finding]:
        """The pass's losses, each followed into its branch, but none that the line's end has reverted."""
        findings: list[Finding] = []
        for loss in one.state.losses:
            found = Finding(one, loss, outer)
            for finding in self._within_branches(found) or [found]:
                revert = self._revert_of(finding, found)
                if revert is not None and self.is_waiting:
                    return findings
                again = None if revert is None else self._search_without(finding, found, revert)
                if again:  # it has looked at all later commits anew
                    return findings + self._live_findings(again, outer)
                findings.append(finding)
        return findings

    def _within_branches(self, merge: Finding) -> list[Finding]:
        """The culprits in the branches that a culprit merged, if they account for most of its loss."""
        if len(merge.candidates) > 1:
            return []
        line, loss = merge.within.line, merge.loss
        half = loss.comparison.drop.size / 2
        for commits in _branches(self.hunt.repo, line.commits[loss.parent], line.commits[loss.culprit]):
            if self.is_waiting:
                break
            if commits is None:
                self.notices.append(f"The clone lacks the fork of the branch that {_named(merge)} merged.")
                continue
            suffixes = (line.suffixes[loss.culprit],) * len(commits)
            search = replace(
                merge.within.search,
                smallest_loss=max(half, merge.within.search.smallest_loss),
                starts_good=True,
                suspects=frozenset(self.hunt.suspects_among(commits)),
            )
            branch = self._replay(Line(commits, suffixes, merge=merge.outermost.loss.culprit), search)
            self.passes.append(branch)
            findings = self._live_findings(branch, merge)
            if sum(finding.loss.comparison.drop.size for finding in findings) >= half:
                return findings
            if not self.is_waiting:
                self.notices.append(_why_the_merge_stands(merge, branch))
        return []

    def _revert_of(self, finding: Finding, found: Finding) -> int | None:
        """The position, on the line where it was `found`, at which some files of a culprit are reverted."""
        line = found.within.line
        if any(finding.change in names.taken_back(suffix) for suffix in set(line.suffixes)):
            return None
        revert = reverts.reverted_part(self.hunt.repo, finding.change, self.hunt.line[-1].sha)
        if revert is None:
            return None
        return reverts.reverted_at(self.hunt.repo, line.commits, revert, found.loss.culprit)

    def _search_without(self, finding: Finding, found: Finding, revert: int) -> SearchPass | None:
        """Search again as if the revert had come at once. None where the culprit stands in spite of it."""
        line, culprit = found.within.line, found.loss.culprit
        suffixes = list(line.suffixes)
        suffixes[culprit:revert] = [names.without(one, finding.change) for one in suffixes[culprit:revert]]
        again = self._again(found, suffixes)
        reverter = short(line.commits[revert].sha)
        if culprit in again.search.untestable:
            self.notices.append(
                f"{reverter} reverts a part of {_named(finding)} that cannot be tested alone."
            )
            return None
        if any(Finding(again, loss).overlaps(found) for loss in again.state.losses):
            self.notices.append(f"{reverter} reverts a part of {_named(finding)}, but not its loss.")
            return None
        self.notices.append(f"{_named(finding)} was a loss too, but {reverter} has reverted it.")
        self.passes.append(again)
        return again

    def _again(self, found: Finding, suffixes: list[str]) -> SearchPass:
        """A search from a culprit's parent on, with other patches after it. The culprit is a suspect."""
        line, search, start = found.within.line, found.within.search, found.loss.parent
        line = replace(line, suffixes=(*line.suffixes[: start + 1], *suffixes[start + 1 :]), start=start)
        return self._replay(
            line, replace(search, starts_good=True, suspects=search.suspects | {found.loss.culprit})
        )

    def _replay(self, line: Line, search: Search) -> SearchPass:
        """Fit the search to the line, and give it those trials that belong to it."""
        positions = {line.name(position): position for position in range(line.start, len(line.commits))}
        counted = {id(trial) for trial in self.log.counted}
        trials = [
            (positions[trial.name], time, trial)
            for time, trial in enumerate(self.log.trials)
            if trial.name in positions and id(trial) in counted
        ]
        lacking = self._lacking(line, {position for position, _, _ in trials})
        excluded = frozenset(range(line.start)).union(*(stretch.positions for stretch in lacking))
        search = replace(
            search,
            size=len(line.commits),
            excluded=excluded,
            undoers=functools.partial(reverts.undoers, self.hunt.repo, line.commits),
            readings=tuple(
                Reading(
                    position, self.hunt.reading(trial.value), time, trial.folder if trial.paired else None
                )
                for position, time, trial in trials
                if trial.valid and trial.value is not None and position not in excluded
            ),
            failures=tuple(position for position, _, trial in trials if not trial.valid),
        )
        return SearchPass(line, search, search.state(), lacking)

    def _lacking(self, line: Line, probed: set[int]) -> tuple[Stretch, ...]:
        """The stretches of the line whose probes would lack a patch that they need."""
        lacking = []
        optional = len(self.hunt.request.patches)
        for suffix in dict.fromkeys(line.suffixes[line.start :]):
            patches = self.hunt.patches_for(suffix)
            for stretch in patch_ranges.stretches(self.hunt.repo, line.commits, patches, optional, probed):
                own = [one for one in stretch.positions if one >= line.start and line.suffixes[one] == suffix]
                if stretch.untestable and own:
                    lacking.append(replace(stretch, positions=range(own[0], own[-1] + 1)))
        return tuple(lacking)


@functools.lru_cache(maxsize=64)
def _branches(repo: str, parent: Commit, commit: Commit) -> list[tuple[Commit, ...] | None]:
    """The lines that a commit merged, each from its fork. None stands for one whose fork is unknown."""
    graph = CommitGraph(Path(repo))
    branches: list[tuple[Commit, ...] | None] = []
    for other in graph.parents(commit.sha):
        if other.tree != parent.tree:
            fork = graph.fork(parent.sha, other.sha)
            branches.append(distinct_trees(graph.line(fork, other.sha)) if fork else None)
    return [branch for branch in branches if branch is None or len(branch) > 1]


def _named(finding: Finding) -> str:
    return short(finding.change.culprit)


def _why_the_merge_stands(merge: Finding, branch: SearchPass) -> str:
    if branch.state.end == "untestable" or branch.untested_ends():
        return f"The branch that {_named(merge)} merged could not be measured, so the merge is named."
    return f"The branch that {_named(merge)} merged lacks that loss: it comes from the two sides together."

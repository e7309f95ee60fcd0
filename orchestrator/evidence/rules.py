"""An evidence rule against the logs of its role. The supervisor and the judge both use it."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.errors import Blame
from orchestrator.evidence import patterns
from orchestrator.evidence.patterns import Hit
from orchestrator.model.plan import CasePlan
from orchestrator.model.stage import Rule

Window = tuple[int, int | None]

# A pattern may take so much CPU time, and beyond that must keep to this speed.
_CPU_SECONDS = 4.0
_BYTES_PER_SECOND = 20e6


@dataclass(frozen=True)
class RankLog:
    role: str
    worker: str
    rank: int | None  # None where ranks share a file, and the line does not say whose it is
    path: str  # within the case's folder

    def __str__(self) -> str:
        return f"a rank of {self.worker}" if self.rank is None else f"{self.worker} rank {self.rank}"


class Violation(NamedTuple):
    rule: Rule
    code: str  # missing_marker or protocol_mismatch
    message: str
    advice: str
    log: RankLog | None = None
    hit: Hit | None = None
    blame: Blame = "product"


def rank_logs(case: CasePlan) -> list[RankLog]:
    return [RankLog(s.role, s.name, rank, s.log(rank)) for s in case.steps for rank in range(s.tasks)]


def window(rule: Rule, ready: int | None, stop: int | None) -> Window | None:
    """The bytes of a log that a rule looks at, given its size at readiness and when teardown began.

    None is an open end, or as a whole that the phase has not begun. What teardown prints is never forbidden.
    """
    end = stop if rule.ranks == "none" or rule.during != "run" else None
    if rule.during == "startup":
        return 0, end if ready is None else ready
    if rule.during == "benchmark":
        return None if ready is None else (ready, end)
    return 0, end


def covers(rule: Rule, log: RankLog) -> bool:
    return log.role == rule.role and (not isinstance(rule.ranks, tuple) or log.rank in (*rule.ranks, None))


def unreachable(rule: Rule, logs: Iterable[RankLog]) -> Violation | None:
    """A required line that no process of the case could print."""
    ranks = {log.rank for log in logs if log.role == rule.role}
    lacking = sorted(set(rule.ranks) - ranks) if isinstance(rule.ranks, tuple) else []
    if rule.ranks == "none" or (ranks and not lacking):
        return None
    what = f"{rule.role} rank {lacking[0]}" if ranks else rule.role
    message = f"rule {rule.name!r} is for {what}, which this run does not have"
    return Violation(rule, "missing_marker", message, "correct the rule's role or ranks", blame="definition")


def objection(rule: Rule, log: RankLog, hit: Hit, peer: tuple[RankLog, Hit] | None) -> Violation | None:
    """What is wrong with a line that matched. It must agree with `peer`, the line of another rank."""
    agree = re.compile(rule.log).groupindex if rule.agree is None else rule.agree
    faults = ["printed a forbidden line"] if rule.ranks == "none" else []
    faults += [
        f"has {group}={hit.groups[group]}, and {expected} is expected"
        for group, expected in rule.expect.items()
        if hit.groups[group] != expected
    ]
    faults += [
        f"has {group}={hit.groups[group]}, but {peer[0]} has {group}={peer[1].groups[group]}"
        for group in agree
        if peer and hit.groups[group] != peer[1].groups[group]
    ]
    if not faults:
        return None
    advice = "make the ranks run the intended build and settings, or correct the rule"
    return Violation(rule, "protocol_mismatch", f"rule {rule.name!r}: {log} {faults[0]}", advice, log, hit)


def missing(rule: Rule, what: str, log: RankLog) -> Violation:
    advice = "the path that prints this line did not run, or the log level hides it"
    when = "" if rule.during == "run" else f" during {rule.during}"
    return Violation(rule, "missing_marker", f"rule {rule.name!r} found {what}{when}", advice, log)


def too_slow(rule: Rule, log: RankLog) -> Violation:
    message = f"the pattern of rule {rule.name!r} is too slow to decide on the log of {log}"
    advice = "simplify the pattern: nested repeats such as (a+)+ backtrack without end"
    return Violation(rule, "missing_marker", message, advice, log, blame="definition")


def listed(logs: Sequence[RankLog]) -> str:
    ranks = {log.worker: [str(other.rank) for other in logs if other.worker == log.worker] for log in logs}
    return "; ".join(f"{worker} rank{'s' * (len(own) > 1)} {', '.join(own)}" for worker, own in ranks.items())


class Searcher:
    """A rule's pattern, with a bound on the time that it may take over all blocks. Raises TooSlowError."""

    def __init__(self, rule: Rule) -> None:
        self._pattern, self._credit = patterns.compiled(rule.log), _CPU_SECONDS

    def search(self, offset: int, block: bytes, limit: int | None, *, distinct: bool = False) -> list[Hit]:
        began = time.thread_time()
        hits = self._pattern.search(offset, block, limit, distinct=distinct)
        earned = len(block) / _BYTES_PER_SECOND + 0.01  # the last is for a live log that grows by little
        self._credit = min(_CPU_SECONDS, self._credit + earned) - (time.thread_time() - began)
        if self._credit < 0:
            raise patterns.TooSlowError
        return hits


class RuleState:
    """What one rule has seen so far, where each rank has a log of its own."""

    def __init__(self, rule: Rule, logs: Sequence[RankLog]) -> None:
        self.rule = rule
        self.logs = [log for log in logs if covers(rule, log)]
        self.seen: dict[RankLog, Hit] = {}
        self.breach = unreachable(rule, logs)  # one that no later line can mend
        self._searcher = Searcher(rule)

    def wants(self, log: RankLog) -> bool:
        """Whether more of this log can change the outcome."""
        undecided = log not in self.seen or bool(self.rule.expect)
        return covers(self.rule, log) and self.breach is None and undecided

    def feed(self, log: RankLog, offset: int, block: bytes, window: Window) -> None:
        """Look at the part of a block that lies in the window."""
        if not self.wants(log):
            return
        start, end = max(0, window[0] - offset), window[1]
        offset, block = offset + start, block[start : None if end is None else max(0, end - offset)]
        try:
            hits = self._searcher.search(offset, block, None if self.rule.expect else 1, distinct=True)
        except patterns.TooSlowError:
            self.breach = too_slow(self.rule, log)
            return
        for hit in hits:
            peer = None if log in self.seen else next(iter(self.seen.items()), None)
            if breach := objection(self.rule, log, hit, peer):
                self.breach = breach
                return
            self.seen.setdefault(log, hit)

    def absence(self) -> Violation | None:
        """What is missing, if the logs end here."""
        served = {log.worker for log in self.seen} if self.rule.ranks == "any" else set()
        absent = [log for log in self.logs if log not in self.seen and log.worker not in served]
        if not absent or self.rule.ranks == "none":
            return None
        return missing(self.rule, f"no line on {listed(absent)}", absent[0])

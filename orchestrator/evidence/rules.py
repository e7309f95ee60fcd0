"""An evidence rule against the logs of its role. The supervisor and the judge both use it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.evidence import patterns
from orchestrator.evidence.patterns import Hit
from orchestrator.model.plan import CasePlan
from orchestrator.model.stage import Rule

Window = tuple[int, int | None]


@dataclass(frozen=True)
class RankLog:
    role: str
    worker: str
    rank: int
    path: str  # within the case's folder

    def __str__(self) -> str:
        return f"{self.worker} rank {self.rank}"


class Breach(NamedTuple):
    code: str  # missing_marker or protocol_mismatch
    message: str
    log: RankLog
    hit: Hit | None = None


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


class Tally:
    """What one rule has seen so far."""

    def __init__(self, rule: Rule, logs: Iterable[RankLog]) -> None:
        self.rule = rule
        listed = rule.ranks if isinstance(rule.ranks, tuple) else None
        self.logs = [log for log in logs if log.role == rule.role and (listed is None or log.rank in listed)]
        self.seen: dict[RankLog, Hit] = {}
        self.breach: Breach | None = None  # one that no later line can mend
        self.too_slow = False
        self._agree = tuple(re.compile(rule.log).groupindex) if rule.agree is None else rule.agree

    def wants(self, log: RankLog) -> bool:
        """Whether more of this log can change the outcome."""
        return log in self.logs and self.breach is None and (log not in self.seen or bool(self.rule.expect))

    def feed(self, log: RankLog, offset: int, block: bytes, window: Window) -> None:
        """Look at the part of a block that lies in the window."""
        if not self.wants(log):
            return
        start, end = max(0, window[0] - offset), window[1]
        offset, block = offset + start, block[start : None if end is None else max(0, end - offset)]
        try:
            hits = patterns.compiled(self.rule.log).search(offset, block, None if self.rule.expect else 1)
        except patterns.TooSlowError:
            self.too_slow = True
            message = f"the pattern of rule {self.rule.name!r} is too slow to decide on the log of {log}"
            self.breach = Breach("missing_marker", message, log)
            return
        for hit in hits:
            if objection := self._objection(log, hit):
                self.breach = Breach("protocol_mismatch", f"rule {self.rule.name!r}: {objection}", log, hit)
                return
            self.seen.setdefault(log, hit)

    def _objection(self, log: RankLog, hit: Hit) -> str | None:
        if self.rule.ranks == "none":
            return f"{log} printed a forbidden line"
        for group, expected in self.rule.expect.items():
            if hit.groups[group] != expected:
                return f"{log} has {group}={hit.groups[group]}, and {expected} is expected"
        if log in self.seen or not self.seen:
            return None
        other, theirs = next(iter(self.seen.items()))
        for group in self._agree:
            if hit.groups[group] != theirs.groups[group]:
                return (
                    f"{log} has {group}={hit.groups[group]}, but {other} has {group}={theirs.groups[group]}"
                )
        return None

    def absence(self) -> Breach | None:
        """What is missing, if the logs end here."""
        if self.rule.ranks == "none":
            return None
        served = {log.worker for log in self.seen} if self.rule.ranks == "any" else set()
        absent = [log for log in self.logs if log not in self.seen and log.worker not in served]
        if not absent:
            return None
        ranks = {
            w: [str(log.rank) for log in absent if log.worker == w] for w in (log.worker for log in absent)
        }
        where = "; ".join(f"{w} rank{'s' * (len(rs) > 1)} {', '.join(rs)}" for w, rs in ranks.items())
        when = "" if self.rule.during == "run" else f" during {self.rule.during}"
        return Breach("missing_marker", f"rule {self.rule.name!r} found no line{when} on {where}", absent[0])

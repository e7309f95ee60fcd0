"""Follows the logs of a live case: its evidence rules, and its progress in requests and tokens."""

from __future__ import annotations

import collections
import contextlib
import re
import time
from pathlib import Path

from orchestrator.evidence import logs, patterns, rules
from orchestrator.evidence.rules import RankLog, RuleState, Violation
from orchestrator.model.plan import CasePlan, LoadPlan

_TURN = 0.5  # seconds of reading, after which the processes get the supervisor's attention again


class LogMonitor:
    """Reads the logs in rounds. A round takes in what they held when it began, in one turn or several."""

    def __init__(self, case: CasePlan, folder: Path) -> None:
        self.tokens: collections.Counter[str] = collections.Counter()  # by role
        self.requests = 0  # done in the present load
        self.requests_failed = False
        self.read_until = time.monotonic()  # all that was written before then has been read
        self._round_began = self.read_until
        self._round: dict[RankLog, int] = {}  # the logs that are still to be read, with their sizes
        self._folder = folder
        self._logs = rules.rank_logs(case)
        self._rules = [RuleState(rule, self._logs) for rule in case.evidence]
        self._token_counters = {
            step.log(0): [re.compile(counter.pattern) for counter in step.program.progress if not counter.url]
            for step in case.servers
        }
        self._offsets: dict[RankLog, int] = collections.defaultdict(int)
        self._sizes_when_ready: dict[str, int] = {}
        self._load: LoadPlan | None = None

    def sizes(self) -> dict[str, int]:
        """The present size of each log, by its path in the case's folder."""
        return {log.path: logs.size(self._folder / log.path) for log in self._logs}

    def begin_benchmark(self, sizes: dict[str, int]) -> None:
        """Mark where the start-up ends in each log."""
        self._sizes_when_ready = sizes

    def begin_load(self, load: LoadPlan) -> None:
        """Count the requests of this load from now on."""
        self._load = load
        self.requests = 0

    def violation(self) -> Violation | None:
        """Evidence that already rules out a valid result."""
        return next((state.violation for state in self._rules if state.violation), None)

    def absent_at_startup(self) -> Violation | None:
        """The first line that a rule requires of the start-up, and that has not been seen."""
        for state in self._rules:
            if state.rule.during == "startup" and (absence := state.absence()):
                return absence
        return None

    def read(self) -> bool:
        """Read for one turn. Gives whether the round is complete."""
        deadline = time.monotonic() + _TURN
        if not self._round:
            self._round_began = time.monotonic()
            self._round = {
                log: logs.size(self._folder / log.path) for log in self._logs if self._matters(log)
            }
        for log, size in list(self._round.items()):
            path = self._folder / log.path
            for offset, block in logs.blocks(path, self._offsets[log], size, growing=True):
                self._offsets[log] = offset + len(block)
                self._feed_rules(log, offset, block)
                self._count(log, block)
                if time.monotonic() > deadline:
                    return False
            del self._round[log]
            if self._is_client(log):  # a progress bar does not end the line of its latest count
                for _, unfinished_line in logs.blocks(path, self._offsets[log], size):
                    self._count(log, unfinished_line)
        self.read_until = self._round_began
        return True

    def _is_client(self, log: RankLog) -> bool:
        return self._load is not None and log.worker == self._load.step.name

    def _matters(self, log: RankLog) -> bool:
        if self._is_client(log) or self._token_counters.get(log.path):
            return True
        return any(state.wants(log) for state in self._rules)

    def _feed_rules(self, log: RankLog, offset: int, block: bytes) -> None:
        for state in self._rules:
            if within := rules.byte_range(state.rule, self._sizes_when_ready.get(log.path), None):
                state.feed(log, offset, block, within)

    def _count(self, log: RankLog, block: bytes) -> None:
        with contextlib.suppress(patterns.TooSlowError), patterns.cpu_limit():
            for counter in self._token_counters.get(log.path, ()):
                groups = (group for match in counter.finditer(logs.text(block)) for group in match.groups())
                self.tokens[log.role] += sum(map(_number, groups))
            if self._load and self._is_client(log):
                self._count_requests(self._load, logs.text(block))

    def _count_requests(self, load: LoadPlan, text: str) -> None:
        if load.done_log:
            done = max(map(_number, re.findall(load.done_log, text)), default=0)
            self.requests = min(max(self.requests, done), load.requests)
        if load.failed_log and re.search(load.failed_log, text):
            self.requests_failed = True


def _number(digits: str | None) -> int:
    """A count from a log, or 0 where it is none: lines that ran into each other can hold anything."""
    digits = (digits or "").replace(",", "")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0

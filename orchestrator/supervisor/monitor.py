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
    def __init__(self, case: CasePlan, folder: Path) -> None:
        self.tokens: collections.Counter[str] = collections.Counter()  # by role
        self.requests = 0
        self.requests_failed = False
        self.read_until = self._began = time.monotonic()  # all that was written before then has been read
        self._round: dict[RankLog, int] = {}
        self._folder = folder
        self._logs = rules.rank_logs(case)
        self._tallies = [RuleState(rule, self._logs) for rule in case.evidence]
        self._counters = {
            step.log(0): [re.compile(c.pattern) for c in step.program.progress if not c.url]
            for step in case.servers
        }
        self._read: dict[RankLog, int] = collections.defaultdict(int)
        self._ready: dict[str, int] = {}
        self._load: LoadPlan | None = None

    def sizes(self) -> dict[str, int]:
        return {log.path: logs.size(self._folder / log.path) for log in self._logs}

    def begin_benchmark(self, sizes: dict[str, int]) -> None:
        self._ready = sizes

    def begin_load(self, load: LoadPlan) -> None:
        self._load, self.requests = load, 0

    def breach(self) -> Violation | None:
        """Evidence that already rules out a valid result."""
        return next((tally.breach for tally in self._tallies if tally.breach), None)

    def absent_at_startup(self) -> Violation | None:
        return next(filter(None, (t.absence() for t in self._tallies if t.rule.during == "startup")), None)

    def read(self) -> bool:
        """Take in what the logs held when this round began. False if that takes a further turn."""
        deadline = time.monotonic() + _TURN
        if not self._round:
            self._began = time.monotonic()
            self._round = {
                log: logs.size(self._folder / log.path) for log in self._logs if self._matters(log)
            }
        for log, size in list(self._round.items()):
            for offset, block in logs.blocks(self._folder / log.path, self._read[log], size, growing=True):
                self._read[log] = offset + len(block)
                self._judge(log, offset, block)
                self._count(log, block)
                if time.monotonic() > deadline:
                    return False
            del self._round[log]
            if self._is_client(log):  # a progress bar does not end the line of its latest count
                for _, rest in logs.blocks(self._folder / log.path, self._read[log], size):
                    self._count(log, rest)
        self.read_until = self._began
        return True

    def _is_client(self, log: RankLog) -> bool:
        return self._load is not None and log.worker == self._load.step.name

    def _matters(self, log: RankLog) -> bool:
        counted = self._is_client(log) or self._counters.get(log.path)
        return bool(counted) or any(tally.wants(log) for tally in self._tallies)

    def _judge(self, log: RankLog, offset: int, block: bytes) -> None:
        for tally in self._tallies:
            if window := rules.window(tally.rule, self._ready.get(log.path), None):
                tally.feed(log, offset, block, window)

    def _count(self, log: RankLog, block: bytes) -> None:
        with contextlib.suppress(patterns.TooSlowError), patterns.cpu_limit():
            for counter in self._counters.get(log.path, ()):
                groups = (group for match in counter.finditer(logs.text(block)) for group in match.groups())
                self.tokens[log.role] += sum(map(_number, groups))
            if (load := self._load) and self._is_client(log):
                text = logs.text(block)
                if load.done_log:
                    done = max(map(_number, re.findall(load.done_log, text)), default=0)
                    self.requests = min(max(self.requests, done), load.requests)
                if load.failed_log and re.search(load.failed_log, text):
                    self.requests_failed = True


def _number(digits: str | None) -> int:
    """Lines that ran into each other can hold anything."""
    digits = (digits or "").replace(",", "")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0

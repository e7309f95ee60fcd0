"""Follows the logs of a live case: its evidence rules, and its progress in requests and tokens."""

from __future__ import annotations

import collections
import re
import time
from pathlib import Path

from orchestrator.evidence import logs, rules
from orchestrator.evidence.rules import Breach, RankLog, Tally
from orchestrator.model.plan import CasePlan, LoadPlan

_TURN = 0.5  # seconds of reading, after which the processes get the supervisor's attention again


class Monitor:
    def __init__(self, case: CasePlan, folder: Path) -> None:
        self.tokens: collections.Counter[str] = collections.Counter()  # by role
        self.requests = 0
        self.requests_failed = False
        self._folder = folder
        self._logs = rules.rank_logs(case)
        self._tallies = [Tally(rule, self._logs) for rule in case.evidence]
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

    def breach(self) -> Breach | None:
        """Evidence that already rules out a valid result."""
        return next((tally.breach for tally in self._tallies if tally.breach), None)

    def absent_at_startup(self) -> Breach | None:
        return next(filter(None, (t.absence() for t in self._tallies if t.rule.during == "startup")), None)

    def read(self) -> bool:
        """Take in what is new. False if there was more than one turn could take."""
        deadline = time.monotonic() + _TURN
        for log in sorted(filter(self._matters, self._logs), key=self._read.__getitem__):
            for offset, block in logs.blocks(self._folder / log.path, self._read[log], growing=True):
                self._read[log] = offset + len(block)
                self._judge(log, offset, block)
                self._count(log, block)
                if time.monotonic() > deadline:
                    return False
        return True

    def _matters(self, log: RankLog) -> bool:
        is_client = self._load is not None and log.worker == self._load.step.name
        return is_client or bool(self._counters.get(log.path)) or any(t.wants(log) for t in self._tallies)

    def _judge(self, log: RankLog, offset: int, block: bytes) -> None:
        for tally in self._tallies:
            if window := rules.window(tally.rule, self._ready.get(log.path), None):
                tally.feed(log, offset, block, window)

    def _count(self, log: RankLog, block: bytes) -> None:
        for counter in self._counters.get(log.path, ()):
            matches = counter.finditer(logs.text(block))
            self.tokens[log.role] += sum(int(group) for match in matches for group in match.groups() if group)
        if (load := self._load) and log.worker == load.step.name:
            text = logs.text(block)
            if load.done_log:
                self.requests = max([self.requests, *map(int, re.findall(load.done_log, text))])
            if load.failed_log and re.search(load.failed_log, text):
                self.requests_failed = True

"""Searching lines for a user's regular expression: quickly, and never for ever."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from orchestrator.evidence import logs

CPU_SECONDS_PER_BLOCK = 2.0
_REACH = 32768  # how much of a very long line is looked at, to each side


class TooSlowError(Exception):
    """The pattern backtracks without end."""


class Hit(NamedTuple):
    offset: int  # of the line
    text: str
    groups: dict[str, str]


class Pattern:
    def __init__(self, source: str) -> None:
        self._regex = re.compile(source)
        self._folded = bool(self._regex.flags & re.IGNORECASE)
        literal = _longest_literal(source)
        self._literal = (literal.lower() if self._folded else literal).encode()
        self._word = max(re.findall(rb"\w+", self._literal), key=len, default=b"")

    def search(self, offset: int, block: bytes, limit: int | None = None) -> list[Hit]:
        """The matching lines of a block that starts at `offset`."""
        hits: list[Hit] = []
        with cpu_limit():
            for start, raw in self._candidates(block):
                for line in logs.text(raw).split("\n"):
                    if line and (match := self._regex.search(line)):
                        hits.append(Hit(offset + start, logs.quote(line, match.start()), match.groupdict("")))
                        if len(hits) == limit:
                            return hits
        return hits

    def first(self, path: Path, start: int = 0, end: int | None = None) -> Hit | None:
        return next((hit for block in logs.blocks(path, start, end) for hit in self.search(*block, 1)), None)

    def _candidates(self, block: bytes) -> Iterator[tuple[int, bytes]]:
        """The lines that hold text without which the pattern cannot match. `find` is far faster than `re`."""
        needle = self._word if b"\x1b" in block else self._literal  # a colour code may stand between words
        haystack = block.lower() if self._folded else block
        position = 0
        while position < len(block) and (found := haystack.find(needle, position)) >= 0:
            floor = max(position, found - _REACH)
            start = max(floor, block.rfind(b"\n", floor, found) + 1)
            end = block.find(b"\n", found, found + _REACH)
            yield start, block[start : end if end >= 0 else found + _REACH]
            position = end + 1 if end >= 0 else found + _REACH // 2


compiled = functools.lru_cache(maxsize=512)(Pattern)


def _longest_literal(source: str) -> str:
    """The longest run of plain characters that every match holds."""
    parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
    runs, pending = [""], list(parser.parse(source))[::-1]
    while pending:
        operator, value = pending.pop()
        if operator is parser.LITERAL and 32 <= value < 127:
            runs[-1] += chr(value)
        elif operator is parser.SUBPATTERN and not value[1] and not value[2]:  # a group that sets no flags
            pending += list(value[3])[::-1]
        else:
            runs.append("")
    return max(runs, key=len)


@contextlib.contextmanager
def cpu_limit() -> Iterator[None]:
    """`re` lets signals in while it backtracks. The timer counts CPU time, so load does not trip it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def give_up(*_: object) -> NoReturn:
        raise TooSlowError

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_PER_BLOCK)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)

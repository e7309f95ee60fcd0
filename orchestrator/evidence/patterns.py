"""Searching lines for a user's regular expression: quickly, and never for ever."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from orchestrator.evidence import logs

CPU_SECONDS_PER_BLOCK = 2.0
_REACH = 16384  # how much of a very long line is looked at, to each side
_DENSE = 16  # finds within _REACH bytes, from which it is quicker to try every line
_PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")


class TooSlowError(Exception):
    """The pattern backtracks without end."""


class Hit(NamedTuple):
    offset: int  # of the line
    text: str
    groups: dict[str, str]


class Pattern:
    """`find` is far faster than `re`, so only lines are tried that hold text which every match needs."""

    def __init__(self, source: str) -> None:
        self._regex = re.compile(source)
        self._folded = bool(self._regex.flags & re.IGNORECASE)
        needs = [[t.lower() if self._folded else t for t in need] for need in _needs(_PARSER.parse(source))]
        self._needs = sorted(needs, key=_strength, reverse=True)[:3]
        # A colour code may stand between any two words.
        self._words = [[max(re.split(rb"\W", text), key=len) for text in need] for need in self._needs]

    def search(
        self, offset: int, block: bytes, limit: int | None = None, *, distinct: bool = False
    ) -> list[Hit]:
        """The matching lines of a block at `offset`; with `distinct`, one for each set of values."""
        hits: list[Hit] = []
        values = set()
        with cpu_limit():
            for start, line in self._lines(block):
                if not (line and (match := self._regex.search(line))) or match.groups() in values:
                    continue
                hits.append(Hit(offset + start, logs.quote(line, match.start()), match.groupdict("")))
                if len(hits) == limit:
                    break
                if distinct:
                    values.add(match.groups())
        return hits

    def first(self, path: Path, start: int = 0, end: int | None = None) -> Hit | None:
        return next((hit for block in logs.blocks(path, start, end) for hit in self.search(*block, 1)), None)

    def each(self, path: Path, start: int = 0, end: int | None = None) -> Iterator[Hit]:
        return (hit for block in logs.blocks(path, start, end) for hit in self.search(*block))

    def _lines(self, block: bytes) -> Iterable[tuple[int, str]]:
        haystack, coloured = block.lower() if self._folded else block, b"\x1b" in block
        rarest, latest = [b""], -1
        for need in self._words if coloured else self._needs:
            found = {text: at for text in need if (at := _find(haystack, text)) >= 0}
            if not found:
                return ()
            if min(found.values()) > latest:
                rarest, latest = list(found), min(found.values())
        dense = sum(haystack.count(text, 0, _REACH) for text in rarest) > _DENSE
        if dense and not coloured and b"\r" not in block and block.isascii():
            lines = block.decode().split("\n")
            if max(map(len, lines)) < _REACH:
                return zip(
                    itertools.accumulate((len(line) + 1 for line in lines), initial=0), lines, strict=False
                )
        spans = sorted({span for text in rarest for span in _spans(haystack, text)})
        return ((start, line) for start, end in spans for line in logs.text(block[start:end]).split("\n"))


compiled = functools.lru_cache(maxsize=512)(Pattern)


def _find(block: bytes, text: bytes) -> int:
    """Logs repeat themselves and so lack many characters, and a single one is far quicker to look for."""
    return block.find(text) if all(character in block for character in text) else -1


def _spans(block: bytes, text: bytes) -> Iterator[tuple[int, int]]:
    """The lines that hold `text`. A very long one comes in pieces that overlap."""
    position = 0
    while position < len(block) and (found := block.find(text, position)) >= 0:
        floor = max(0, found - _REACH)
        start, end = (
            max(floor, block.rfind(b"\n", floor, found) + 1),
            block.find(b"\n", found, found + _REACH),
        )
        yield start, end if end >= 0 else found + _REACH
        whole = end >= 0 or found + _REACH >= len(block)
        position = (end + 1 or len(block)) if whole else found + _REACH // 2


def _needs(parsed: Any) -> list[list[bytes]]:
    """Sets of texts. Every match holds at least one text of each set."""
    needs: list[list[bytes]] = []
    runs, pending = [b""], list(parsed)[::-1]
    while pending:
        operator, value = pending.pop()
        if operator is _PARSER.LITERAL and 32 <= value < 127:
            runs[-1] += bytes([value])
        elif operator is _PARSER.SUBPATTERN and not value[1] and not value[2]:  # a group that sets no flags
            pending += list(value[3])[::-1]
        else:
            runs.append(b"")
            if operator is _PARSER.BRANCH and all(branches := [_needs(branch) for branch in value[1]]):
                needs.append([text for branch in branches for text in max(branch, key=_strength)])
    return needs + [[run] for run in runs if run]


def _strength(need: list[bytes]) -> int:
    return min(map(len, need))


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

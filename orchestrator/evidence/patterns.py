"""Searching lines for a user's regular expression: quickly, and never for ever."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import signal
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from orchestrator.evidence import literals, logs

CPU_SECONDS_PER_BLOCK = 2.0
_REACH = 16384  # how much of a very long line is looked at, to each side
_DENSE = 16  # finds within _REACH bytes, from which it is quicker to try every line


class TooSlowError(Exception):
    """The pattern backtracks without end."""


class Hit(NamedTuple):
    offset: int  # of the line
    text: str
    groups: dict[str, str]


class Pattern:
    """`re` is slow, so it sees only lines that hold the texts which every match needs."""

    def __init__(self, source: str) -> None:
        self._regex = re.compile(source)
        self._literals = literals.of(source)

    def search(
        self, offset: int, block: bytes, limit: int | None = None, *, distinct: bool = False
    ) -> list[Hit]:
        """The matching lines of a block at `offset`; with `distinct`, one for each set of values."""
        hits: list[Hit] = []
        values = set()
        with cpu_limit():
            for start, line in self._lines(block):
                if not (match := self._regex.search(line)) or match.groups() in values:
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
        """Those that may match, with their offsets."""
        plain = logs.uncoloured(block)
        haystack = plain.lower() if self._literals.folded else plain
        if not (texts := self._rarest(haystack)):
            return ()
        coloured = len(plain) < len(block)  # so that the haystack's offsets are not the block's
        if coloured or sum(haystack.count(text, 0, _REACH) for text in texts) > _DENSE:
            lines = block.split(b"\n")
            if max(map(len, lines)) < _REACH and b"\r" not in block:
                return self._by_shape(plain, lines)
        where, texts = (block, [b""]) if coloured else (haystack, texts)
        spans = sorted({span for text in texts for span in _spans(where, text)})
        return (
            (start, line) for start, end in spans for line in logs.text(block[start:end]).split("\n") if line
        )

    def _rarest(self, haystack: bytes) -> list[bytes]:
        """Texts of which every matching line holds one. None are left where no line can match."""
        rarest, latest = [b""], -1
        if self._literals.folded and any(_find(haystack, letter) >= 0 for letter in literals.FOLD_TO_ASCII):
            return rarest
        for need in self._literals.needs:
            found = {text: at for text in need if (at := _find(haystack, text)) >= 0}
            if not found:
                return []
            if min(found.values()) > latest:
                rarest, latest = list(found), min(found.values())
        return rarest

    def _by_shape(self, plain: bytes, lines: list[bytes]) -> Iterable[tuple[int, str]]:
        """Most lines of a log differ only in their digits, so one of each shape is tried first."""
        shapes = plain.translate(self._literals.digits).split(b"\n")
        matching = {s for s in set(shapes) if s and self._regex.search(s.decode("utf-8", "replace"))}
        if not matching:
            return ()
        offsets = itertools.accumulate((len(line) + 1 for line in lines), initial=0)
        numbered = zip(offsets, plain.decode("utf-8", "replace").split("\n"), strict=False)
        return itertools.compress(numbered, map(matching.__contains__, shapes))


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

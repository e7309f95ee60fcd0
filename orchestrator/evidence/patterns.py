"""Searches the lines of a log for a user's regular expression: quickly, and never for ever."""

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
_EVERY_LINE = [b""]  # texts to look for, where none can rule a line out


class TooSlowError(Exception):
    """The pattern backtracks without end."""


class Hit(NamedTuple):
    """A line that matches."""

    offset: int  # of the line
    text: str
    groups: dict[str, str]


class Pattern:
    """A regular expression that is searched in each line of a log.

    `re` is slow, so it sees only the lines that hold the literal texts which every match needs.
    """

    def __init__(self, source: str) -> None:
        self._regex = re.compile(source)
        self._literals = literals.of(source)

    def search(
        self, offset: int, block: bytes, limit: int | None = None, *, distinct: bool = False
    ) -> list[Hit]:
        """The matching lines of a block at `offset`; with `distinct`, one for each set of values."""
        hits: list[Hit] = []
        values_seen = set()
        with cpu_limit():
            for start, line in self._candidate_lines(block):
                match = self._regex.search(line)
                if not match or match.groups() in values_seen:
                    continue
                hits.append(Hit(offset + start, logs.quote(line, match.start()), match.groupdict("")))
                if len(hits) == limit:
                    break
                if distinct:
                    values_seen.add(match.groups())
        return hits

    def first(self, path: Path, start: int = 0, end: int | None = None) -> Hit | None:
        """The first matching line of a log between two offsets."""
        for offset, block in logs.blocks(path, start, end):
            if hits := self.search(offset, block, limit=1):
                return hits[0]
        return None

    def each(self, path: Path, start: int = 0, end: int | None = None) -> Iterator[Hit]:
        """Every matching line of a log between two offsets."""
        for offset, block in logs.blocks(path, start, end):
            yield from self.search(offset, block)

    def _candidate_lines(self, block: bytes) -> Iterable[tuple[int, str]]:
        """The lines that may match, with their offsets in the block."""
        plain = logs.uncoloured(block)
        haystack = plain.lower() if self._literals.folded else plain
        texts = self._rarest_texts(haystack)
        if not texts:
            return ()
        coloured = len(plain) < len(block)  # so that the haystack's offsets are not the block's
        if coloured or sum(haystack.count(text, 0, _REACH) for text in texts) > _DENSE:
            lines = block.split(b"\n")
            if max(map(len, lines)) < _REACH and b"\r" not in block:
                return self._lines_of_matching_shape(plain, lines)
        if coloured:
            return _lines_holding(_EVERY_LINE, block, block)
        return _lines_holding(texts, haystack, block)

    def _rarest_texts(self, haystack: bytes) -> list[bytes]:
        """Texts of which every matching line holds one. Empty where no line can match.

        The need that is first met furthest into the block is taken to be the rarest.
        """
        if self._literals.folded and any(_find(haystack, letter) >= 0 for letter in literals.FOLD_TO_ASCII):
            return _EVERY_LINE
        rarest, furthest = _EVERY_LINE, -1
        for need in self._literals.needs:
            positions = {text: at for text in need if (at := _find(haystack, text)) >= 0}
            if not positions:
                return []
            first_met = min(positions.values())
            if first_met > furthest:
                rarest, furthest = list(positions), first_met
        return rarest

    def _lines_of_matching_shape(self, plain: bytes, lines: list[bytes]) -> Iterable[tuple[int, str]]:
        """Try one line of each shape, and give the lines whose shape matches.

        A shape is a line with its digits made equal. Most lines of a log differ only in their digits.
        """
        shapes = plain.translate(self._literals.digits).split(b"\n")
        matching = {
            shape for shape in set(shapes) if shape and self._regex.search(shape.decode("utf-8", "replace"))
        }
        if not matching:
            return ()
        offsets = itertools.accumulate((len(line) + 1 for line in lines), initial=0)
        with_offsets = zip(offsets, plain.decode("utf-8", "replace").split("\n"), strict=False)
        return itertools.compress(with_offsets, map(matching.__contains__, shapes))


compiled = functools.lru_cache(maxsize=512)(Pattern)


def _find(block: bytes, text: bytes) -> int:
    """`block.find(text)`, but quicker where the block lacks one of the text's characters.

    Logs repeat themselves and so lack many characters, and a single one is far quicker to look for.
    """
    return block.find(text) if all(character in block for character in text) else -1


def _lines_holding(texts: list[bytes], haystack: bytes, block: bytes) -> Iterator[tuple[int, str]]:
    """The lines of `block`, with their offsets, at which `haystack` holds one of the texts."""
    spans = {span for text in texts for span in _line_spans(haystack, text)}
    for start, end in sorted(spans):
        for line in logs.text(block[start:end]).split("\n"):
            if line:
                yield start, line


def _line_spans(block: bytes, text: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each line that holds `text`. A very long line comes in pieces that overlap."""
    position = 0
    while position < len(block) and (found := block.find(text, position)) >= 0:
        earliest, latest = max(0, found - _REACH), found + _REACH
        start = max(earliest, block.rfind(b"\n", earliest, found) + 1)
        end = block.find(b"\n", found, latest)
        if end >= 0:
            yield start, end
            position = end + 1
        else:
            yield start, latest
            position = len(block) if latest >= len(block) else found + _REACH // 2


@contextlib.contextmanager
def cpu_limit() -> Iterator[None]:
    """Raise TooSlowError in the body once it has used CPU_SECONDS_PER_BLOCK. Only the main thread can.

    `re` lets signals in while it backtracks. The timer counts CPU time, so load does not trip it.
    """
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

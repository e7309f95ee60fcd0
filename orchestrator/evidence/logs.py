"""Reading logs of any size and content in bounded memory, each byte once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

BLOCK = 1 << 18  # small enough to stay in the processor's cache
_OVERLAP = 4096  # a line longer than a block is cut into pieces that overlap by this much
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[@-Z\\-_])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def size(path: Path) -> int:
    """By opening the file, because NFS answers `stat` from its cache."""
    try:
        with path.open("rb", buffering=0) as file:
            return os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        return 0


def blocks(
    path: Path, start: int = 0, end: int | None = None, *, growing: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines with their offsets. The unfinished last line of a growing log is left for later."""
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        return
    with file:
        while end is None or start < end:
            data = os.pread(file.fileno(), BLOCK if end is None else min(BLOCK, end - start), start)
            if len(data) < BLOCK and not growing:
                if data:
                    yield start, data
                return
            cut = data.rfind(b"\n") + 1
            cut = max(cut, data.rfind(b"\r", cut) + 1)
            if cut:
                yield start, data[:cut]
            elif len(data) == BLOCK:
                yield start, data
                cut = BLOCK - _OVERLAP
            if len(data) < BLOCK:
                return
            start += cut


def uncoloured(data: bytes) -> bytes:
    return _ESCAPES.sub(b"", data) if b"\x1b" in data else data


def text(data: bytes) -> str:
    """Without colour codes, and with a progress bar's carriage returns as line breaks."""
    return uncoloured(data).decode("utf-8", "replace").replace("\r", "\n")


def quote(line: str, around: int = 0, width: int = 400) -> str:
    """A line as a result may hold it."""
    start = max(0, min(around - width // 4, len(line) - width))
    return _CONTROLS.sub("", line[start : start + width]).strip()


def line_number(path: Path, offset: int) -> int:
    """Counted only for the few lines that a result cites."""
    with path.open("rb", buffering=0) as file:
        pieces = (file.read(min(BLOCK, offset - start)) for start in range(0, offset, BLOCK))
        # `replace` finds line breaks twice as fast as `count` does.
        return 1 + sum(len(data) - len(data.replace(b"\n", b"")) for data in pieces)

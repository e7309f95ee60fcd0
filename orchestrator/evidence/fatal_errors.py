"""Tells whether a log ends in an error that no process survives.

Programs print tracebacks and go on, and then may load a model in silence. So a traceback alone is not enough:
it must have reached the top of the program, or name an error after which there is no going on.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.evidence import logs, patterns

_TAIL = 1 << 16
_WIDTH = 1000  # of a line, as far as it is looked at
# What a program prints for those who ask whether it is ready, however it fares.
_PROBE = re.compile(rb'"GET /\S* HTTP/1\.[01]"')
_AT_EXIT = re.compile(rb"destroy_process_group\(\) was not called|resource_tracker|^Exception ignored ")
_PREFIX = re.compile(r"(?:(?:\[rank\d+\]:|\[\S+:\d+(?::\d+)*\]|\(\w+ pid=\d+\)) ?)*")  # torch, MPI and vLLM
_FATAL = re.compile(
    r"""
    (?:Error|Exception):\ .*(?:CUDA\ (?:runtime\ )?error|CUDA_ERROR_|cudaError|Error\ 80\d:|NCCL\ error)
    | OutOfMemoryError:\  | CUDA\ out\ of\ memory | DistBackendError:\  | DistNetworkError:
    | uncorrectable\ (?:ECC|NVLink)\ error | CUDA_ERROR_ECC_UNCORRECTABLE | GPU\ has\ fallen\ off\ the\ bus
    | an\ illegal\ memory\ access\ was\ encountered
    | Failed\ to\ initialize\ executor | Executor\ worker\ returned\ error
    | (?:EngineCore|WorkerProc)\ failed\ to\ start | Scheduler\ hit\ an\ exception
    | terminate\ called\  | Fatal\ Python\ error: | Caught\ signal\ 11\  | Signal:\ Segmentation\ fault
    | MPI_ABORT\ was\ invoked
    """,
    re.VERBOSE,
)
_TRACEBACK = "Traceback (most recent call last):"
_TOP_FRAME = "in _run_module_as_main"  # it catches nothing, so a traceback that begins there was not caught
# torch's hook for uncaught exceptions puts this before each line. Its loggers leave out the space.
_UNCAUGHT_IN_TORCH = re.compile(rb"\[rank\d+\]: ")
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)\b")
_SURVIVED = re.compile(
    r"\[[WID]\]|\b(?:WARNING|INFO|DEBUG)\b|Warning:|\[Autotuner\]|(?i:retrying|falling back)"
)
# The lines of which an error's report consists. Any other shows that the program went on.
_PART_OF_ERROR = re.compile(
    r"""
    ^\s | ^$ | ^Traceback\  | ^During\ handling\  | ^The\ above\ exception\  | ^[\w.]*(?:Error|Exception)\b
    | \[E\] | \bERROR\b | ^\d+\ +0x | ^frame\ \# | ^Exception\ raised\ from\  | ^\[\ *\d+\]\  | ^[*=-]{3}
    | ^CUDA\ kernel\ errors\  | ^For\ debugging\  | ^Compile\ with\  | ^Search\ for\ ` | ^Last\ error:
    | ^nccl\w+: | ^(?:Current\ t|T)hread\ 0x | ^Extension\ modules: | ^Signal\ code: | ^Failing\ at
    """,
    re.VERBOSE,
)


def end_of_output(path: Path, size: int) -> int:
    """The offset at which a log's last line ends, not counting the answers to probes."""
    for line in reversed(_tail(path, size)):
        if not _PROBE.search(line):
            break
        size -= len(line)
    return size


def last_error(path: Path, end: int, harmless: Sequence[str] = ()) -> str | None:
    """The fatal error with which a log ends at the offset `end`, if it does."""
    printed = _output(path, end)
    error = _uncaught_in_torch(printed) or _fatal([_plain(line) for line in printed])
    return _unless_harmless(error, harmless)


def last_line(path: Path, end: int, harmless: Sequence[str] = ()) -> str | None:
    """The last words of a log before the offset `end`, unless they are harmless."""
    lines = (_plain(line) for line in reversed(_output(path, end)))
    return _unless_harmless(next(filter(None, lines), None), harmless)


def names_exception(line: str) -> bool:
    """Whether a line is the last of a traceback, which the program may or may not have survived."""
    return bool(_EXCEPTION.match(line))


def _uncaught_in_torch(printed: Sequence[bytes]) -> str | None:
    """The exception with whose report by torch these lines end, however many lines its message has."""
    report = [_plain(line) for line in itertools.takewhile(_UNCAUGHT_IN_TORCH.match, reversed(printed))]
    if _TRACEBACK not in report:
        return None
    after_header = reversed(report[: report.index(_TRACEBACK)])
    return next((line for line in after_header if not line.startswith(" ")), None)


def _fatal(lines: Sequence[str]) -> str | None:
    error = None
    is_uncaught = False  # within a traceback that has reached the top of the program
    for previous, line in zip(["", *lines], lines, strict=False):
        is_frame = line.startswith(" ")
        if previous == _TRACEBACK and line.endswith(_TOP_FRAME):
            is_uncaught = True
        elif is_uncaught and not is_frame:
            is_uncaught = False
            error = line
        elif _SURVIVED.search(line) and not is_frame:
            error = None
        elif _FATAL.search(line):
            error = line
        elif not _PART_OF_ERROR.search(line):
            error = None
    return error


def _unless_harmless(line: str | None, harmless: Sequence[str]) -> str | None:
    if line is None or any(_matches(pattern, line) for pattern in harmless):
        return None
    return logs.quote(line)


def _output(path: Path, end: int) -> list[bytes]:
    """The last lines before an offset, without those that a dead program prints too."""
    return [line for line in _tail(path, end) if not (_PROBE.search(line) or _AT_EXIT.search(line))]


def _tail(path: Path, end: int) -> list[bytes]:
    """The last lines before an offset, with their line breaks."""
    blocks = logs.blocks(path, max(0, end - _TAIL), end)
    return b"".join(block for _, block in blocks).splitlines(keepends=True)


def _plain(line: bytes) -> str:
    """A line without colours, and without the name of the process that printed it."""
    return _PREFIX.sub("", logs.text(line)[:_WIDTH], count=1).rstrip()


def _matches(pattern: str, line: str) -> bool:
    with contextlib.suppress(patterns.TooSlowError):
        return bool(patterns.compiled(pattern).search(0, line.encode()))
    return False

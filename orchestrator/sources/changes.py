"""The smallest changes between two commits, and patches that take some of them back."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.sources.diffs import lines_of
from orchestrator.sources.git import Git

_RANGES = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# Whatever the user's configuration says, the same commits must give the same changes.
_PLAIN_DIFF = (
    *("diff", "--no-ext-diff", "--no-textconv", "--no-color"),
    *("--unified=0", "--inter-hunk-context=0", "--diff-algorithm=myers", "--indent-heuristic"),
)
_CONTEXT = 3  # lines, as in git's hunks
_ABSENT = "000000"
_PLAIN_FILE = "100"  # how its mode begins


class _Entry(NamedTuple):
    """A file as a tree lists it."""

    mode: str
    blob: str
    path: str


class _Edit(NamedTuple):
    """Adjacent lines that were replaced, by their indexes."""

    old: range
    new: range


@dataclass(frozen=True)
class Change:
    """A change that cannot be divided: an edit of adjacent lines, a new name or mode, or a whole file."""

    old: _Entry
    new: _Entry
    edit: _Edit | None = None
    hunk: int = 0  # edits that git shows in one hunk share this number
    is_whole: bool = False  # the file is added, deleted, binary, a link or a submodule

    @property
    def path(self) -> str:
        return self.new.path


def between(git: Git, old: str, new: str) -> tuple[Change, ...]:
    """All that changes from one commit to another, file by file."""
    fields = iter(
        git.fields("diff-tree", "-r", "-z", "-M", "--no-abbrev", "--ignore-submodules=none", old, new)
    )
    changes: list[Change] = []
    for summary in fields:
        old_mode, new_mode, old_blob, new_blob, status = summary.removeprefix(":").split()
        old_path = next(fields)
        new_path = next(fields) if status.startswith("R") else old_path
        changes += _of_file(git, _Entry(old_mode, old_blob, old_path), _Entry(new_mode, new_blob, new_path))
    return tuple(changes)


def _of_file(git: Git, old: _Entry, new: _Entry) -> Iterator[Change]:
    is_plain = old.mode.startswith(_PLAIN_FILE) and new.mode.startswith(_PLAIN_FILE)
    edits = _edits(git, old.blob, new.blob) if is_plain else []
    if not is_plain or (old.blob != new.blob and not edits):
        yield Change(old, new, is_whole=True)
        return
    if (old.mode, old.path) != (new.mode, new.path):
        yield Change(old, new)
    hunk = 0
    for previous, edit in zip([None, *edits], edits, strict=False):
        if previous is None or edit.new.start - previous.new.stop > 2 * _CONTEXT:
            hunk += 1
        yield Change(old, new, edit, hunk)


def _edits(git: Git, old_blob: str, new_blob: str) -> list[_Edit]:
    found = _RANGES.findall(git.raw(*_PLAIN_DIFF, old_blob, new_blob))
    return [_Edit(_lines(*numbers[:2]), _lines(*numbers[2:])) for numbers in found]


def _lines(first: str, count: str) -> range:
    """One side of a hunk's header. An empty side names the line before it."""
    length = int(count or 1)
    start = int(first) - 1 if length else int(first)
    return range(start, start + length)


def taking_back(scratch: Git, commit: str, changes: Collection[Change]) -> str:
    """A patch for `commit` that undoes these of its changes. It writes to the index of `scratch`."""
    removals = []
    additions = []
    by_file = sorted(changes, key=lambda change: change.path)
    for _, of_file in itertools.groupby(by_file, key=lambda change: change.path):
        chosen = list(of_file)
        new = chosen[0].new
        removals.append(new._replace(mode="0"))
        if (restored := _restored(scratch, chosen)).mode != _ABSENT:
            additions.append(restored)
    scratch("read-tree", commit)
    entries = "".join(f"{entry.mode} {entry.blob}\t{entry.path}\0" for entry in (*removals, *additions))
    scratch("update-index", "-z", "--index-info", stdin=entries)
    tree = scratch("write-tree")
    scratch("read-tree", "--empty")  # else the attributes in the index would shape the diff
    return scratch.raw("diff-tree", "-p", "-M", "--binary", "--full-index", commit, tree)


def _restored(scratch: Git, chosen: Sequence[Change]) -> _Entry:
    """One file without these of its changes."""
    old, new = chosen[0].old, chosen[0].new
    if chosen[0].is_whole:
        return old
    edits = [change.edit for change in chosen if change.edit]
    old_lines = lines_of(scratch.raw("cat-file", "blob", old.blob))
    lines = lines_of(scratch.raw("cat-file", "blob", new.blob))
    for edit in sorted(edits, key=lambda edit: edit.new.start, reverse=True):
        lines[edit.new.start : edit.new.stop] = old_lines[edit.old.start : edit.old.stop]
    blob = scratch("hash-object", "-w", "--stdin", stdin="".join(lines))
    keeps_new_name = len(edits) == len(chosen)
    return (new if keeps_new_name else old)._replace(blob=blob)

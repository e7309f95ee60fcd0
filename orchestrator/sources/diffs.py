"""The parts of a patch: for each file its header, and its hunks."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.sources.git import Git, to_bytes, to_text

_HUNK_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@ ?(.*)")
_QUOTED = re.compile(r'"([^\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*"')  # as git writes an unusual name
_MAIL_START = re.compile(r"^(?=From [0-9a-f]{40,64} )", re.MULTILINE)
# A header that makes or removes a file, or moves a submodule. `diff -N` dates an absent file at the epoch.
_NOT_AN_EDIT = re.compile(
    r"^(new file mode|deleted file mode|index \S+ 160000"
    r"|(---|\+\+\+) (/dev/null|.*\t(1970-01-01|1969-12-31)))",
    re.MULTILINE,
)
# What diff prints in place of a change that it cannot write. git would pass over it.
_LEFT_OUT = re.compile(
    r"^(Only in .+: .+|diff --cc .+|Submodule \S+ (\w+\.\.|contains modified).*"
    r"|\+Subproject commit \w+-dirty)$",
    re.MULTILINE,
)
_BINARY_NOTE = re.compile(r"^Binary files .+ differ$", re.MULTILINE)


class Misfit(Exception):
    """A patch cannot be applied for certain. The text says why."""


@dataclass(frozen=True)
class Hunk:
    """Some lines of a file, before and after the change."""

    start: int  # the index of its first old line
    old: tuple[str, ...]
    new: tuple[str, ...]
    before: tuple[str, ...]  # the context above the change
    after: tuple[str, ...]  # and below it
    heading: str  # the start of the enclosing function's first line, where the patch states that


@dataclass(frozen=True)
class FileDiff:
    """What a patch does to one file."""

    text: str
    header: str  # the text before the first hunk
    hunks: tuple[Hunk, ...]
    path: str
    strip: int  # how many folders its names have before the path, as for `git apply -p`

    @property
    def edits_lines(self) -> bool:
        """Whether it changes lines within a file, so that their place must be found."""
        return bool(self.hunks) and not _NOT_AN_EDIT.search(self.header)

    @property
    def old_path(self) -> str:
        """The file that it starts from, which is another one for a rename or a copy."""
        name = _header_value(self.header, "(?:rename|copy) from")
        if name is None:
            return self.path
        if _QUOTED.fullmatch(name):
            name = to_text(codecs.escape_decode(to_bytes(name[1:-1]))[0])
        if "\0" in name:
            raise Misfit(f"the old name of {self.path} is damaged")
        return name

    @property
    def is_copy(self) -> bool:
        return _header_value(self.header, "copy from") is not None

    @property
    def old_blob(self) -> str | None:
        """git's name for the file as the patch's author had it, perhaps abbreviated."""
        found = re.search(r"^index ([0-9a-f]{4,})\.\.", self.header, re.MULTILINE)
        return found[1] if found else None

    def replacing(self, old: str, new: str) -> str:
        """The same header, with one hunk that replaces the whole file. That fits in one place only."""
        old_lines = lines_of(old)
        new_lines = lines_of(new)
        body = [f"-{line}" for line in old_lines] + [f"+{line}" for line in new_lines]
        ended = [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in body]
        return f"{self.header}@@ -{_whole(old_lines)} +{_whole(new_lines)} @@\n{''.join(ended)}"


def _whole(lines: Sequence[str]) -> str:
    return f"1,{len(lines)}" if lines else "0,0"


def lines_of(text: str) -> list[str]:
    """The lines as git counts them, with their ends."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse(git: Git, text: str) -> list[list[FileDiff]]:
    """The files of each commit in a patch. Raises Misfit if it is damaged or incomplete."""
    left_out = _LEFT_OUT.search(text)
    if not left_out and not re.search(r"^diff --git ", text, re.MULTILINE):
        left_out = _BINARY_NOTE.search(text)
    if left_out:
        raise Misfit(f"it names a change that it does not hold: {left_out[0]}")
    commits = [_sections(lines_of(mail)) for mail in _MAIL_START.split(text)]
    strip = _strip_of([header for sections in commits for _, header, _ in sections])
    counted = git.raw("apply", "--numstat", "-z", f"-p{strip}", stdin=text).split("\0")[:-1]
    if len(counted) != sum(map(len, commits)):
        raise Misfit("its files cannot be told apart")
    paths = (entry.split("\t", 2)[2] for entry in counted)
    return [[FileDiff(*section, next(paths), strip) for section in sections] for sections in commits]


def _sections(lines: list[str]) -> list[tuple[str, str, tuple[Hunk, ...]]]:
    """The text, the header and the hunks of each file."""
    sections = []
    position = 0
    while position < len(lines):
        if not _starts_file(lines, position):
            position += 1
            continue
        start = position
        position += 1
        while position < len(lines) and not lines[position].startswith(("@@ -", "diff --git ")):
            position += 1
        header = "".join(lines[start:position])
        hunks = []
        while position < len(lines) and lines[position].startswith("@@ -"):
            hunk, position = _read_hunk(lines, position)
            hunks.append(hunk)
        sections.append(("".join(lines[start:position]), header, tuple(hunks)))
    return sections


def _starts_file(lines: list[str], position: int) -> bool:
    marks = [line[:4] for line in lines[position : position + 3]]
    return lines[position].startswith("diff --git ") or marks == ["--- ", "+++ ", "@@ -"]


def _read_hunk(lines: list[str], position: int) -> tuple[Hunk, int]:
    """Read the hunk whose header is at `position`. Also gives the position after it."""
    header = _HUNK_HEADER.match(lines[position])
    if not header:
        raise Misfit(f"a hunk's header is damaged: {lines[position].strip()}")
    old_left = int(header[2] or 1)
    new_left = int(header[3] or 1)
    start = int(header[1]) - 1 if old_left else int(header[1])
    body: list[str] = []
    position += 1
    while old_left or new_left:
        if position == len(lines) or lines[position][0] not in " +-\n":
            raise Misfit(f"a hunk is cut short: {header[0].strip()}")
        line = " \n" if lines[position] == "\n" else lines[position]  # mail drops a trailing space
        position += 1
        if position < len(lines) and lines[position].startswith("\\"):  # No newline at end of file
            line = line.removesuffix("\n")
            position += 1
        body.append(line)
        if line[0] != "+":
            old_left -= 1
        if line[0] != "-":
            new_left -= 1
    old = tuple(line[1:] for line in body if line[0] != "+")
    new = tuple(line[1:] for line in body if line[0] != "-")
    after = _leading_context(body[::-1])[::-1]
    return Hunk(start, old, new, _leading_context(body), after, header[4].strip()), position


def _leading_context(body: Sequence[str]) -> tuple[str, ...]:
    return tuple(line[1:] for line in itertools.takewhile(lambda line: line[0] == " ", body))


def _strip_of(headers: Sequence[str]) -> int:
    """1 if the names have prefixes such as a/ and b/, and 0 if they are paths, as with --no-prefix."""
    answers = {_has_prefixes(header) for header in headers} - {None}
    if len(answers) > 1:
        raise Misfit("some of its files are named with a prefix such as a/, and some without")
    if not answers:
        answers = {any(re.search(r'^(--- "?a/|\+\+\+ "?b/)', header, re.MULTILINE) for header in headers)}
    return 1 if answers == {True} else 0


def _has_prefixes(header: str) -> bool | None:
    """Whether a header's names have prefixes. None if it names the file only once."""
    names = _header_value(header, "diff --git")
    if names is not None:
        if old := _header_value(header, "(?:rename|copy) from"):
            return names != f"{old} {_header_value(header, '(?:rename|copy) to')}"
        half = names[: len(names) // 2]
        return names != f"{half} {half}"
    old, new = (line[4:].partition("\t")[0] for line in lines_of(header)[:2])
    if "/dev/null" in (old.strip(), new.strip()):
        return None
    return "/" in old and "/" in new and old.partition("/")[0] != new.partition("/")[0]


def _header_value(header: str, key: str) -> str | None:
    found = re.search(rf"^{key} (.+)", header, re.MULTILINE)
    return found[1] if found else None

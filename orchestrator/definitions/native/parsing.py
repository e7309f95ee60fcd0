"""Text, however it was saved, to YAML data with places.

The data is built from the parser's events. That is faster than PyYAML's constructor, and lets a
file meet a limit before it has cost memory or stack.
"""

from __future__ import annotations

import codecs
import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from orchestrator.definitions.native.tree import Map, Place, Seq, place_of
from orchestrator.errors import Problem, UserError

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 40
MAX_KEYS = 2000  # of one mapping
MAX_VALUES = 200_000  # with aliases expanded; 100 characters of text count as one more

_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH}"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_WORDS: dict[str, Any] = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, ".inf": "inf"}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}(_[0-9]{3}){0,9}|0x[0-9a-fA-F]{1,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "map", "seq")}
_TEXT_TAGS = {"tag:yaml.org,2002:str", "!"}


_ROOT: contextvars.ContextVar[Path | None] = contextvars.ContextVar("root", default=None)


@contextlib.contextmanager
def confined(root: Path | None) -> Iterator[None]:
    """Within the block, no file outside `root` is read, whichever reader asks for it."""
    token = _ROOT.set(root.resolve() if root else _ROOT.get())
    try:
        yield
    finally:
        _ROOT.reset(token)


def is_confined() -> bool:
    return _ROOT.get() is not None


def check_reach(path: Path) -> None:
    if (root := _ROOT.get()) and not Path(os.path.realpath(path)).is_relative_to(root):
        message = "the file lies outside the repository, so it is not read"
        raise UserError([Problem(message, "name only files of the repository", str(path))])


def read_text(path: Path) -> str:
    check_reach(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"cannot read the file: {error.strerror}"
        raise UserError([Problem(message, "check its path and permissions", str(path))]) from None
    if len(data) > MAX_BYTES:
        message = f"the file is larger than the limit of {MAX_BYTES >> 20} MiB"
        raise UserError([Problem(message, "split it into several files", str(path))])
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


@functools.lru_cache(maxsize=4096)
def scalar(text: str) -> Any:
    """An unquoted value. Unlike in YAML 1.1, times and dates stay text, 010 is ten and 1e3 a thousand."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 16 if "x" in text else 10)
    if not _DECIMAL.fullmatch(text):
        return text
    number = float(text)
    return int(number) if "e" in text.lower() and number.is_integer() and abs(number) < 1e15 else number


def parse(text: str, file: str) -> tuple[Any, list[Problem]]:
    """The file's one document, and the errors that did not stop the reading: its duplicate keys."""
    if "\u00a0" in text and (found := re.search(r"(?m)^ *(?:-|[\w.-]+:)?\u00a0", text)):
        message = "this line holds a no-break space, as text copied from a web page often does"
        line = text.count("\n", 0, found.end()) + 1
        raise UserError([Problem(message, "replace such spaces with ordinary ones", file, line)])
    try:
        builder = _Builder(text, file)
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        raise UserError([_syntax_problem(error, text, file)]) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        message = "the file holds a control character, so it is not YAML text"
        raise UserError([Problem(message, "remove it, or save the file as UTF-8", file, line)]) from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, file: str) -> Problem:
    lines = text.split("\n")
    marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
    if "nesting depth" in str(error.problem):  # newer libyaml has a limit of its own, and looks ahead
        return Problem(_TOO_DEEP, "flatten them", file, marks[0] + 1)
    for number in marks:
        if lines[number].startswith("```"):
            return Problem("this line is a Markdown fence, not YAML", "remove it", file, number + 1)
        if "\t" in lines[number]:
            message = "this line holds a tab, which YAML does not allow here"
            return Problem(message, "replace tabs with spaces", file, number + 1)
    context = f" ({error.context}, from line {marks[-1] + 1})" if error.context else ""
    fix = "check the indentation and the brackets, and quote a value that holds ': ' or starts with * & % @"
    return Problem(f"this is not YAML: {error.problem}{context}", fix, file, marks[0] + 1 if marks else None)


class _Builder:
    def __init__(self, text: str, file: str) -> None:
        self.next: Any = _LOADER(text).get_event
        self.file = file
        self.problems: list[Problem] = []
        self.anchors: dict[str, tuple[Any, str | None, int, int]] = {}  # value, text, size, height
        self.size = 0
        self.deepest = 0

    def refuse(self, event: Any, message: str, fix: str) -> NoReturn:
        raise UserError([Problem(message, fix, self.file, event.start_mark.line + 1)])

    def document(self) -> Any:
        found = None
        while not isinstance(event := self.next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self.value(event, 0)[0]) is not None:
                if found is not None:
                    self.refuse(event, "a second YAML document starts here", "give it a file of its own")
                found = value
        return found

    def value(self, event: Any, depth: int) -> tuple[Any, str | None]:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            typed = event.value
            self.size += 1 + len(typed) // 100
            if "\0" in typed:
                self.refuse(event, "this value holds a NUL character", "remove it")
            if not (event.anchor or event.tag):  # nearly every value
                return (scalar(typed), typed) if event.implicit[0] else (typed, None)
        if kind is yaml.AliasEvent:
            return self.alias(event, depth)
        if event.tag and event.tag not in _TAGS | _TEXT_TAGS:
            self.refuse(event, f"the YAML tag {event.tag} is not supported", "quote the value")
        size, deepest, text = self.size, self.deepest, None
        self.deepest = depth
        if kind is yaml.ScalarEvent:
            size -= 1 + len(event.value) // 100  # it is counted already
            text = event.value if event.implicit[0] or event.tag in _TAGS else None
            value = event.value if text is None else scalar(text)
        else:
            self.grow(event, 1, depth)
            value = self.mapping(depth + 1) if kind is yaml.MappingStartEvent else self.sequence(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (value, text, self.size - size, self.deepest - depth)
        if deepest > self.deepest:
            self.deepest = deepest
        return value, text

    def alias(self, event: Any, depth: int) -> tuple[Any, str | None]:
        if event.anchor not in self.anchors:
            fix = "quote a value that starts with *, or define the anchor earlier"
            self.refuse(event, f"the alias *{event.anchor} names no finished anchor", fix)
        value, text, size, height = self.anchors[event.anchor]
        self.grow(event, size, depth + height)
        return value, text

    def grow(self, event: Any, size: int, depth: int) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            self.refuse(event, _TOO_DEEP, "flatten them")
        if self.size > MAX_VALUES:
            message = f"with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values"
            self.refuse(event, message, "use fewer aliases, or split the file")

    def sequence(self, depth: int) -> Seq:
        items = Seq()
        while type(event := self.next()) is not yaml.SequenceEndEvent:
            value, text = self.value(event, depth)
            items.add(value, (self.file, event.start_mark.line + 1, text))
        return items

    def mapping(self, depth: int) -> Map:
        items, bases = Map(), []
        while type(event := self.next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent or "\0" in event.value:
                self.refuse(event, "a key must be plain text", "quote a value that starts with { or [")
            key, line = event.value, event.start_mark.line + 1  # type: ignore[union-attr]
            value, text = self.value(self.next(), depth)
            place = (self.file, line, text)
            if key == "<<":
                bases += (more := value if isinstance(value, list) else [value])
                if not all(isinstance(base, dict) for base in more):
                    self.refuse(event, "<< merges mappings only", "give it the alias of a mapping")
                continue
            if key in items:
                self.duplicate(key, items, value, place)
            items[key] = value
            items.places[key] = place
            if len(items) > MAX_KEYS:
                self.refuse(event, f"a mapping passes the limit of {MAX_KEYS:,} keys", "split the file")
        for base in bases:
            for key in [key for key in base if key not in items]:
                items.put(key, base[key], place_of(base, key))
        return items

    def duplicate(self, key: str, items: Map, value: Any, place: Place) -> None:
        first = items.places[key][1]
        message = f"duplicate key {key!r}: line {first} already sets it"
        message += " to the same value" if items[key] == value else ""
        self.problems.append(Problem(message, "keep one of the two", self.file, place[1]))

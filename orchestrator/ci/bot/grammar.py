"""From a comment, as people type it, to a command. Syntax only: nothing here knows a stage."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.errors import UserError

MAX_LENGTH = 65_536  # of a comment on GitHub
MAX_WORDS = 1000


@dataclass(frozen=True)
class Command:
    command: str
    stage_list: tuple[str, ...] = ()  # also the patterns of `list` and the stage of `compare`
    extra_stage: tuple[str, ...] = ()
    gpu_type: tuple[str, ...] = ()
    test_backend: tuple[str, ...] = ()
    post_merge: bool = False
    add_multi_gpu_test: bool = False
    only_multi_gpu_test: bool = False
    disable_multi_gpu_test: bool = False
    skip_test: bool = False
    reuse_test: bool | int = False  # a number names the run
    disable_reuse_test: bool = False
    disable_fail_fast: bool = False
    detailed_log: bool = False
    debug: bool = False
    high_priority: bool = False
    commit: str | None = None
    comment: str | None = None
    number: int | None = None

    def given(self) -> dict[str, Any]:
        """The flags that the comment holds."""
        return {name: value for name in FLAGS[self.command] if (value := getattr(self, name))}

    def __str__(self) -> str:
        words = ["/bot", self.command]
        for name, value in self.given().items():
            words += [] if name == _BARE.get(self.command) else [flag(name)]
            words += [] if value is True else [_quoted(value)]
        return " ".join(words)


_FIELDS = tuple(field.name for field in dataclasses.fields(Command))
FLAGS = {
    "run": tuple(name for name in _FIELDS if name not in ("command", "comment", "number")),
    "compare": ("stage_list", "commit"),
    "kill": (),
    "skip": ("comment", "commit"),
    "reuse-pipeline": ("number", "commit"),
    "list": ("stage_list",),
    "status": (),
    "help": (),
}
_BARE = {"compare": "stage_list", "list": "stage_list", "reuse-pipeline": "number"}  # given without its flag
_LISTS = ("stage_list", "extra_stage", "gpu_type", "test_backend")
_PLACEHOLDERS: dict[str, Any] = {
    "stage_list": ("STAGE",),
    "extra_stage": ("STAGE",),
    "gpu_type": ("GPU",),
    "test_backend": ("BACKEND",),
    "comment": "why no test is needed",
    "commit": "FULL_COMMIT_ID",
    "number": None,
}
_EXCLUSIVE = (
    ("reuse_test", "disable_reuse_test"),
    ("only_multi_gpu_test", "disable_multi_gpu_test"),
    ("add_multi_gpu_test", "disable_multi_gpu_test"),
)
_SYNONYMS = {
    "stop": "kill",
    "cancel": "kill",
    "abort": "kill",
    "test": "run",
    "retest": "run",
    "retry": "run",
}

_LONG_DASHES = "\u2010-\u2015\u2212"
_DASHES = rf"\-{_LONG_DASHES}"
_DOUBLE, _SINGLE = '"\u201c\u201d\u201e\u00ab\u00bb', "'\u2018\u2019"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u2060"))
_OPENING = re.compile(r" {0,3}(/+bot)(?![\w/-])", re.IGNORECASE)
_FLAG = re.compile(rf"[{_DASHES}]+([A-Za-z][\w{_DASHES}]*)=?")
# A line ends the command, unless the next one starts with a long flag or this one is plainly unfinished.
_GAP = re.compile(
    rf"(?:[^\S\n]|\\\n|(?<=,)[^\S\n]*\n(?=[^\S\n]*\S))*(?:\s*(?=(?:--|[{_LONG_DASHES}])[a-z]))?"
)
_VALUE = re.compile(
    rf"[{_DOUBLE}](?P<a>(?:\\.|[^{_DOUBLE}\\])*)[{_DOUBLE}]|[{_SINGLE}](?P<b>.*?)[{_SINGLE}](?!\w)"
    rf"|`(?P<c>[^`]*)`|(?P<d>[^\s{_DOUBLE}{_SINGLE}`]\S*)",
    re.DOTALL,
)


class WrongComment(UserError):
    """A comment that is meant for the bot, and is no command."""

    def __init__(self, message: str, nearest: Command) -> None:
        super().__init__(message, f"the nearest command is: {nearest}")
        self.message, self.nearest = message, nearest


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse(comment: str) -> Command | None:
    """The command that opens the comment, or None where the comment is not meant for the bot."""
    text = re.sub(r"\r\n?", "\n", comment[:MAX_LENGTH].translate(_INVISIBLE))
    found = next(_openings(text), None)
    if found is None:
        return None
    reader = _Reader(text, found.end())
    if len(comment) > MAX_LENGTH:
        reader.mistakes.append(f"the comment is longer than {MAX_LENGTH} characters")
    if text[: found.start()].strip():
        reader.mistakes.append("a command must be the first thing in its comment")
    if found[1].startswith("//"):
        reader.mistakes.append("a command starts with one slash")
    command = reader.read()
    if reader.mistakes:
        raise WrongComment(reader.mistakes[0], command)
    return command


def _openings(text: str) -> Iterator[re.Match[str]]:
    """Each `/bot` that starts a line outside quotes, code and HTML comments."""
    closer, quoted = None, False
    for line in re.finditer(r"^.*$", text, re.MULTILINE):
        bare = line[0].strip()
        quoted = bare.startswith(">") or (quoted and bool(bare))
        if closer is None and (block := re.search(r"^(?:```+(?=[^`]*$)|~~~+)|<!--|<pre\b|<code\b", bare)):
            if opening := _OPENING.match(text, line.start()):
                yield opening
            closer = {"<!--": "-->", "<pre": "</pre>", "<code": "</code>"}.get(block[0], block[0])
            bare = bare[block.end() :]
        if closer is not None:
            closer = None if closer in bare else closer
        elif not quoted and (opening := _OPENING.match(text, line.start())):
            yield opening


class _Word(NamedTuple):
    text: str
    is_flag: bool = False


class _Reader:
    """Reads on past each mistake, so that what it gathers is the nearest right command."""

    def __init__(self, text: str, start: int) -> None:
        self.mistakes: list[str] = []
        self.words: list[_Word] = []
        self.values: dict[str, Any] = {}
        self.text, self.start = text, start

    def read(self) -> Command:
        self.words = list(self._split())
        verb = self._verb()
        while self.words and verb != "help":
            if self.words[0] in (_Word("help", True), _Word("h", True)):
                return Command("help")
            if self.words[0].is_flag:
                for name in self._flag_names(verb, self.words.pop(0).text):
                    self._take(name)
            else:
                self._take_bare(verb)
        self._check(verb)
        return Command(verb, **self.values)

    def _split(self) -> Iterator[_Word]:
        text, position = self.text, self.start
        for _ in range(MAX_WORDS):
            gap = _GAP.match(text, position)
            position = gap.end() if gap else position
            if position == len(text) or text[position] == "\n":
                return
            if word := _FLAG.match(text, position):
                yield _Word(re.sub(f"[{_DASHES}]", "_", word[1].lower()), is_flag=True)
            elif word := _VALUE.match(text, position):
                yield _Word(word[word.lastgroup or 0])
            else:
                self.mistakes.append("a quotation mark is not closed")
                yield _Word(re.split(rf"\n|\s[{_DASHES}]+[a-z]", text[position + 1 :])[0].strip(_DOUBLE))
                return
            position = word.end()
        self.mistakes.append(f"the command has more than {MAX_WORDS} words")

    def _verb(self) -> str:
        if not self.words or self.words[0].text in ("h", "help"):
            return "help"
        first = self.words[0]
        typed = first.text.lower().replace("_", "-")
        if first.is_flag and typed not in FLAGS:
            self.mistakes.append(f"a command must come before {flag(_short(first.text))}")
            return "skip" if typed == "comment" else "run"
        del self.words[0]
        if typed in FLAGS:
            return typed
        self.mistakes.append(f"there is no command {_short(first.text)!r}")
        return _SYNONYMS.get(typed) or _nearest(typed, tuple(FLAGS), 0.5) or "help"

    def _flag_names(self, verb: str, typed: str) -> list[str]:
        if typed in FLAGS[verb]:
            return [typed]
        self.mistakes.append(f"{verb} has no flag {flag(_short(typed))}")
        guesses = (_nearest(part, FLAGS[verb], 0.6) for part in typed.split("__")[:4])
        return [name for name in guesses if name]

    def _take_bare(self, verb: str) -> None:
        typed = self.words[0].text
        if verb in _BARE:
            self._take(_BARE[verb])
            return
        self.mistakes.append(f"{_short(typed)!r} belongs to no flag; put remarks on a line of their own")
        if verb == "skip":
            self._take("comment")
        elif typed.replace("-", "_") in FLAGS[verb]:
            self._take(self.words.pop(0).text.replace("-", "_"))
        elif verb == "run" and re.search(r"\w-\w|\*", typed):
            self._take("stage_list")
        else:
            del self.words[0]

    def _take(self, name: str) -> None:
        value: Any
        if name in _LISTS:
            value = tuple(dict.fromkeys((*self.values.get(name, ()), *self._items())))
        elif name == "comment":
            value = self._sentence()
        elif name == "commit":
            value = self._matching(r"[0-9a-f]{40}|[0-9a-f]{64}", "--commit needs the full id of a commit")
        elif name in ("number", "reuse_test"):
            digits = self._matching(r"#?[1-9][0-9]{0,17}", "a run is named by its number")
            value = int(digits.lstrip("#")) if digits else name == "reuse_test"
        else:
            value = True
        if not value:
            self.mistakes.append(f"{flag(name)} needs a value")
        self.values[name] = value or _PLACEHOLDERS[name]

    def _next_value(self) -> str | None:
        return self.words.pop(0).text if self.words and not self.words[0].is_flag else None

    def _items(self) -> Any:
        text = self._next_value() or ""
        while self.words and not self.words[0].is_flag and "," in (text[-1:], self.words[0].text[:1]):
            text += self.words.pop(0).text
        items = re.split(r"[,\n]", re.sub(rf"[\\{_DOUBLE}]", "", text))
        return filter(None, map(str.strip, items))

    def _sentence(self) -> Any:
        text = " ".join(iter(self._next_value, None)).replace("\\", "")
        return " ".join(re.sub(f"[{_DOUBLE}]", '"', text).split())

    def _matching(self, pattern: str, mistake: str) -> Any:
        value = self._next_value()
        if value is None or re.fullmatch(pattern, value.lower()):
            return value and value.lower()
        self.mistakes.append(mistake)
        return None

    def _check(self, verb: str) -> None:
        for first, second in _EXCLUSIVE:
            if first in self.values and second in self.values:
                self.mistakes.append(f"{flag(first)} and {flag(second)} contradict each other")
                del self.values[first]
        if verb == "skip" and "comment" not in self.values:
            self.mistakes.append("skip needs a reason")
            self.values["comment"] = _PLACEHOLDERS["comment"]
        if (verb == "compare" or "debug" in self.values) and len(self.values.get("stage_list", ())) != 1:
            self.mistakes.append(f"{'compare' if verb == 'compare' else '--debug'} needs exactly one stage")
            self.values["stage_list"] = self.values.get("stage_list", _PLACEHOLDERS["stage_list"])[:1]


def _nearest(typed: str, choices: tuple[str, ...], cutoff: float) -> str | None:
    begun = [choice for choice in choices if len(typed) > 2 and choice.startswith(typed)]
    return next(iter(begun + difflib.get_close_matches(typed[:60], choices, 1, cutoff)), None)


def _short(text: str) -> str:
    return text if len(text) <= 60 else text[:60] + "..."


def _quoted(value: Any) -> str:
    if isinstance(value, int):
        return str(value)
    text = value if isinstance(value, str) else ", ".join(value)
    return '"' + text.replace('"', '\\"') + '"'

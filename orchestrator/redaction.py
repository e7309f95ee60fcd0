"""Keeping secrets out of all that is stored or shown.

A secret is the value of a secret-looking environment variable, or the credentials in a URL. The first is a
guess: CI systems set variables such as CACHE_KEY to a commit or a cluster's name. So only free text is
rewritten, and never a name by which records are found and compared.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import shlex
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from orchestrator.model.metrics import METRICS
from orchestrator.model.result import FreeData, FreeText

T = TypeVar("T")

_HIDDEN = "***"
_SECRET_NAME = re.compile(r"TOKEN(?!S|IZER)|SECRET|PASSW|CREDENTIAL|_PSW$|_KEY$|JWT|COOKIE", re.IGNORECASE)
_SHORTEST_SECRET = 8
# In text a URL ends at white space. A single word of a command is all URL, so its password may hold spaces.
_PASSWORD_IN_TEXT = re.compile(r"(?<=://)([^/:@\s]*):(?!\d+/)\S{1,1000}@")
_PASSWORD_IN_WORD = re.compile(r"(?<=://)([^/:@\0]*):(?!\d+/)[^\0]{1,1000}@")
_TOKEN_AS_USER = re.compile(r"(https?://)[^/\s:@]+@", re.IGNORECASE)
_QUERY_VALUE = re.compile(r"([?&][\w.%-]+=)[^&\s'\"]+")


def redact(text: str) -> str:
    """`text` without secrets."""
    return _Redactor(public=()).redact(text)


def redacted(record: T, also: Callable[[str], str] | None = None) -> T:
    """A copy of a dataclass, without secrets in its `FreeText` and `FreeData` fields, at any depth.

    `also` rewrites each such text once more, for a caller that knows of further secrets.
    """
    redactor = _Redactor(public=_names(record))

    def rewrite(text: str) -> str:
        text = redactor.redact(text)
        return also(text) if also else text

    return typing.cast(T, _rewrite_record(record, rewrite))


def command_words(words: Iterable[str], public: Iterable[str] = ()) -> tuple[str, ...]:
    """The words of a command, as they may be recorded.

    `public` are the names that the run publishes anyway, such as its commit and its cluster. They are left
    whole, so that the command can still be run.
    """
    redactor = _Redactor(public)
    return tuple(redactor.redact(_PASSWORD_IN_WORD.sub(rf"\1:{_HIDDEN}@", word)) for word in words)


def command_line(words: Iterable[str], public: Iterable[str] = ()) -> str:
    """`command_words` as one line for a shell. Each word is redacted before quoting can split a secret."""
    return shlex.join(command_words(words, public))


class _Redactor:
    """Hides this process's secrets in text, except where one is part of a public name."""

    def __init__(self, public: Iterable[str]) -> None:
        secrets = {
            value
            for name, value in os.environ.items()
            if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
        }
        self._kept = {name for name in {*public, *METRICS} if any(secret in name for secret in secrets)}
        longest_first = sorted(secrets | self._kept, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if secrets else None

    def redact(self, text: str) -> str:
        if self._pattern:
            text = self._pattern.sub(self._replacement, text)
        if "://" in text:
            text = _PASSWORD_IN_TEXT.sub(rf"\1:{_HIDDEN}@", text)
            text = _TOKEN_AS_USER.sub(rf"\1{_HIDDEN}@", text)
            text = _QUERY_VALUE.sub(rf"\1{_HIDDEN}", text)
        return text

    def _replacement(self, found: re.Match[str]) -> str:
        return found[0] if found[0] in self._kept else _HIDDEN


def _rewrite_record(value: Any, rewrite: Callable[[str], str]) -> Any:
    """Apply `rewrite` to the free text of the dataclasses in `value`."""
    if isinstance(value, tuple):
        return tuple(_rewrite_record(item, rewrite) for item in value)
    if not _is_record(value):
        return value
    changes = {}
    for name, kind in field_kinds(value.__class__).items():
        if kind == "free text":
            changes[name] = _rewrite_data(getattr(value, name), rewrite)
        else:
            changes[name] = _rewrite_record(getattr(value, name), rewrite)
    return dataclasses.replace(value, **changes)


def _rewrite_data(data: Any, rewrite: Callable[[str], str]) -> Any:
    """Apply `rewrite` to every text in JSON data, except its keys."""
    if isinstance(data, str):
        return rewrite(data)
    if isinstance(data, Mapping):
        return {key: _rewrite_data(item, rewrite) for key, item in data.items()}
    if isinstance(data, (list, tuple)):
        return type(data)(_rewrite_data(item, rewrite) for item in data)
    return data


def _names(value: Any) -> Iterator[str]:
    """The names that the dataclasses in `value` publish."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _names(item)
    elif _is_record(value):
        for name, kind in field_kinds(value.__class__).items():
            if kind == "other":
                yield from _names(getattr(value, name))


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value)


@functools.cache
def field_kinds(record_type: type) -> dict[str, Literal["free text", "choice", "other"]]:
    """What each field of a dataclass holds, by its annotation. A choice is one of stagectl's own words."""
    kinds: dict[str, Literal["free text", "choice", "other"]] = {}
    for name, hint in typing.get_type_hints(record_type, include_extras=True).items():
        parts = (hint, *typing.get_args(hint))
        if FreeText in parts or FreeData in parts:
            kinds[name] = "free text"
        elif any(typing.get_origin(part) is Literal for part in parts):
            kinds[name] = "choice"
        else:
            kinds[name] = "other"
    return kinds

"""Keeping secrets out of all that is stored or shown."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from typing import Any, TypeVar

from orchestrator.model import codec

T = TypeVar("T")

_SECRET_NAME = re.compile(r"TOKEN(?!S|IZER)|SECRET|PASSW|CREDENTIAL|_PSW$|_KEY$|JWT|COOKIE", re.IGNORECASE)
_SHORTEST_SECRET = 8
# Their values are stagectl's own words and the stages' names, which a weak password may happen to equal.
_NEVER_SECRET = {
    "name",
    "case",
    "selector",
    "outcome",
    "code",
    "blame",
    "decision",
    "basis",
    "status",
    "phase",
}
_PASSWORD = r"(?<=://)([^/:@{0}]*):(?!\d+/)[^{0}]{{1,1000}}@"  # {0} is what ends the URL
_PASSWORD_IN_TEXT, _PASSWORD_IN_WORD = (re.compile(_PASSWORD.format(end)) for end in (r"\s", r"\0"))
_TOKEN_AS_USER = re.compile(r"(https?://)[^/\s:@]+@", re.IGNORECASE)
_QUERY_VALUE = re.compile(r"([?&][\w.%-]+=)[^&\s'\"]+")


def redact(data: Any) -> Any:
    """JSON data without the values of secret-looking variables, and without the credentials of URLs."""
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    secrets = sorted((value for value in named if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)

    def clean(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: value if key in _NEVER_SECRET else clean(value) for key, value in item.items()}
        if isinstance(item, list):
            return [clean(value) for value in item]
        if not isinstance(item, str):
            return item
        for secret in secrets:
            item = item.replace(secret, "***")
        return _without_credentials(item) if "://" in item else item

    return clean(data)


def redacted(value: T) -> T:
    """`redact` for one of the model's dataclasses."""
    return codec.decode(type(value), redact(codec.encode(value)))


def command_line(words: Iterable[str]) -> str:
    """A command as it may be recorded. Each word is redacted before quoting can split a secret."""
    return shlex.join(redact([_PASSWORD_IN_WORD.sub(r"\1:***@", word) for word in words]))


def _without_credentials(text: str) -> str:
    text = _TOKEN_AS_USER.sub(r"\1***@", _PASSWORD_IN_TEXT.sub(r"\1:***@", text))
    return _QUERY_VALUE.sub(r"\1***", text)

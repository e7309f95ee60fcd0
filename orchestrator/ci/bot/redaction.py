"""Keeps secrets out of what the bot writes: its own, and whatever looks like someone else's."""

from __future__ import annotations

import logging
import re
from typing import TypeVar

from orchestrator import redaction

T = TypeVar("T")

_KNOWN_TOKENS = (
    r"\b(?:gh[opsur]_|hf_)[A-Za-z0-9]{20}[\w.-]*"  # but not a name, such as hf_llama-70b
    r"|(?<![\w-])sk-[\w-]{32,}"
    r"|\b(?:github_pat_|glpat-|nvapi-|xox[abps]-)[\w-]{16,}"
    r"|\bAKIA[0-9A-Z]{16}\b"
)
_AUTHORIZATION = (
    r"(?P<header>(?i:\bauthorization['\"]?[:=] ?['\"]?(?:bearer|basic|token) |\bBearer ))[\w.~+/=-]{8,}"
)
_ASSIGNMENT = (
    r"(?P<name>(?i:(?:token|secret|password|passwd|api[_-]?key|access_key|signature)['\"]?(?:=|: )['\"]?))"
    r"(?=[^\s'\"&]{0,100}[0-9])(?![0-9.]+\b)"  # the value holds a digit, and is no number
    r"[^\s'\"&]{8,}"
)
_LOOKS_SECRET = re.compile(f"{_KNOWN_TOKENS}|{_AUTHORIZATION}|{_ASSIGNMENT}")


def redact(text: str) -> str:
    """Free text without secrets. Names and commits must not go through this."""
    return _hide_lookalikes(redaction.redact(text))


def redacted(record: T) -> T:
    """A copy of a dataclass without secrets in its free text. Its names and commits stay as they are."""
    return redaction.redacted(record, also=_hide_lookalikes)


class RedactingFormatter(logging.Formatter):
    """Formats the bot's log without secrets."""

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def _hide_lookalikes(text: str) -> str:
    return _LOOKS_SECRET.sub(r"\g<header>\g<name>***", text)

"""Keeps secrets out of what the bot writes."""

from __future__ import annotations

import logging
import re
from typing import Any

from orchestrator import redaction

_SHAPES = re.compile(
    r"\b(?:gh[opsur]_|hf_)[A-Za-z0-9]{20}[\w.-]*|(?<![\w-])sk-[\w-]{32,}"  # but not a name: hf_llama-70b
    r"|\b(?:github_pat_|glpat-|nvapi-|xox[abps]-)[\w-]{16,}|\bAKIA[0-9A-Z]{16}\b"
    r"|(?P<b>(?i:\bauthorization['\"]?[:=] ?['\"]?(?:bearer|basic|token) |\bBearer ))[\w.~+/=-]{8,}"
    r"|(?P<c>(?i:(?:token|secret|password|passwd|api[_-]?key|access_key|signature)['\"]?(?:=|: )['\"]?))"
    r"(?=[^\s'\"&]{0,100}[0-9])(?![0-9.]+\b)[^\s'\"&]{8,}"
)


def redact(value: Any) -> Any:
    """Text or JSON data, without this process's secrets and whatever looks like another's."""
    return _without_shapes(redaction.redact(value))


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return str(redact(super().format(record)))


def _without_shapes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_shapes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_shapes(item) for item in value]
    if not isinstance(value, str):
        return value
    return _SHAPES.sub(lambda found: (found[found.lastgroup] if found.lastgroup else "") + "***", value)

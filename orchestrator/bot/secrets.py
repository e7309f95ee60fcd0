"""Keeps secrets out of what the bot writes."""

from __future__ import annotations

import os
import re
from typing import Any

_NAMES = re.compile(r"TOKEN|SECRET|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY|PRIVATE_KEY", re.IGNORECASE)
_SHAPES = re.compile(
    r"\b(?:gh[opsur]_|github_pat_|glpat-|hf_|nvapi-|sk-|xox[abps]-)[\w-]{16,}|\bAKIA[0-9A-Z]{16}\b"
    r"|(?P<a>://[^\s/:@]{0,100}:)[^\s/@]{1,500}(?=@)"
    r"|(?P<b>(?i:\bauthorization['\"]?[:=] ?['\"]?(?:bearer|basic|token) |\bBearer ))[\w.~+/=-]{8,}"
    r"|(?P<c>(?i:(?:token|secret|password|passwd|api[_-]?key|access_key|signature)['\"]?(?:=|: )['\"]?))"
    r"(?=[^\s'\"&]{0,100}[0-9])(?![0-9.]+\b)[^\s'\"&]{8,}"
)
HIDDEN = "[hidden]"


def redact(value: Any) -> Any:
    """Text or JSON data, without this process's secrets and whatever looks like another's."""
    known = [
        text.strip() for name, text in os.environ.items() if _NAMES.search(name) and len(text.strip()) > 7
    ]
    return _redact(value, sorted(known, key=len, reverse=True))


def _redact(value: Any, known: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _redact(item, known) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_redact(item, known) for item in value)
    if not isinstance(value, str):
        return value
    for text in known:
        value = value.replace(text, HIDDEN)
    return _SHAPES.sub(lambda found: (found[found.lastgroup] if found.lastgroup else "") + HIDDEN, value)

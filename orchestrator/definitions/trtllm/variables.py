"""A workload's environment variables, which it writes as lines of NAME=VALUE words for a shell."""

from __future__ import annotations

import shlex

from orchestrator.definitions.foreign_settings import TEXT, ForeignSection
from orchestrator.definitions.native.tree import Map


def variables(settings: ForeignSection, *keys: str) -> Map:
    """The variables under these keys. The last of equal names wins."""
    env = Map()
    for key in keys:
        for word in _shell_words(settings, key):
            name, equals, value = word.partition("=")
            if not equals:
                message = f"{word!r} in {key} is not NAME=VALUE"
                settings.report(key, message, "quote a value that holds spaces")
            if "$" in value:
                settings.refuse(key, f"no shell expands the $ in {name}", fix="write its value out")
            env.put(name, value, settings.place(key).untyped())
    return env


def _shell_words(settings: ForeignSection, key: str) -> list[str]:
    line = settings.get(key, TEXT, "")
    if "\u00a0" in line:
        message = f"{settings.path}{key} holds a no-break space, which separates no variables"
        settings.report(key, message, "replace it with an ordinary one")
    try:
        return shlex.split(line)
    except ValueError:
        settings.report(key, f"{settings.path}{key} has an unclosed quote", "close it")
        return []

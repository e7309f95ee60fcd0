"""Taking secrets out of a text."""

from __future__ import annotations

import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping

from orchestrator.model.metrics import METRICS
from orchestrator.redaction import finding
from orchestrator.redaction.finding import HIDDEN, LONG, SecretSpan

_SHORTEST_ECHO = 4  # a shorter secret is hidden only where its name stands beside it
_SHORTEST_CUT_TEXT = 100  # a text of this length may be an excerpt that begins or ends within a secret


class Redactor:
    """Hides the secrets of this process and of some definitions, and all that looks like one.

    `public` are names that are published anyway, such as a commit. A secret that is part of one stays there.
    """

    def __init__(self, definitions: object = (), public: Iterable[str] = ()) -> None:
        self._names = spellings({**finding.in_definitions(definitions), **finding.in_environment()})
        self._public = {*public, *METRICS}
        self._pattern = re.compile(any_of(self._names, self._public))

    def text(self, text: str) -> str:
        """The text without secrets."""
        for span in reversed(self.spans(text)):
            text = text[: span.start] + HIDDEN + text[span.end :]
        return text

    def spans(self, text: str, further: Iterable[SecretSpan] = ()) -> list[SecretSpan]:
        """Where the text's secrets are, in order. Those that overlap are joined."""
        found = [*self._known(text), *further, *finding.in_text(text), *self._cut_off(text)]
        joined: list[SecretSpan] = []
        for span in sorted(found, key=lambda span: (span.start, -span.end)):
            if joined and span.start < joined[-1].end:
                joined[-1] = joined[-1]._replace(end=max(span.end, joined[-1].end))
            else:
                joined.append(span)
        return joined

    def _known(self, text: str) -> Iterator[SecretSpan]:
        for found in self._pattern.finditer(text):
            if found[0] not in self._public:
                yield SecretSpan(*found.span(), self._names[found[0]])

    def _cut_off(self, text: str) -> Iterator[SecretSpan]:
        """The parts of secrets at either end of a text."""
        if len(text) < _SHORTEST_CUT_TEXT:
            return
        for secret, name in self._names.items():
            for length in range(LONG, min(len(secret), len(text))):
                if text.startswith(secret[-length:]):
                    yield SecretSpan(0, length, name)
                if text.endswith(secret[:length]):
                    yield SecretSpan(len(text) - length, len(text), name)


def spellings(secrets: Mapping[str, str]) -> dict[str, str]:
    """The secrets as a log or a file may spell them: escaped for JSON or a URL, or a line at a time."""
    spelled = {}
    for secret, name in secrets.items():
        encoded = urllib.parse.quote(secret, safe="", errors="replace")
        lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= LONG]
        for spelling in (secret, json.dumps(secret)[1:-1], encoded, urllib.parse.unquote(secret), *lines):
            if len(spelling) >= _SHORTEST_ECHO:
                spelled[spelling] = name
    return spelled


def any_of(secrets: Iterable[str], public: Iterable[str] = ()) -> str:
    """A pattern for the secrets, and for the public names that hold one. A short one must be a whole word."""
    secrets = set(secrets)
    kept = {name for name in public if any(secret in name for secret in secrets)}
    choices = [
        re.escape(text) if len(text) >= LONG else rf"(?<!\w){re.escape(text)}(?!\w)"
        for text in sorted(secrets | kept, key=len, reverse=True)
    ]
    return "|".join(choices) or "(?!)"

"""A foreign file's settings, each of which must be used, declared harmless, or refused by name."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.definitions.native.coercion import Schema
from orchestrator.definitions.native.schemas import check
from orchestrator.definitions.native.tree import NOWHERE, Map, Place, Seq, place_of
from orchestrator.errors import Problem
from orchestrator.spelling import nearest

TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
COUNT: Schema = {"type": "integer", "minimum": 0}
POSITIVE: Schema = {"type": "integer", "minimum": 1}
NUMBER: Schema = {"type": "number"}
WORDS: Schema = {"type": "array", "items": TEXT}
ENV: Schema = {"type": "object", "additionalProperties": TEXT}
_ANY_OF_TYPE = {str: TEXT, bool: FLAG}  # these need no check

FROM_ZERO = "to that client it means lengths from zero up, and to stagectl fixed ones"


@dataclass
class Notes:
    file: str
    problems: list[Problem] = field(default_factory=list)
    unsupported: Seq = field(default_factory=Seq)


class Settings:
    """One mapping of the file. It remembers which of its keys were asked for."""

    def __init__(self, data: Mapping[str, Any], notes: Notes, path: str = "", place: Place = NOWHERE) -> None:
        self.data, self.notes, self.path, self.here = data, notes, path, place
        self.asked: dict[str, Settings | None] = {}

    def place(self, key: str) -> Place:
        place = place_of(self.data, key)
        return place if place[0] else Place(self.here.file or self.notes.file, self.here.line)

    def get(self, key: str, schema: Schema | None = None, default: Any = None) -> Any:
        """The value as the schema's type. A wrong one is reported, and the default stands in for it."""
        self.asked.setdefault(key, None)
        value = self.data.get(key)
        if value is None or schema is None or schema is _ANY_OF_TYPE.get(type(value)):
            return default if value is None else value
        value, problems, _ = check(value, schema, self.path + key, self.place(key))
        self.notes.problems += problems
        return default if problems else value

    def require(self, key: str, schema: Schema, stand_in: Any) -> Any:
        if self.data.get(key) is None:
            near = "".join(
                f" ({other!r} is not it)" for other in nearest(key, self.data.keys() - {key}, 1, 0.8)
            )
            self.report(key, f"{self.path}{key} is missing{near}", "add it")
        return self.get(key, schema, stand_in)

    def mapping(self, key: str) -> Map:
        """A free-form mapping, with its places."""
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            self.report(key, f"{self.path}{key} must be a mapping", "indent its keys below it")
        return Map(value if isinstance(value, dict) else None)

    def section(self, key: str) -> Settings:
        if (section := self.asked.get(key)) is None:
            section = Settings(self.mapping(key), self.notes, f"{self.path}{key}.", self.place(key))
            self.asked[key] = section
        return section

    def items(self, key: str) -> list[Settings]:
        """The mappings of a list. The caller refuses what is left of each."""
        values = self.get(key, default=[])
        if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
            self.report(key, f"{self.path}{key} must be a list of mappings", "start each with `- `")
            return []
        path = self.path + key
        return [Settings(v, self.notes, f"{path}.{n}.", place_of(values, n)) for n, v in enumerate(values)]

    def copy(self, target: Map, **keys: str) -> Map:
        """Put values into a native document, under native keys, for its schema to check."""
        for native, key in keys.items():
            if (value := self.get(key)) is not None:
                target.put(native, value, self.place(key))
        return target

    def ignore(self, *keys: str) -> None:
        """These change nothing that is measured."""
        self.asked |= dict.fromkeys(keys)

    def report(self, key: str, message: str, fix: str, severity: str = "error") -> None:
        file, line, _ = self.place(key)
        self.notes.problems.append(Problem(message, fix, file, line, severity))

    def from_profile(self, *keys: str) -> None:
        for key in keys:
            if is_filled(value := self.get(key)):
                message = f"{self.path}{key} ({value}) is not used: the cluster profile decides it"
                self.report(key, message, f"set `{key}:` in the profile", "warning")

    def refuse(self, key: str, why: str) -> None:
        value = self.get(key)
        shown = "" if value is None or isinstance(value, (dict, list)) else f": {json.dumps(value)[:60]}"
        self.notes.unsupported.add(f"{self.path}{key}{shown} ({why})", self.place(key))

    def refuse_if_set(self, why: str, *keys: str) -> None:
        for key in keys:
            if (value := self.get(key)) and value not in ("false", "False"):
                self.refuse(key, why)

    def refuse_rest(self) -> None:
        for settings, key in list(self._rest()):
            near = nearest(key, settings.asked.keys() - settings.data.keys(), cutoff=0.75)
            settings.refuse(key, "stagectl does not know it" + "".join(f"; did you mean {n}?" for n in near))

    def _rest(self) -> Iterator[tuple[Settings, str]]:
        for key, value in self.data.items():
            if section := self.asked.get(key):
                yield from section._rest()
            elif key not in self.asked and not _is_off(value):
                yield self, key


def tolerated(duplicates: Iterable[Problem]) -> list[Problem]:
    """The other tools take the last of two equal keys, so their files must go on working."""
    return [p._replace(message=f"{p.message}; the last one counts", severity="warning") for p in duplicates]


def _is_off(value: Any) -> bool:
    """`false` does not count: it may switch off something that is on by default."""
    if isinstance(value, dict):
        return not value or value.get("enabled") is False
    return value is None or value in ("", [])


def is_filled(value: Any) -> bool:
    """False for an empty value, and for a placeholder such as <partition>."""
    return bool(value) and not (isinstance(value, str) and value.startswith("<") and value.endswith(">"))

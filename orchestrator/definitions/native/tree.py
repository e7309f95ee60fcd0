"""YAML data that remembers where each value was written, through every merge."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from orchestrator.errors import Problem

Place = tuple[str | None, int | None, str | None]  # file, line, and an unquoted value as it was typed
NOWHERE: Place = (None, None, None)


class Map(dict[str, Any]):
    __slots__ = ("places",)

    def __init__(self, items: Mapping[str, Any] | None = None) -> None:
        self.places: dict[Any, Place] = items.places.copy() if isinstance(items, Map) else {}
        if items:
            self.update(items)

    def put(self, key: str, value: Any, place: Place = NOWHERE) -> None:
        self[key] = value
        self.places[key] = place


class Seq(list[Any]):
    __slots__ = ("places",)

    def __init__(self, items: Iterable[Any] = ()) -> None:
        super().__init__(items)
        self.places: dict[Any, Place] = dict(getattr(items, "places", ()))

    def add(self, value: Any, place: Place = NOWHERE) -> None:
        self.places[len(self)] = place
        self.append(value)


def top_of(file: str | None) -> Place:
    return (file, 1, None) if file else NOWHERE


def place_of(parent: Any, key: Any) -> Place:
    places: Mapping[Any, Place] | None = getattr(parent, "places", None)
    return places.get(key, NOWHERE) if places else NOWHERE


def problem_at(
    data: Any, path: str | Sequence[str | int], message: str, fix: str = "", severity: str = "error"
) -> Problem:
    """A problem at `path`, which is dotted or a list of keys, or at as much of it as was written."""
    file, line = None, None
    for part in path.split(".") if isinstance(path, str) else map(str, path):
        key: Any = int(part) if part.isdecimal() and isinstance(data, list) else part
        if part == "0" and isinstance(data, dict) and part not in data:
            continue  # one mapping may stand for a list of one
        try:
            data, place = data[key], place_of(data, key)
        except (LookupError, TypeError):
            break
        file, line = place[:2] if place[0] else (file, line)
    return Problem(message, fix, file, line, severity)


def merge(base: Mapping[str, Any], over: Mapping[str, Any], *, null_deletes: bool = False) -> Map:
    """Mappings merge at every depth. Anything else in `over` replaces what `base` has."""
    merged, places = Map(base), getattr(over, "places", {})
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = merge(merged[key], value, null_deletes=null_deletes)
        merged[key], merged.places[key] = value, places.get(key, NOWHERE)
        if value is None and null_deletes:
            del merged[key]
    return merged


def without(data: Mapping[str, Any], keys: Iterable[str]) -> Map:
    rest = Map(data)
    for key in keys:
        rest.pop(key, None)
    return rest


def listed(value: Any) -> list[Any]:
    """A setting that is one item or several, as a list."""
    return value if isinstance(value, list) else [] if value is None else [value]

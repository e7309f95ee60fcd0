"""YAML data that remembers where each value was written, through every merge."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.errors import Problem


class Place(NamedTuple):
    """Where a value was written."""

    file: str | None
    line: int | None
    typed: str | None = None  # an unquoted value as it was typed, so that 007 can still be read as text
    key: str | None = None  # its dotted name in another harness's file, where ours would mean nothing

    def untyped(self) -> Place:
        """The same line, for a value that was made from the one written there."""
        return self._replace(typed=None)


NOWHERE = Place(None, None)


class Map(dict[str, Any]):
    """A mapping with the place of each key."""

    __slots__ = ("places",)

    def __init__(self, items: Mapping[str, Any] | None = None) -> None:
        self.places: dict[Any, Place] = items.places.copy() if isinstance(items, Map) else {}
        if items:
            self.update(items)

    def put(self, key: str, value: Any, place: Place = NOWHERE) -> None:
        """Set a key together with its place."""
        self[key] = value
        self.places[key] = place


class Seq(list[Any]):
    """A list with the place of each item."""

    __slots__ = ("places",)

    def __init__(self, items: Iterable[Any] = ()) -> None:
        super().__init__(items)
        self.places: dict[Any, Place] = dict(getattr(items, "places", ()))

    def add(self, value: Any, place: Place = NOWHERE) -> None:
        """Append an item together with its place."""
        self.places[len(self)] = place
        self.append(value)


def top_of(file: str | None) -> Place:
    """The first line of a file."""
    return Place(file, 1) if file else NOWHERE


def place_of(parent: Any, key: Any) -> Place:
    """Where a key of a mapping, or an item of a list, was written. Plain data has no places."""
    places: Mapping[Any, Place] | None = getattr(parent, "places", None)
    return places.get(key, NOWHERE) if places else NOWHERE


def with_keys(data: Any, path: str = "") -> Any:
    """A copy in which each place knows its dotted key, and so keeps it wherever the value is moved."""
    if not isinstance(data, (dict, list)):
        return data
    copy: Any = Map(data) if isinstance(data, dict) else Seq(data)
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        place = place_of(data, key)
        copy.places[key] = Place(place.file, place.line, place.typed, f"{path}{key}")
        copy[key] = with_keys(data[key], f"{path}{key}.")
    return copy


def problem_at(
    data: Any, path: str | Sequence[str | int], message: str, fix: str = "", severity: str = "error"
) -> Problem:
    """A problem at `path`, or at as much of it as was written. It names the key that another harness has."""
    place = place_at(data, path)
    if place.key and place.key not in message:
        message = f"{place.key}: {message}"
    return Problem(message, fix, place.file, place.line, severity)


def place_at(data: Any, path: str | Sequence[str | int]) -> Place:
    """The place of `path`, which is dotted or a list of keys, or of as much of it as was written."""
    parts = path.split(".") if isinstance(path, str) else [str(part) for part in path]
    deepest = NOWHERE
    for part in parts:
        if part == "0" and isinstance(data, dict) and part not in data:
            continue  # one mapping may stand for a list of one
        key: Any = int(part) if part.isdecimal() and isinstance(data, list) else part
        place = place_of(data, key)
        try:
            data = data[key]
        except (LookupError, TypeError):
            break
        if place.file:
            deepest = place
    return deepest


def merge(base: Mapping[str, Any], over: Mapping[str, Any], *, null_deletes: bool = False) -> Map:
    """`over` laid on `base`. Mappings merge at every depth, and anything else replaces what `base` has."""
    merged = Map(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = merge(merged[key], value, null_deletes=null_deletes)
        merged.put(key, value, place_of(over, key))
        if value is None and null_deletes:
            del merged[key]
    return merged


def with_texts_changed(
    value: Any, key: str, holders: set[str], keys: set[str], change: Callable[[str, str], str]
) -> Any:
    """A copy of the value under `key`, in which each text under one of `keys` is `change(text, its key)`.

    Of the mappings, only those under one of `holders` are searched.
    """
    if isinstance(value, list):
        items = Seq(value)
        items[:] = [with_texts_changed(item, key, holders, keys, change) for item in value]
        return items
    if isinstance(value, dict) and key in holders:
        changed = Map(value)
        for inner in (keys | holders) & value.keys():
            changed[inner] = with_texts_changed(value[inner], inner, holders, keys, change)
        return changed
    return change(value, key) if isinstance(value, str) and key in keys else value


def without(data: Mapping[str, Any], keys: Iterable[str]) -> Map:
    """A copy that lacks these keys."""
    rest = Map(data)
    for key in keys:
        rest.pop(key, None)
    return rest


def only(data: Mapping[str, Any], keys: Iterable[str]) -> Map:
    """A copy that has no keys but these."""
    return without(data, data.keys() - set(keys))


def listed(value: Any) -> list[Any]:
    """A setting that is one item or several, as a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def text_at(data: Mapping[str, Any], key: str) -> str:
    """A value as it was typed, so that `name: 007` is text. It is empty for a mapping, a list or nothing."""
    value = data.get(key)
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return place_of(data, key).typed or ""

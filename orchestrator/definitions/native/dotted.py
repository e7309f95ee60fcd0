"""Setting a value by a dotted key, as `--set` and `matrix` do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from orchestrator.definitions.native.parsing import MAX_DEPTH
from orchestrator.definitions.native.tree import Map, Place, Seq, listed, place_of
from orchestrator.errors import Problem, UserError

_ONE_OR_A_LIST = ("gate", "benchmark")  # a mapping there stands for a list of one


def assign(node: Any, path: Sequence[str], value: Any, place: Place) -> Any:
    """A copy of `node` with `value` at `path`. What is missing on the way is made."""
    if len(path) > MAX_DEPTH:
        message = f"the key has more than {MAX_DEPTH} parts"
        raise UserError([Problem(message, "shorten it", place.file, place.line)])
    if isinstance(node, list):
        return _assign_in_list(node, path, value, place)
    key, *rest = path
    result = Map(node) if isinstance(node, dict) else Map()
    if not rest:
        result.put(key, value, place)
        return result
    inner = result.get(key)
    may_be_list = key in _ONE_OR_A_LIST or not isinstance(inner, dict)
    if may_be_list and _is_index(rest[0]):
        inner = listed(inner) if inner else []
    own_place = place_of(result, key) if key in result else place
    result.put(key, assign(inner, rest, value, place), own_place)
    return result


def _assign_in_list(node: list[Any], path: Sequence[str], value: Any, place: Place) -> Seq:
    """Set the item that the key finds by name or by index. Any other key is set in every item."""
    items = Seq(node)
    key, *rest = path
    index = _find(items, key)
    if index is None:
        items[:] = [assign(item, path, value, place) for item in items or [None]]
        return items
    if index > len(items):
        message = f"there is no item {index} in a list of {len(items)}"
        raise UserError(
            [Problem(message, f"count from 0; {len(items)} adds an item", place.file, place.line)]
        )
    if index == len(items):
        items.add(None, place)
    if rest:
        items[index] = assign(items[index], rest, value, place)
    else:
        items[index] = value
        items.places[index] = place
    return items


def _find(items: Seq, key: str) -> int | None:
    for index, item in enumerate(items):
        if isinstance(item, dict) and key in (item.get("name"), place_of(item, "name").typed):
            return index
    return int(key) if _is_index(key) else None


def _is_index(key: str) -> bool:
    return re.fullmatch(r"[0-9]{1,6}", key) is not None

"""The model's dataclasses to JSON data and back."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import files
from orchestrator.errors import Problem, UserError

T = TypeVar("T")

FORMAT_VERSION = 1


def encode(value: Any) -> Any:
    """JSON data for `value`. A field that is None by default is left out while it is None."""
    if isinstance(value, (str, int, float)) or value is None:
        return value
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.name: encode(item) for field, item in pairs if not (item is None and field.default is None)}


def decode(kind: type[T], data: Any) -> T:
    """The inverse of `encode`. Unknown keys are ignored and missing ones take their defaults."""
    return typing.cast(T, _decode(kind, data))


def save(path: Path, value: Any, *, exclusive: bool = False) -> bool:
    return files.write_json(path, {"version": FORMAT_VERSION, **encode(value)}, exclusive=exclusive)


def load(kind: type[T], path: Path) -> T | None:
    """What `save` wrote, or None where there is no such file."""
    data = files.read_json(path)
    if data is None:
        return None
    try:
        if data["version"] > FORMAT_VERSION:
            message = f"format version {data['version']} comes from a newer stagectl"
            raise UserError([Problem(message, "upgrade stagectl", str(path))])
        return decode(kind, data)
    except (KeyError, TypeError, AttributeError) as error:
        message = f"stagectl did not write this file, or it is damaged ({error!r})"
        raise UserError(
            [Problem(message, "restore the file, or name a run folder of stagectl", str(path))]
        ) from None


_hints = functools.cache(typing.get_type_hints)


def _decode(kind: Any, data: Any) -> Any:
    if not isinstance(data, (dict, list)):
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        containers = (a for a in arguments if dataclasses.is_dataclass(a) or typing.get_origin(a) in _NESTED)
        return _decode(next(containers, Any), data)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in data)
    if origin is Mapping and isinstance(data, dict):
        return {key: _decode(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return kind(**{key: _decode(hint, data[key]) for key, hint in _hints(kind).items() if key in data})
    return data


_NESTED = (tuple, Mapping)

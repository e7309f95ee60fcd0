"""Reading each value as the type that its key needs, before the data is validated.

So `"8"` is a number for `workers`, `on` and `007` are text in `env`, `Pre_Merge` is `pre-merge`, and a key
that was left empty is not set. Nothing is judged here: a value that has no such reading stays as it is.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.definitions.native.parsing import scalar
from orchestrator.definitions.native.tree import Map, Seq, listed, place_of

Schema = Mapping[str, Any]

_JSON_TYPES = {
    dict: "object",
    Map: "object",
    list: "array",
    Seq: "array",
    tuple: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
}


def coerce(value: Any, schema: Schema, typed: str | None = None) -> Any:
    """The value as plain data of the schema's types. `typed` is its text, where it had no quotes."""
    if schema.get("type") == json_type(value) and "enum" not in schema and "anyOf" not in schema:
        return _coerce_contents(value, schema)  # as nearly every value is written
    branches = schema.get("anyOf", [schema])
    for reading in _readings(value, typed):
        for branch in branches:
            if "enum" not in branch:
                if takes_type(branch, reading):
                    return _coerce_contents(reading, branch)
            elif choices := _choices_meant(reading, branch["enum"]):
                return choices[0]
    return _plain(value)


def json_type(value: Any) -> str:
    """JSON Schema's name for the type of a value."""
    return _JSON_TYPES.get(type(value), "null")


def allowed_types(schema: Schema) -> list[str]:
    """The types that a schema allows. The list is empty where it allows any."""
    if "anyOf" in schema:
        return [name for branch in schema["anyOf"] for name in allowed_types(branch)]
    if "enum" in schema:
        return [json_type(choice) for choice in schema["enum"]]
    return listed(schema.get("type"))


def takes_type(schema: Schema, value: Any) -> bool:
    """Whether the schema allows values of this one's type."""
    allowed = allowed_types(schema)
    actual = json_type(value)
    return not allowed or actual in allowed or (actual == "integer" and "number" in allowed)


def _readings(value: Any, typed: str | None) -> Iterator[Any]:
    """The value, and then what else its writer may have meant, the likeliest first."""
    yield value
    if isinstance(value, str):
        value = scalar(value.strip())
        if value is not None:
            yield value
    if isinstance(value, float) and value.is_integer():
        yield int(value)
    if typed is not None:
        yield typed
    elif isinstance(value, (int, float)):
        yield json.dumps(value)


def _choices_meant(value: Any, choices: list[Any]) -> list[Any]:
    """The choices that the value spells, whatever its case, and with `_` for `-`."""
    if not isinstance(value, (str, int)):
        return []
    spelling = _fold(value)
    return [choice for choice in choices if _fold(choice) == spelling]


def _fold(value: Any) -> str:
    return str(value).strip().lower().replace("_", "-")


def _coerce_contents(value: Any, schema: Schema) -> Any:
    if isinstance(value, dict):
        return _coerce_mapping(value, schema)
    if isinstance(value, (list, tuple)):
        item_schema = schema.get("items", {})
        return [coerce(item, item_schema, place_of(value, index).typed) for index, item in enumerate(value)]
    if isinstance(value, str) and value.isspace() and "minLength" in schema:
        return ""
    return value


def _coerce_mapping(mapping: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    named = schema.get("properties", {})
    others = schema.get("additionalProperties", True)
    data = {}
    for key, value in mapping.items():
        value_schema = named.get(key, others)
        if isinstance(value_schema, bool):  # a free-form setting, or an unknown key
            data[key] = _plain(value)
            continue
        typed = place_of(mapping, key).typed
        is_empty_text = typed == "" and key not in named  # as `A:` is in env
        if value is not None or is_empty_text:
            data[key] = coerce(value, value_schema, typed)
    return data


def _plain(value: Any) -> Any:
    """A copy of the built-in types, which has no places."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value

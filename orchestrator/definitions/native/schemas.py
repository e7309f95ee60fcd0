"""Data against a JSON Schema.

Each value is first read as the type that its key needs, so that `"8"` is a number and `on` is text in `env`.
jsonschema finds the errors. Importing it takes half the time that `plan` may take, so it is asked only
when the reading met something that does not plainly fit.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import operator
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator import places
from orchestrator.definitions.native.names import did_you_mean, nearest
from orchestrator.definitions.native.parsing import scalar
from orchestrator.definitions.native.tree import NOWHERE, Map, Place, Seq, listed, place_of, problem_at
from orchestrator.errors import Problem

if TYPE_CHECKING:
    from jsonschema import ValidationError

Schema = Mapping[str, Any]

_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_KINDS |= {Map: "object", Seq: "array", tuple: "array"}
_NOUNS = {"object": "a mapping", "array": "a list", "string": "text", "boolean": "true or false"}
_NOUNS |= {"integer": "a whole number", "number": "a number", "null": "empty"}
_BOUNDS = {"minimum": "at least", "maximum": "at most"}
_BOUNDS |= {"exclusiveMinimum": "above", "exclusiveMaximum": "below"}
# The keywords that the reading knows. A value under any other goes to jsonschema.
_KNOWN = {*_BOUNDS, "type", "enum", "anyOf", "pattern", "format", "minLength", "minItems", "items"}
_KNOWN |= {"properties", "additionalProperties", "required", "propertyNames", "patternErrorMessage"}
_KNOWN |= {"$schema", "$defs", "title", "description", "default"}
MAX_ERRORS = 200  # of one document
_ANY_TEXT = {"type": "string"}


class Checked(NamedTuple):
    data: Any  # of the built-in types, without the keys that were left empty
    problems: list[Problem]
    usable: bool  # unknown keys are the only problems, and are corrected or left out


def check(value: Any, schema: Schema, name: str = "", place: Place = NOWHERE) -> Checked:
    """`name` and `place` are those of the value itself, for the messages."""
    data, fits = read(value, schema, place[2])
    if fits:
        return Checked(data, [], True)
    where = _Where(value, name, place)
    slips = [error for error in _errors(data, schema) if error.validator == "additionalProperties"]
    problems = [problem for error in slips for problem in _correct_keys(error, where)]
    others = [problem for error in _errors(data, schema) for problem in _explain(error, where)]
    return Checked(data, list(dict.fromkeys(problems + others)), not others)


@functools.cache
def load(name: str) -> Schema:
    """schemas/NAME.schema.json, with each `$ref` replaced by its target. References may not form a cycle."""
    return dict(_target(f"{name}.schema.json", ""))


@functools.cache
def _source(file: str) -> Any:
    return json.loads((places.shipped("schemas") / file).read_bytes())


@functools.cache
def _target(file: str, pointer: str) -> Any:
    return _inline(functools.reduce(operator.getitem, pointer.split("/")[1:], _source(file)), file)


def _inline(node: Any, file: str) -> Any:
    if not isinstance(node, dict):
        return [_inline(item, file) for item in node] if isinstance(node, list) else node
    own = {key: _inline(value, file) for key, value in node.items()}
    if isinstance(own.get("pattern"), str):  # in a schema, digits are ASCII and $ is the very end
        own["pattern"] = "(?a)" + re.sub(r"\$$", r"\\Z", own["pattern"])
    other, is_reference, pointer = own.pop("$ref", "").partition("#")
    return _target(other or file, pointer) | own if is_reference else own


def read(value: Any, schema: Schema, text: str | None = None) -> tuple[Any, bool]:
    """The value as the schema's types, and whether it plainly fits. `text` is the value as it was typed."""
    if _kind(value) != schema.get("type") and not _takes(schema, value):
        meant = [reading for reading in _readings(value, text) if _takes(schema, reading)]
        if not meant:
            return _plain(value), False
        value = meant[0]
    if "anyOf" in schema:
        branches = sorted(schema["anyOf"], key=lambda branch: not _takes(branch, value))
        first = read(value, branches[0], text)
        others = () if first[1] else (read(value, branch, text) for branch in branches[1:])
        value, fits = next((result for result in others if result[1]), first)
    elif isinstance(value, dict):
        value, fits = _read_mapping(value, schema)
    elif isinstance(value, (list, tuple)):
        items = [read(item, schema.get("items", {}), place_of(value, n)[2]) for n, item in enumerate(value)]
        value = [item for item, _ in items]
        fits = len(items) >= schema.get("minItems", 0) and all(fits for _, fits in items)
    else:
        value, fits = _read_scalar(value, schema)
    return value, fits and _KNOWN.issuperset(schema)


def _read_mapping(value: Mapping[str, Any], schema: Schema) -> tuple[Any, bool]:
    known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
    data, fits = {}, True
    for key, item in value.items():
        inner = known.get(key, others)
        if inner is True or inner is False or (inner == _ANY_TEXT and type(item) is str):  # most values
            data[key], fits = _plain(item), fits and inner is not False
            continue
        text = place_of(value, key)[2]
        if item is not None or (text == "" and key not in known):  # `A:` in env is empty text
            data[key], item_fits = read(item, inner, text)
            fits &= item_fits
    if names := schema.get("propertyNames"):
        fits &= names.keys() <= {"pattern", "patternErrorMessage"}
        fits = fits and all(map(re.compile(names["pattern"]).search, data))
    return data, fits and all(key in data for key in schema.get("required", ()))


def _read_scalar(value: Any, schema: Schema) -> tuple[Any, bool]:
    if "enum" in schema:
        if value in schema["enum"]:
            return value, True
        return next(
            ((choice, True) for choice in schema["enum"] if _fold(choice) == _fold(value)), (value, False)
        )
    if isinstance(value, str):
        value = "" if "minLength" in schema and value.isspace() else value
        matches = "pattern" not in schema or re.search(schema["pattern"], value) is not None
        compiles = "format" not in schema or not _regex_fault(value)
        return value, matches and compiles and len(value) >= schema.get("minLength", 0)
    return value, type(value) not in (int, float) or (
        schema.get("minimum", -math.inf) <= value <= schema.get("maximum", math.inf)
        and schema.get("exclusiveMinimum", -math.inf) < value < schema.get("exclusiveMaximum", math.inf)
    )


def _readings(value: Any, text: str | None) -> Iterator[Any]:
    """What else the writer may have meant, likeliest first."""
    if isinstance(value, str) and (value := scalar(value.strip())) is not None:
        yield value
    if isinstance(value, float) and value.is_integer():
        yield int(value)
    if text is not None or isinstance(value, (int, float)):
        yield json.dumps(value) if text is None else text


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "null")


def _types(schema: Schema) -> list[str]:
    if "anyOf" in schema:
        return [kind for branch in schema["anyOf"] for kind in _types(branch)]
    return listed(schema.get("type")) or [_kind(choice) for choice in schema.get("enum", ())]


def _takes(schema: Schema, value: Any) -> bool:
    types, kind = _types(schema), _kind(value)
    return not types or kind in types or (kind == "integer" and "number" in types)


def _plain(value: Any) -> Any:
    if not isinstance(value, (dict, list, tuple)):
        return value
    return {k: _plain(v) for k, v in value.items()} if isinstance(value, dict) else list(map(_plain, value))


def _fold(value: Any) -> str:
    return str(value).strip().lower().replace("_", "-")


def _regex_fault(value: Any) -> str:
    try:
        re.compile(value if isinstance(value, str) else "")
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        return str(error)
    return ""


def validator(schema: Schema) -> Any:
    import jsonschema

    formats = jsonschema.FormatChecker(())
    formats.checks("regex")(lambda value: not _regex_fault(value))
    return jsonschema.Draft202012Validator(schema, format_checker=formats)


def _errors(data: Any, schema: Schema) -> Iterator[ValidationError]:
    errors = (inner for error in validator(schema).iter_errors(data) for inner in _of_nearest_branch(error))
    return itertools.islice(errors, MAX_ERRORS)


def _of_nearest_branch(error: Any) -> list[ValidationError]:
    """For `anyOf`, the errors of the first branch that takes this kind of value."""
    branches = error.validator_value if error.validator == "anyOf" else ()
    index = next((n for n, branch in enumerate(branches) if _takes(branch, error.instance)), None)
    chosen = [inner for inner in error.context if inner.schema_path[0] == index]
    return [leaf for inner in chosen for leaf in _of_nearest_branch(inner)] or [error]


class _Where(NamedTuple):
    written: Any
    name: str
    place: Place

    def path(self, error: ValidationError) -> str:
        return ".".join(map(str, [self.name, *error.absolute_path])).strip(".")

    def problem(self, error: ValidationError, message: str, fix: str, *keys: str) -> Problem:
        found = problem_at(self.written, [*error.absolute_path, *keys], message, fix)
        return found if found.file else found._replace(file=self.place[0], line=self.place[1])


def _correct_keys(error: Any, where: _Where) -> Iterator[Problem]:
    """Report each unknown key, and read it as the one that was meant, so that one slip gives one error."""
    data, known, path = error.instance, error.schema["properties"], where.path(error)
    for key in [key for key in data if key not in known]:
        fix = did_you_mean(key, known) or f"remove it, or use one of: {', '.join(known)}"
        yield where.problem(error, f"unknown key {key!r}" + (f" in {path}" if path else ""), fix, key)
        value = data.pop(key)
        for near in nearest(key, known):
            meant, fits = read(value, known[near])
            data |= {near: meant} if fits and near not in data and meant is not None else {}


def _explain(error: Any, where: _Where) -> Iterator[Problem]:
    value, schema, keyword, wanted = error.instance, error.schema, error.validator, error.validator_value
    path = where.path(error) or "the file"
    about = schema.get("description") or (error.parent and error.parent.schema.get("description")) or ""
    fix = schema.get("patternErrorMessage") or f"correct it. {about}".strip(". ")
    if keyword == "required":
        for key in [key for key in wanted if key not in value]:
            about = schema.get("properties", {}).get(key, {}).get("description", "")
            yield where.problem(error, f"{path} lacks {key!r}", f"add {key}. {about}".strip())
        return
    if "propertyNames" in error.absolute_schema_path:
        yield where.problem(error, f"a name in {path} cannot be {_show(value)}", fix, value)
        return
    message = f"cannot be {_show(value)}"
    if keyword == "enum" and (error.relative_path or not error.parent):  # else other branches may be meant
        names = [choice if isinstance(choice, str) else json.dumps(choice) for choice in wanted]
        fix = f"{did_you_mean(str(value), names)} It may be: {', '.join(names)}".strip()
    elif keyword != "enum" and not _takes(schema, value):
        nouns = dict.fromkeys(_NOUNS[kind] for kind in _types(schema) if kind != "null")
        message = f"must be {' or '.join(nouns)}, not {_show(value)}"
    elif keyword in _BOUNDS:
        message = f"is {value}, and must be {_BOUNDS[keyword]} {wanted}"
    elif value in ("", []):
        message = "is empty"
    elif keyword not in _KNOWN and keyword != "not":
        message = f"is wrong: {error.message}"
    elif keyword == "format":
        message = f"is not a regular expression: {_regex_fault(value)}"
        fix = "put a backslash before a literal ( ) [ ] * + ?, and the pattern in single quotes"
    yield where.problem(error, f"{path} {message}", fix)


def _show(value: Any) -> str:
    if isinstance(value, (dict, list)) or value is None:
        return _NOUNS[_kind(value)]
    shown = repr(value) if isinstance(value, str) else json.dumps(value)
    return shown if len(shown) < 80 else f"{shown[:70]}..."

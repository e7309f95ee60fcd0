"""Data against a JSON Schema, in one pass that also reads each value as the schema's type.

The pass checks the common keywords itself, since it must walk the data anyway and importing
jsonschema costs half the time that `plan` may take. Every other keyword goes to jsonschema.
"""

from __future__ import annotations

import functools
import json
import math
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator import places
from orchestrator.definitions.parsing import scalar
from orchestrator.definitions.tree import NOWHERE, Map, Place, Seq, place_of
from orchestrator.errors import Problem

Schema = Mapping[str, Any]

_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_KINDS |= {Map: "object", Seq: "array", tuple: "array"}
_NOUNS = {"object": "a mapping", "array": "a list", "string": "text", "boolean": "true or false"}
_NOUNS |= {"integer": "a whole number", "number": "a number", "null": "empty"}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "above"),
    "exclusiveMaximum": (operator.lt, "below"),
}
_OWN = {*_BOUNDS, "type", "enum", "const", "pattern", "format", "minLength", "minItems", "items", "anyOf"}
_OWN |= {"properties", "additionalProperties", "required", "propertyNames", "patternErrorMessage"}
_OWN |= {"$schema", "$id", "$defs", "$comment", "title", "description", "default", "examples"}


class Remembering(dict[str, Any]):
    """A schema that remembers the scalars that passed it, since a folder of files repeats most of them."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.passed: dict[tuple[type, Any, str | None], Any] = {}


@functools.cache
def _source(file: str) -> Any:
    return json.loads((places.shipped("schemas") / file).read_bytes())


@functools.cache
def load(name: str) -> Schema:
    """schemas/NAME.schema.json, with each `$ref` replaced by its target. References may not form a cycle."""
    file = f"{name}.schema.json"
    return dict(_inline(_source(file), file))


@functools.cache
def _target(file: str, pointer: str) -> Any:
    return _inline(functools.reduce(operator.getitem, pointer.split("/")[1:], _source(file)), file)


def _inline(node: Any, file: str) -> Any:
    if isinstance(node, list):
        return [_inline(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    other, _, pointer = node.get("$ref", "").partition("#")
    target = _target(other or file, pointer) if "$ref" in node else {}
    return Remembering(target | {key: _inline(value, file) for key, value in node.items() if key != "$ref"})


def nearest(word: str, choices: Iterable[str], count: int = 1, cutoff: float = 0.6) -> list[str]:
    import difflib

    folded = {choice.lower(): choice for choice in choices}
    return [folded[near] for near in difflib.get_close_matches(word.lower()[:300], folded, count, cutoff)]


def plain(value: Any) -> Any:
    """A copy made of the built-in types alone."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "null")


def _types(schema: Schema) -> list[str]:
    if "type" in schema:
        return schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if "anyOf" in schema:
        return [kind for branch in schema["anyOf"] for kind in _types(branch)]
    return [_kind(choice) for choice in schema.get("enum", [schema["const"]] if "const" in schema else [])]


def _readings(value: Any, text: str | None) -> Iterable[Any]:
    """What the writer may have meant, likeliest first."""
    yield value
    if isinstance(value, str):
        value = scalar(value.strip())
        if value is not None:
            yield value
    if isinstance(value, float) and value.is_integer():
        yield int(value)
    if text is not None:
        yield text
    elif isinstance(value, (int, float)):
        yield json.dumps(value)


def _fold(value: Any) -> str:
    return str(value).strip().lower().replace("_", "-")


def _show(value: Any) -> str:
    if isinstance(value, (dict, list)) or value is None:
        return _NOUNS[_kind(value)]
    shown = repr(value) if isinstance(value, str) else json.dumps(value)
    return shown if len(shown) < 80 else f"{shown[:70]}..."


class Conformer:
    """Collects every problem. `usable` stays true while they are only unknown keys."""

    def __init__(self, file: str | None = None) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self.usable = True

    def report(self, place: Place, message: str, fix: str, *, usable: bool = False) -> None:
        self.problems.append(Problem(message, fix, place[0] or self.file, place[1]))
        self.usable &= usable

    def conform(self, value: Any, schema: Schema, path: str = "", place: Place = NOWHERE) -> Any:
        if isinstance(value, (str, int, float)) and isinstance(schema, Remembering):
            if (known := schema.passed.get(key := (type(value), value, place[2]))) is not None:
                return known
            before, known = len(self.problems), self.check(value, schema, path, place)
            if len(self.problems) == before and len(schema.passed) < 1000:
                schema.passed[key] = known
            return known
        return self.check(value, schema, path, place)

    def check(self, value: Any, schema: Schema, path: str, place: Place) -> Any:
        types = _types(schema)
        if types and _kind(value) not in types:
            allowed = {*types, "integer"} if "number" in types else types
            readings = [reading for reading in _readings(value, place[2]) if _kind(reading) in allowed]
            if not readings:
                nouns = " or ".join(dict.fromkeys(_NOUNS[kind] for kind in types if kind != "null"))
                message = f"{path or 'the file'} must be {nouns}, not {_show(value)}"
                self.report(place, message, self.advice(schema))
                return value
            value = readings[0]
        before = len(self.problems)
        if isinstance(value, dict):
            value = self.mapping(value, schema, path, place)
        elif isinstance(value, (list, tuple)):
            value = self.sequence(value, schema, path, place)
        else:
            value = self.single(value, schema, path, place)
        if not _OWN.issuperset(schema) and len(self.problems) == before:
            self.delegate(value, {key: schema[key] for key in schema.keys() - _OWN}, path, place)
        return value

    def branch(self, value: Any, schema: Schema, path: str, place: Place) -> Any:
        """The first branch of `anyOf` that fits, else the problems of the one that comes nearest."""
        kinds = {_kind(value), "number"} if _kind(value) == "integer" else {_kind(value)}
        trials = []
        for branch in sorted(schema["anyOf"], key=lambda branch: kinds.isdisjoint(_types(branch) or kinds)):
            trial = Conformer(self.file)
            result = trial.conform(value, branch, path, place)
            if not trial.problems:
                return result
            trials.append((kinds.isdisjoint(_types(branch) or kinds), len(trial.problems), trial, result))
        _, _, trial, value = min(trials, key=lambda attempt: attempt[:2])
        self.problems += trial.problems
        self.usable &= trial.usable
        return value

    def mapping(self, value: Any, schema: Schema, path: str, place: Place) -> Any:
        if "anyOf" in schema and "properties" not in schema:
            return self.branch(value, schema, path, place)
        known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        result: dict[str, Any] = {}
        spots, prefix = getattr(value, "places", {}), f"{path}." if path else ""
        names = schema.get("propertyNames")
        for key, item in value.items():
            inner = known.get(key, others)
            if inner is True:
                result[key] = plain(item) if isinstance(item, (dict, list, tuple)) else item
                continue
            here = spots.get(key, NOWHERE)
            here = here if here[0] else (place[0], place[1], here[2])
            if inner is False:
                result |= self.unknown(key, value, known, path, here)
            elif item is not None or (key not in known and here[2] == ""):
                result[key] = self.conform(item, inner, prefix + key, here)
                if names:
                    self.conform(key, names, f"a name in {path}", (here[0], here[1], None))
        for key in schema.get("required", ()):
            if key not in result:
                about = known.get(key, {}).get("description", "")
                where = place if place[0] else (self.file, 1 if self.file else None, None)
                self.report(where, f"{path or 'the file'} lacks {key!r}", f"add {key}. {about}".strip())
        return self.branch(result, schema, path, place) if "anyOf" in schema else result

    def unknown(self, key: str, value: Any, known: Schema, path: str, place: Place) -> dict[str, Any]:
        """Report the key, and read it as the one that was meant, so that one slip gives one error."""
        near = nearest(key, known)
        fix = f"did you mean {near[0]!r}?" if near else f"remove it, or use one of: {', '.join(known)}"
        self.report(place, f"unknown key {key!r}" + (f" in {path}" if path else ""), fix, usable=True)
        if not near or near[0] in value:
            return {}
        trial = Conformer()
        meant = trial.conform(value[key], known[near[0]], path, place)
        return {} if trial.problems else {near[0]: meant}

    def sequence(self, value: Any, schema: Schema, path: str, place: Place) -> Any:
        if "anyOf" in schema:
            return self.branch(value, schema, path, place)
        if len(value) < schema.get("minItems", 0):
            self.report(place, f"{path} has {len(value)} items", f"give at least {schema['minItems']}")
        spots = (place_of(value, index) for index in range(len(value)))
        return [
            self.conform(item, schema.get("items", {}), f"{path}.{n}", at if at[0] else (*place[:2], at[2]))
            for n, (item, at) in enumerate(zip(value, spots, strict=True))
        ]

    def single(self, value: Any, schema: Schema, path: str, place: Place) -> Any:
        if "anyOf" in schema:
            return self.branch(value, schema, path, place)
        if "enum" in schema or "const" in schema:
            return self.choice(value, schema.get("enum") or [schema["const"]], path, place)
        if isinstance(value, str):
            self.text(value, schema, path, place)
        elif isinstance(value, (int, float)):
            for keyword in _BOUNDS.keys() & schema.keys():
                holds, words = _BOUNDS[keyword]
                if not (math.isfinite(value) and holds(value, schema[keyword])):
                    message = f"{path} is {value}, and must be {words} {schema[keyword]}"
                    self.report(place, message, self.advice(schema))
        return value

    def choice(self, value: Any, choices: list[Any], path: str, place: Place) -> Any:
        for choice in choices:
            if choice == value or _fold(choice) == _fold(value):
                return choice
        names = [choice if isinstance(choice, str) else json.dumps(choice) for choice in choices]
        guess = "".join(f"did you mean {near!r}? " for near in nearest(str(value), names))
        self.report(place, f"{path} cannot be {_show(value)}", f"{guess}It may be: {', '.join(names)}")
        return value

    def text(self, value: str, schema: Schema, path: str, place: Place) -> None:
        if "\0" in value:
            self.report(place, f"{path} holds a NUL character", "remove it")
        elif len(value.strip()) < schema.get("minLength", 0):
            self.report(place, f"{path} is {'too short' if value.strip() else 'empty'}", self.advice(schema))
        elif "pattern" in schema and not _compiled(schema["pattern"]).search(value):
            self.report(place, f"{path} cannot be {_show(value)}", self.advice(schema))
        elif schema.get("format") == "regex":
            try:
                re.compile(value)
            except (re.error, RecursionError, OverflowError) as error:
                fix = "put a backslash before a literal ( ) [ ] * + ?, and the pattern in single quotes"
                self.report(place, f"{path} is not a regular expression: {error}", fix)

    @staticmethod
    def advice(schema: Schema) -> str:
        return str(schema.get("patternErrorMessage") or schema.get("description") or "correct the value")

    def delegate(self, value: Any, schema: Schema, path: str, place: Place) -> None:
        import jsonschema

        for error in jsonschema.Draft202012Validator(schema).iter_errors(value):
            where = ".".join(map(str, [path, *error.absolute_path])).strip(".") or "the file"
            self.report(place, f"{where}: {error.message}", "correct the value")


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """In a schema, `$` does not match before a final newline, and digits are ASCII."""
    return re.compile(re.sub(r"(?<!\\)\$$", r"\\Z", pattern), re.ASCII)

"""jsonschema's errors as problems with a file, a line, a cause and a fix."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from orchestrator import redaction
from orchestrator.definitions.native.coercion import allowed_types, json_type, takes_type
from orchestrator.definitions.native.tree import Place, place_at, problem_at
from orchestrator.errors import Problem
from orchestrator.spelling import did_you_mean

_TYPE_NOUNS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "null": "empty",
}
_BOUNDS = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "above",
    "exclusiveMaximum": "below",
}


class Explainer(NamedTuple):
    """Words the errors of one value. Each `error` is a `jsonschema.ValidationError`."""

    written: Any  # the value as it was parsed, which knows its lines
    name: str
    place: Place

    def explain(self, error: Any) -> list[Problem]:
        """The problems that one error stands for."""
        path = ".".join(map(str, [self.name, *error.absolute_path])).strip(".")
        path = place_at(self.written, error.absolute_path).key or path
        if error.validator == "additionalProperties":
            return self._unknown_keys(error, path)
        path = path or "the file"
        if error.validator == "required":
            return self._missing_keys(error, path)
        if "propertyNames" in error.absolute_schema_path:
            message = f"a name in {path} cannot be {_show(error.instance)}"
            return [self._problem(error, message, _usual_fix(error), error.instance)]
        cause, fix = _cause_and_fix(error)
        return [self._problem(error, f"{path} {cause}", fix)]

    def _unknown_keys(self, error: Any, path: str) -> list[Problem]:
        known = error.schema["properties"]
        where = f" in {path}" if path else ""
        problems = []
        for key in error.instance:
            if key not in known:
                fix = did_you_mean(key, known) or f"remove it, or use one of: {', '.join(known)}"
                problems.append(self._problem(error, f"unknown key {key!r}{where}", fix, key))
        return problems

    def _missing_keys(self, error: Any, path: str) -> list[Problem]:
        problems = []
        for key in error.validator_value:
            if key not in error.instance:
                meaning = error.schema.get("properties", {}).get(key, {}).get("description", "")
                problems.append(
                    self._problem(error, f"{path} lacks {key!r}", f"add {key}. {meaning}".strip())
                )
        return problems

    def _problem(self, error: Any, message: str, fix: str, *keys: str) -> Problem:
        problem = problem_at(self.written, [*error.absolute_path, *keys], message, fix)
        if problem.file:
            return problem
        return problem._replace(file=self.place.file, line=self.place.line)


def regex_fault(value: Any) -> str:
    """Why the text is no regular expression. Empty where it is one, and for a value that is no text."""
    if isinstance(value, str):
        try:
            re.compile(value)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            return str(error)
    return ""


def _cause_and_fix(error: Any) -> tuple[str, str]:
    """What is wrong with a value, worded to follow its path, and what to do."""
    value, keyword, wanted = error.instance, error.validator, error.validator_value
    fix = _usual_fix(error)
    if keyword == "enum":
        is_one_of_several_forms = error.parent is not None and not error.relative_path
        if not is_one_of_several_forms:
            names = [choice if isinstance(choice, str) else json.dumps(choice) for choice in wanted]
            fix = f"{did_you_mean(str(value), names)} It may be: {', '.join(names)}".strip()
        return f"cannot be {_show(value)}", fix
    if not takes_type(error.schema, value):
        nouns = dict.fromkeys(_TYPE_NOUNS[name] for name in allowed_types(error.schema) if name != "null")
        return f"must be {' or '.join(nouns)}, not {_show(value)}", fix
    if keyword in _BOUNDS:
        return f"is {value}, and must be {_BOUNDS[keyword]} {wanted}", fix
    if keyword == "maxItems":
        return f"has {len(value):,} items, and the limit is {wanted:,}", "shorten the list"
    if value in ("", []):
        return "is empty", fix
    if keyword == "format":
        fix = "put a backslash before a literal ( ) [ ] * + ?, and the pattern in single quotes"
        return f"is not a regular expression: {regex_fault(value)}", fix
    if keyword in ("pattern", "not"):
        return f"cannot be {_show(value)}", fix
    return f"is wrong: {error.message}", fix


def _usual_fix(error: Any) -> str:
    """The schema's own advice, or else its description of the key."""
    if "patternErrorMessage" in error.schema:
        return str(error.schema["patternErrorMessage"])
    meaning = error.schema.get("description", "")
    if not meaning and error.parent:
        meaning = error.parent.schema.get("description", "")
    return f"correct it. {meaning}".strip(". ")


def _show(value: Any) -> str:
    if isinstance(value, (dict, list)) or value is None:
        return _TYPE_NOUNS[json_type(value)]
    shown = repr(redaction.redact(value)) if isinstance(value, str) else json.dumps(value)
    return shown if len(shown) < 80 else f"{shown[:70]}..."

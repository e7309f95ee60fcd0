"""Reading a YAML file that a person wrote: any encoding, checked against a schema, errors with lines."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.definitions import schemas
from orchestrator.definitions.parsing import parse, read_text
from orchestrator.definitions.tree import Map, problem_at, top_of
from orchestrator.errors import Problem, UserError


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]  # plain JSON data of the schema's types, without the keys that were left empty
    written: Mapping[str, Any]
    file: str | None

    def problem(self, path: str, message: str, fix: str = "", severity: str = "error") -> Problem:
        """A problem on the line of a dotted path, such as `gate.0.metric`."""
        found = problem_at(self.written, path, message, fix, severity)
        return found if found.file else found._replace(file=self.file)


def read_document(path: Path, schema: str) -> Document:
    """The file, checked against schemas/SCHEMA.schema.json. A UserError holds every problem."""
    written, problems = read_mapping(path)
    return check_document(written, schemas.load(schema), str(path), problems)


def check_document(
    written: Mapping[str, Any], schema: schemas.Schema, file: str | None = None, known: Iterable[Problem] = ()
) -> Document:
    data, problems, _ = schemas.check(written, schema, place=top_of(file))
    raise_errors([*known, *problems])
    return Document(data, written, file)


def read_mapping(path: Path, *, required: bool = True) -> tuple[Map, list[Problem]]:
    """The file as it was written, and its duplicate keys. Unless `required`, other YAML counts as empty."""
    data, problems = parse(read_text(path), str(path))
    if not isinstance(data, Map) and not required and not isinstance(data, str):
        return Map(), []
    if not isinstance(data, Map):
        message = "the file is empty" if data is None else "the file is not a mapping of keys to values"
        raise UserError([Problem(message, "write lines of `key: value`, from `version: 1` on", str(path), 1)])
    return data, problems


def raise_errors(problems: Iterable[Problem]) -> None:
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise UserError(in_order(errors))


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: (problem.file or "", problem.line or 0))


def beside(path: str, file: str | None) -> str:
    """A path that starts with ./ or ../, made absolute against the file that holds it."""
    if not path.startswith(("./", "../")):
        return path
    return os.path.normpath(Path(file or "file").absolute().parent / path)

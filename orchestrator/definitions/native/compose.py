"""What turns a stage file into documents: `extends`, `matrix`, `cases`, overlays and `--set`."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.definitions.native.documents import beside, raise_errors, read_mapping
from orchestrator.definitions.native.names import matches
from orchestrator.definitions.native.parsing import MAX_DEPTH, first_existing, parse, scalar
from orchestrator.definitions.native.tree import Map, Place, Seq, listed, merge, place_of, problem_at, without
from orchestrator.errors import Problem, UserError

MAX_EXTENDS = 20
MAX_STAGES = 1000  # of one file
MAX_CASES = 200
MAX_EXPANDED = 20 * 2**20  # characters, of all the stages of one file

STAGE_KEYS = ("version", "name", "description", "when", "hardware", "placement", "limits")
_NOT_INHERITED = ("name", "selector", "description", "waived")
_PATH_KEYS = {"model", "image", "mounts", "dataset", "tokenizer"}
_HOLDS_PATHS = {"benchmark", "cases"}
_SET = "--set"


def with_absolute_paths(value: Any, file: str | None, key: str = "cases") -> Any:
    """Paths are fixed before any merge, so that each is relative to the file that wrote it."""
    if isinstance(value, list):
        items = Seq(value)
        items[:] = [with_absolute_paths(item, file, key) for item in value]
        return items
    if isinstance(value, dict) and key in _HOLDS_PATHS:
        fixed = Map(value)
        for inner in (_PATH_KEYS | _HOLDS_PATHS) & value.keys():
            fixed[inner] = with_absolute_paths(value[inner], file, inner)
        return fixed
    return beside(value, file) if isinstance(value, str) and key in _PATH_KEYS else value


def inherit(written: Map, path: Path, bases: dict[str, Map], chain: tuple[str, ...] = ()) -> Map:
    """The document merged over the file that it `extends`. `bases` keeps each such file, by its real path."""
    document: Map = with_absolute_paths(without(written, ["extends"]), str(path))
    if written.get("extends") is None:
        return document
    chain, name = (*chain, os.path.realpath(path)), written["extends"]
    base = path.parent / str(name)
    if not isinstance(name, str) or not first_existing([base]):
        message = f"extends names no file: {base if isinstance(name, str) else name}"
        raise UserError([problem_at(written, "extends", message, "give one path, relative to this file")])
    real = os.path.realpath(base)
    if real in chain or len(chain) > MAX_EXTENDS:
        fault = "forms a cycle" if real in chain else f"passes the limit of {MAX_EXTENDS} files"
        message = f"extends {fault}: {' -> '.join(Path(link).name for link in (*chain, real))}"
        raise UserError([problem_at(written, "extends", message, "remove one of these links")])
    if real not in bases:
        inherited, duplicates = read_mapping(base)
        raise_errors(duplicates)
        bases[real] = inherited
    return merge(without(inherit(bases[real], base, bases, chain), _NOT_INHERITED), document)


def expand_matrix(document: Map) -> Iterator[Map]:
    """One document for each combination of the axes."""
    matrix = document.get("matrix") or {}
    if not isinstance(matrix, dict) or not all(a and isinstance(a, (list, dict)) for a in matrix.values()):
        fix = "give each axis some values, as in `matrix: {benchmark.concurrency: [64, 128]}`"
        raise UserError([problem_at(document, "matrix", "matrix must map dotted keys to lists", fix)])
    cases = [len(listed(document["cases"]))] if matrix and document.get("cases") else []
    limit_product([*map(len, matrix.values()), *cases], document, "matrix")
    limit_copies(math.prod(map(len, matrix.values())), without(document, ["matrix"]), document, "matrix")
    keys = [range(len(axis)) if isinstance(axis, list) else axis for axis in matrix.values()]
    for picks in itertools.product(*keys):
        point = without(document, ["matrix"])
        for (name, axis), pick in zip(matrix.items(), picks, strict=True):
            point = _with_pick(point, name, axis, pick)
        yield point


def limit_product(sizes: Sequence[int], document: Map, key: str) -> None:
    if math.prod(sizes) > MAX_STAGES:
        shown = " x ".join(map(str, sizes[:12]))
        shown += " x ..." if len(sizes) > 12 else f" = {math.prod(sizes):,}" * (len(sizes) > 1)
        message = f"{key} gives {shown} stages, and the limit for one file is {MAX_STAGES:,}"
        raise UserError([problem_at(document, key, message, "drop values, or split the file")])


def limit_copies(count: int, copied: Mapping[str, Any], document: Mapping[str, Any], key: str) -> None:
    if count > 1 and count * (size := len(repr(copied))) > MAX_EXPANDED:
        message = (
            f"{count:,} copies of {size >> 10:,} KiB pass the limit of {MAX_EXPANDED >> 20} MiB for one file"
        )
        raise UserError([problem_at(document, key, message, "make it smaller, or split the file")])


def _with_pick(point: Map, name: str, axis: Any, pick: Any) -> Map:
    value, place, word = axis[pick], place_of(axis, pick), name.rpartition(".")[2]
    if isinstance(axis, list):
        point = _assign(point, name.split("."), value, place)
        label = str(pick) if isinstance(value, dict) else "x".join(map(str, listed(value)))
        label = re.sub(r"[^\w.+-]+", "_", label)
    elif isinstance(value, dict):
        point, label = merge(point, value), pick
    else:
        message = f"the variant {pick!r} of {name} must be a mapping of settings"
        raise UserError([Problem(message, "write a dotted key with a list to sweep one value", *place[:2])])
    for key in ("name", "selector", "description"):
        if isinstance(text := point.get(key), str):
            point[key] = text.replace(f"{{{name}}}", label).replace(f"{{{word}}}", label)
            if point[key] == text and key != "description":
                point[key] += f"-{word}{label}" if isinstance(axis, list) else f"-{label}"
    return point


def split_cases(document: Mapping[str, Any]) -> list[Map]:
    """A whole document for each case."""
    cases, shared = document.get("cases") or [{}], without(document, ["cases"])
    if not isinstance(cases, list) or len(cases) > MAX_CASES or not all(isinstance(c, dict) for c in cases):
        message = f"cases must be a list of at most {MAX_CASES} mappings"
        raise UserError([problem_at(document, "cases", message, "give each a selector and what differs")])
    misplaced = [
        problem_at(case, key, f"{key} belongs to the stage, not to a case", "move it to the top level")
        for case in cases
        for key in case
        if key in (*STAGE_KEYS, "cases")
    ]
    raise_errors(misplaced)
    limit_copies(len(cases), shared, document, "cases")
    return [merge(shared, case) for case in cases]


def overlay_entry(written: Mapping[str, Any], checked: Mapping[str, Any]) -> Map:
    """The checked values, with the places of the written ones. Rules keep the place of each key."""
    entry = without(written, written.keys() - checked.keys())
    entry |= checked
    pairs = zip(written.get("evidence") or (), checked.get("evidence", ()), strict=True)
    if rules := [overlay_entry(*pair) for pair in pairs]:
        entry["evidence"] = rules
    return entry


def apply_overlay(cases: list[Map], entries: Sequence[Mapping[str, Any]]) -> list[Map]:
    """Lay each entry over the cases whose stage name or selector it matches."""
    for entry in entries:
        hits = [overlay_matches(entry, case) for case in cases]
        limits = without(entry, entry.keys() - {"limits"}) if any(hits) else {}
        cases = [_overlaid(c, entry) if hit else merge(c, limits) for c, hit in zip(cases, hits, strict=True)]
    return cases


def overlay_matches(entry: Mapping[str, Any], case: Mapping[str, Any]) -> bool:
    names = [str(case[key]) for key in ("name", "selector") if key in case]
    return any(matches(str(pattern), name) for pattern in listed(entry["match"]) for name in names)


def _overlaid(case: Map, entry: Mapping[str, Any]) -> Map:
    result = merge(without(case, entry.keys() & {"gate"}), without(entry, ["match", "evidence"]))
    if added := entry.get("evidence"):
        names = [rule["name"] for rule in added]
        kept = [
            r for r in listed(case.get("evidence")) if not isinstance(r, dict) or r.get("name") not in names
        ]
        result.put("evidence", kept + [rule for rule in added if _has_role(case, rule["role"])])
    return result


def _has_role(case: Mapping[str, Any], role: str) -> bool:
    """One pattern may cover stages of several shapes, so a rule reaches only those with its role."""
    modes = [load.get("mode") for load in listed(case.get("benchmark")) if isinstance(load, dict)]
    if role in ("ctx", "gen", "agg") and "ctx_only" in modes:
        return role == "agg"
    if role == "ctx" and "gen_only_no_context" in modes:
        return False
    return case.get(role) is not None or role not in ("ctx", "gen", "agg")


def apply_sets(document: Mapping[str, Any], sets: Sequence[str]) -> Map:
    result = Map(document)
    for setting in sets:
        key, equals, text = setting.partition("=")
        path = key.strip().split(".")
        if not equals or not all(path):
            raise UserError(f"--set {setting!r} is not KEY=VALUE", "write it as in --set benchmark.rounds=2")
        value, typed = _set_value(text)
        result = _assign(result, path, with_absolute_paths(value, None, path[-1]), Place(_SET, None, typed))
    return result


def _set_value(text: str) -> tuple[Any, str | None]:
    """Only brackets and quotes make a value YAML, so that a shell command needs no second quoting."""
    if text[:1] + text[-1:] in ("[]", "{}", "''", '""'):
        try:
            return _placeless(parse(text, _SET)[0]), text
        except UserError:
            return text, text
    return scalar(text), text


def _placeless(value: Any) -> Any:
    if isinstance(value, (Map, Seq)):
        for key, (file, _, text) in value.places.items():
            value.places[key] = Place(file, None, text)
            _placeless(value[key])
    return value


def _assign(node: Any, path: Sequence[str], value: Any, place: Place) -> Any:
    """A copy of `node` with `value` at `path`."""
    if len(path) > MAX_DEPTH:
        raise UserError([Problem(f"the key has more than {MAX_DEPTH} parts", "shorten it", *place[:2])])
    key, rest = path[0], path[1:]
    if isinstance(node, list):
        return _assign_item(node, path, value, place)
    result = Map(node if isinstance(node, dict) else None)
    inner = result.get(key)
    if rest and _is_index(rest[0]) and not isinstance(inner, list) and _may_be_list(key, inner):
        inner = listed(inner or None)
    written = place_of(result, key) if rest and key in result else place
    result.put(key, _assign(inner, rest, value, place) if rest else value, written)
    return result


def _is_index(key: str) -> bool:
    return re.fullmatch(r"[0-9]{1,6}", key) is not None


def _may_be_list(key: str, value: Any) -> bool:
    return key in ("gate", "benchmark") or not isinstance(value, dict)


def _assign_item(node: list[Any], path: Sequence[str], value: Any, place: Place) -> Seq:
    """An item is found by index or by name. Any other key is set in every item."""
    items, key, rest = Seq(node), path[0], path[1:]
    named = [n for n, item in enumerate(items) if isinstance(item, dict) and item.get("name") == key]
    if not named and not _is_index(key):
        items[:] = [_assign(item, path, value, place) for item in items or [None]]
        return items
    index = named[0] if named else int(key)
    if index > len(items):
        message = f"there is no item {index} in a list of {len(items)}"
        raise UserError([Problem(message, f"count from 0; {len(items)} adds an item", *place[:2])])
    if index == len(items):
        items.add(None, place)
    items[index] = _assign(items[index], rest, value, place) if rest else value
    if not rest:
        items.places[index] = place
    return items

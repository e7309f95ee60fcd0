"""Run folders and files of perf records into the history."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import files
from orchestrator.errors import Problem, UserError
from orchestrator.history import database, from_runs, perf_records, store
from orchestrator.history.lookup import LAG, Lookup
from orchestrator.model import formats
from orchestrator.model.history import Record
from orchestrator.model.metrics import METRICS
from orchestrator.model.result import RunResult
from orchestrator.statistics.baseline import Scale

MOST_BYTES = 2**30
_MOST_PROBLEMS = 10
_GAP = re.compile(r"[\s,\ufeff]*")
_FIX = "give a run folder, or perf records as a JSON array or as JSON Lines"


class Imported(NamedTuple):
    runs: int  # folders read
    records: int  # new to the history
    known: int  # there already
    invalid: int  # of both, those that enter no baseline


def import_paths(location: database.Location, paths: Sequence[Path]) -> Imported:
    """Everything is read before anything is written, and the lock is given up between batches."""
    results = dict.fromkeys(found.resolve() for path in paths for found in _results(path))
    runs = [(_run(path), path.parent) for path in results]
    records = [
        one
        for path in paths
        if path.name != formats.RUN_RESULT.name and not path.is_dir()
        for one in _read(path)
    ]
    new = 0
    for start in range(0, len(records), store.BATCH):
        with database.connect(location, write=True) as connection:
            new += store.add(connection, records[start : start + store.BATCH])
    for run, folder in runs:
        with database.connect(location, write=True) as connection:
            saved, count = from_runs.save(connection, run, folder)
        records += saved
        new += count
    _write_checkpoints(location, records)
    return Imported(len(runs), new, len(records) - new, sum(not one.valid for one in records))


def _write_checkpoints(location: database.Location, records: Sequence[Record]) -> None:
    """Pay for the first look-up of each long series now, and not in someone's run."""
    fed = Counter(
        (one.series, one.feeds, *rule) for one in records if one.feeds for rule in one.gated.items()
    )
    for (series, branch, metric, tolerance), count in fed.items():
        if count > 2 * LAG and metric in METRICS:
            Lookup(series, branch, Scale.of(metric, tolerance)).read(location)


def _results(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.name == formats.RUN_RESULT.name else []
    if found := list(_results_below(path, depth=4)):
        return found
    raise UserError([Problem("no run that has ended lies in this folder", _FIX, str(path))])


def _results_below(folder: Path, depth: int) -> Iterator[Path]:
    """A run folder is not searched further, since a benchmark client may write a result.json of its own."""
    if _is_run(folder):
        yield formats.RUN_RESULT.path(folder)
    elif depth:
        for child in sorted(child for child in folder.iterdir() if child.is_dir()):
            yield from _results_below(child, depth - 1)


def _is_run(folder: Path) -> bool:
    data = files.read_json(formats.RUN_RESULT.path(folder))
    return isinstance(data, dict) and "stages" in data


def _run(path: Path) -> RunResult:
    run = formats.RUN_RESULT.load_file(RunResult, path)
    if not isinstance(run, RunResult) or not run.id:
        raise UserError([Problem("this is not the result of a run of stagectl", _FIX, str(path))])
    return run


def _read(path: Path) -> list[Record]:
    records: list[Record] = []
    problems: list[Problem] = []
    twins: Counter[str] = Counter()
    now = time.time()
    for line, place, fields in _objects(path):
        try:
            if not isinstance(fields, dict):
                raise ValueError("it is not a JSON object")
            if perf_records.is_measured(fields):
                record = perf_records.record_of(fields, undated=now + len(records) * 1e-6)
                if perf_records.stated_time(fields) is None:  # equal figures of two runs are two records
                    twins[record.key] += 1
                    record = dataclasses.replace(record, key=f"{record.key}.{twins[record.key]}")
                records.append(record)
        except ValueError as error:
            problems.append(
                Problem(f"{place}: {error}", "mend or remove it; nothing was imported", str(path), line)
            )
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems or not records:
        raise UserError(problems or [Problem("the file holds no measurement", _FIX, str(path))])
    return records


def _objects(path: Path) -> Iterator[tuple[int, str, Any]]:
    """Each record with its line. An array, lines, and the answer to an OpenSearch query all do."""
    numbers = itertools.count(1)
    for line, value in _values(_text(path), str(path)):
        for item in _unwrapped(value):
            yield line, f"record {next(numbers)}", item


def _unwrapped(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _unwrapped(item)
    elif isinstance(value, dict) and (
        key := next((k for k in ("records", "hits", "_source") if k in value), None)
    ):
        yield from _unwrapped(value[key])
    else:
        yield value


def _values(text: str, file: str) -> Iterator[tuple[int, Any]]:
    """An outer array is read item by item, so that each has its own line."""
    decoder, line, counted = json.JSONDecoder(), 1, 0
    at = _skip(text, 0)
    in_array = text.startswith("[", at)
    at += in_array
    while (at := _skip(text, at)) < len(text) or in_array:
        if in_array and text.startswith("]", at):
            in_array, at = False, at + 1
            continue
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause, line = getattr(error, "msg", "too deep or too long"), getattr(error, "lineno", line)
            raise UserError(
                [Problem(f"this is not JSON, or is cut short ({cause})", _FIX, file, line)]
            ) from None
        yield line, value


def _skip(text: str, at: int) -> int:
    return gap.end() if (gap := _GAP.match(text, at)) else at


def _text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise UserError([Problem("the file is larger than 1 GiB", "split it by lines", str(path))])
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError([Problem("this is not UTF-8 text", "save it as UTF-8", str(path), line)]) from None

"""Where a setting starts a new series: the nearest one, what differs, and the change against it."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from orchestrator import files, redaction
from orchestrator.history import store
from orchestrator.model.history import Series

_LEVEL_RUNS = 5  # the latest runs, whose median is a series' level
_NAMED_SETTINGS = 3
_HIDDEN = "#"  # begins what stands for a value that is not shown


class _Candidate(NamedTuple):
    series: Series
    settings: Mapping[str, str]  # empty where its records are older than the keeping of them
    values: list[float]  # of its latest runs
    time: float  # of the last of them


def comparable(settings: Mapping[str, Any]) -> dict[str, str]:
    """A measurement's settings as the history keeps them: each under its dotted name, and none readable text.

    Any text or variable may be a secret that nobody recognised, and a pull request's report names the
    branch's settings. So only numbers and flags are kept. The rest have a digest that is too short to tell
    which value it stands for.
    """
    kept = {}
    for path, value in _leaves(settings, ()):
        name = ".".join(path).removeprefix("roles.")
        if redaction.is_secret(path[-1], value):
            kept[name] = _HIDDEN
        elif isinstance(value, (int, float)) and "env" not in path:
            kept[name] = json.dumps(value)
        else:
            kept[name] = _HIDDEN + files.digest(value)[:3]
    return kept


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    elif value not in (None, [], ()):
        yield path, value


def sentence(
    connection: sa.Connection,
    series: Series,
    settings: Mapping[str, Any],
    branch: str,
    metric: str,
    value: float,
    before: float,
) -> str | None:
    """Say which series of the same case is most like this one, and how `value` compares with its level.

    Only runs of `branch` that ended before a time count. Gives None where no other series has any.
    """
    ours = comparable(settings)
    candidates = list(_candidates(connection, series, branch, metric, before))
    if not candidates:
        return None

    def distance(other: _Candidate) -> tuple[bool, bool, int, float]:
        differing = len(_differing(other.settings, ours)) if other.settings else 0
        return other.series.concurrency != series.concurrency, not other.settings, differing, -other.time

    nearest = min(candidates, key=distance)
    level = statistics.median(nearest.values)
    runs = "run" if len(nearest.values) == 1 else f"{len(nearest.values)} runs"
    return (
        f"The nearest series is {nearest.series.name}, {_difference(nearest.settings, ours)}. "
        f"Against its last {runs} ({level:.5g}), this is {value / level - 1:+.1%}."
    )


def _candidates(
    connection: sa.Connection, series: Series, branch: str, metric: str, before: float
) -> Iterator[_Candidate]:
    for other in store.series_of_case(connection, series):
        if other == series:
            continue
        runs = store.branch_runs(connection, other, branch, metric, before)
        points = [point for point in runs.points if point.value > 0][-_LEVEL_RUNS:]
        if points:
            values = [point.value for point in points]
            yield _Candidate(other, store.settings(connection, other), values, points[-1].time)


def _differing(theirs: Mapping[str, str], ours: Mapping[str, str]) -> list[str]:
    return sorted(name for name in theirs.keys() | ours.keys() if theirs.get(name) != ours.get(name))


def _difference(theirs: Mapping[str, str], ours: Mapping[str, str]) -> str:
    if not theirs:
        return "whose settings are not on record"
    names = _differing(theirs, ours)
    if not names:
        return "which differs in a secret setting, or in its place among equal loads"
    named = ", ".join(_setting(name, theirs.get(name), ours.get(name)) for name in names[:_NAMED_SETTINGS])
    if len(names) > _NAMED_SETTINGS:
        named += f" and {len(names) - _NAMED_SETTINGS} more"
    return f"which differs in {named}"


def _setting(name: str, theirs: str | None, ours: str | None) -> str:
    if theirs is None:
        return f"{name} (set only here)"
    if ours is None:
        return f"{name} (set only there)"
    if theirs.startswith(_HIDDEN) or ours.startswith(_HIDDEN):
        return name
    return f"{name} ({theirs} there, {ours} here)"

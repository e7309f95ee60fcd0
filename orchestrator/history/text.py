"""The answers of the history commands, for people."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from orchestrator.model.metrics import METRICS

Row = Mapping[str, Any]


def status(rows: Sequence[Row]) -> Iterator[str]:
    for (row,) in _by_track(rows):
        yield _title(row)
        if row["baseline"] is None:
            yield f"  no baseline: no valid run was made with --branch {row['branch']}"
        else:
            least = row["detectable_pct"]
            sight = "too few to gate" if least is None else f"smallest visible loss {least:.1f}%"
            yield (
                f"  {_count(row['runs'], 'run')}, latest {_figure(row, 'latest')}, "
                f"baseline {_figure(row, 'baseline')}, noise {row['noise_pct']:.1f}%, {sight}"
            )
        for one in row["accepted"]:
            yield f"  accepted on {_date(one['time'])} by {one['author']}: {one['reason']}"
        if row["regression"]:
            yield from _step({**row, **row["regression"]}, "OPEN REGRESSION")
        yield ""
    still_open = sum(bool(row["regression"]) for row in rows)
    yield f"{len({row['series'] for row in rows})} series, {_count(still_open, 'open regression')}"


def changes(rows: Sequence[Row]) -> Iterator[str]:
    for steps in _by_track(rows):
        yield _title(steps[0])
        for step in steps:
            yield from _step(step, step["direction"])
        yield ""
    yield _count(len(rows), "step")


def accepted(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        yield _title(row)
        yield f"  the baseline moves from {_figure(row, 'before')} to {_figure(row, 'after')}"


def backtest(rows: Sequence[Row]) -> Iterator[str]:
    """Each series' tally, and its stretches of regressed runs."""
    for points in _by_track(rows):
        yield _title(points[0])
        yield f"  {_tally(points)}"
        for decision, group in itertools.groupby(points, key=lambda point: point["decision"]):
            first, *more = group
            if decision == "regressed":
                whose = f" (pull request {first['pull_request']})" if first["pull_request"] else ""
                tail = f", and the next {len(more)}" if more else ", marginal" * first["marginal"]
                value = f"{_figure(first, 'value')} ({first['change_pct']:+.1f}%)"
                yield f"  regressed: {_date(first['time'])} {_short(first['commit'])}{whose} at {value}{tail}"
        yield ""
    yield f"In all: {_tally(rows) or 'no valid record'}"


def usage(summary: Row) -> Iterator[str]:
    kind, other = ("simulated ", "real") if summary["simulated"] else ("", "simulated")
    yield f"{summary['gpu_hours']:,.2f} {kind}GPU-hours in {_count(summary['attempts'], 'attempt')}"
    for row in summary["outcomes"]:
        yield _share(row, summary, row["outcome"])
    if summary["causes"]:
        yield "\nCensored, by cause"
    for row in summary["causes"]:
        name = ": ".join(filter(None, (row["code"] or "unknown", row["signature"])))
        yield _share(row, summary, f"{name} ({row['blame']})" if row["blame"] else name)
        if row["recurs"]:
            requests = row["pull_requests"]
            yield f"{'':38}recurs in {len(requests)} pull requests, lately {', '.join(requests[-5:])}"
    if left_out := summary["attempts_left_out"]:
        how = "without" if summary["simulated"] else "with"
        yield f"\nNot counted: {_count(left_out, f'{other} attempt')}, shown {how} --simulate."


def _share(row: Row, summary: Row, name: str) -> str:
    share = row["gpu_hours"] / (summary["gpu_hours"] or 1)
    return f"{row['gpu_hours']:12,.2f} h {share:5.0%}  {_count(row['attempts'], 'attempt'):>14}  {name}"


def _by_track(rows: Sequence[Row]) -> Iterator[list[Row]]:
    for _, group in itertools.groupby(rows, key=lambda row: (row["series"], row["branch"], row["metric"])):
        yield list(group)


def _title(row: Row) -> str:
    facts = (
        row["metric"],
        row["concurrency"] and f"concurrency {row['concurrency']}",
        row["cluster"] and f"on {row['cluster']}",
        f"branch {row['branch']}",
        row["simulated"] and "SIMULATED",
    )
    return f"{row['id']}  {row['case']}\n  {', '.join(filter(None, facts))}"


def _step(row: Row, word: str) -> Iterator[str]:
    levels = f"{_figure(row, 'before')} -> {_figure(row, 'after')} ({row['change_pct']:+.1f}%)"
    runs = "one run so far" if row["runs"] == 1 else f"{row['runs']} runs"
    yield f"  {word} on {_date(row['time'])}: {levels}, {runs}"
    if row["bisect"]:
        yield f"    {row['bisect']}"
    elif row["good"] and row["good"] == row["bad"]:
        yield f"    both sides ran commit {_short(row['bad'])}, so look at the image or the cluster"
    else:
        yield "    the runs name no commits to bisect"


def _figure(row: Row, name: str) -> str:
    value = row[name]
    return f"{value:{'.0f' if value >= 1e4 else '.5g'}} {METRICS[row['metric']].unit}"


def _tally(points: Iterable[Row]) -> str:
    counts = Counter(point["decision"] for point in points)
    return ", ".join(f"{count} {decision}" for decision, count in counts.most_common())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _short(commit: str | None) -> str:
    return (commit or "no commit")[:12]


def _date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d}"

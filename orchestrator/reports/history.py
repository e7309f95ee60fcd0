"""The answers of the `history` commands, as lines for people. The rows are those that --json prints."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from orchestrator.reports import text

Row = Mapping[str, Any]


def status(rows: Iterable[Row]) -> Iterator[str]:
    series, still_open = set(), 0
    for row in rows:
        series.add(row["series"])
        still_open += bool(row["regression"])
        yield from _title(row)
        if row["baseline"] is None:
            yield f"  no baseline: no valid run was made with --branch {row['branch']}"
        else:
            least = row["detectable_pct"]
            sight = "too few to gate" if least is None else f"smallest visible loss {least:.1f}%"
            yield (
                f"  {text.count(row['runs'], 'run')}, latest {_figure(row, 'latest')}, "
                f"baseline {_figure(row, 'baseline')}, noise {row['noise_pct']:.1f}%, {sight}"
            )
        for one in row["accepted"]:
            yield f"  accepted on {_date(one['time'])} by {one['author']}: {one['reason']}"
        if row["regression"]:
            yield from _step({**row, **row["regression"]}, "OPEN REGRESSION")
        yield ""
    yield f"{len(series)} series, {text.count(still_open, 'open regression')}"


def changes(rows: Iterable[Row]) -> Iterator[str]:
    found = 0
    for steps in _by_track(rows):
        found += len(steps)
        yield from _title(steps[0])
        for step in steps:
            yield from _step(step, step["direction"])
        yield ""
    yield text.count(found, "step") + ". Only runs made with --branch count, and it takes four." * (not found)


def accepted(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        yield from _title(row)
        yield f"  the baseline moves from {_figure(row, 'before')} to {_figure(row, 'after')}"


def backtest(rows: Iterable[Row]) -> Iterator[str]:
    """Each series' tally, and its stretches of regressed runs."""
    total: Counter[str] = Counter()
    for points in _by_track(rows):
        decisions = Counter(point["decision"] for point in points)
        total.update(decisions)
        yield from _title(points[0])
        yield f"  {_tally(decisions)}"
        for decision, group in itertools.groupby(points, key=lambda point: point["decision"]):
            first, *more = group
            if decision == "regressed":
                whose = f" (pull request {first['pull_request']})" if first["pull_request"] else ""
                tail = f", and the next {len(more)}" if more else ", marginal" * first["marginal"]
                value = f"{_figure(first, 'value')} ({first['change_pct']:+.1f}%)"
                yield f"  regressed: {_date(first['time'])} {_short(first['commit'])}{whose} at {value}{tail}"
        yield ""
    yield f"In all: {_tally(total) or 'no valid record'}"


def usage(summary: Row) -> Iterator[str]:
    kind, other = ("simulated ", "real") if summary["simulated"] else ("", "simulated")
    yield f"{summary['gpu_hours']:,.2f} {kind}GPU-hours in {text.count(summary['attempts'], 'attempt')}"
    for row in summary["outcomes"]:
        yield _share(row, summary, row["outcome"])
    if summary["causes"]:
        yield from ("", "Censored, by cause")
    for row in summary["causes"]:
        name = ": ".join(filter(None, (row["code"] or "unknown", row["signature"])))
        yield _share(row, summary, f"{name} ({row['blame']})" if row["blame"] else name)
        if row["recurs"]:
            requests = row["pull_requests"]
            yield f"{'':38}recurs in {len(requests)} pull requests, lately {', '.join(requests[-5:])}"
    if left_out := summary["attempts_left_out"]:
        how = "without" if summary["simulated"] else "with"
        yield ""
        yield f"Not counted: {text.count(left_out, f'{other} attempt')}, shown {how} --simulate."


def _share(row: Row, summary: Row, name: str) -> str:
    share = row["gpu_hours"] / (summary["gpu_hours"] or 1)
    return f"{row['gpu_hours']:12,.2f} h {share:5.0%}  {text.count(row['attempts'], 'attempt'):>14}  {name}"


def _by_track(rows: Iterable[Row]) -> Iterator[list[Row]]:
    for _, group in itertools.groupby(rows, key=lambda row: (row["series"], row["branch"], row["metric"])):
        yield list(group)


def _title(row: Row) -> list[str]:
    facts = (
        row["metric"],
        row["concurrency"] and f"concurrency {row['concurrency']}",
        row["cluster"] and f"on {row['cluster']}",
        f"branch {row['branch']}",
        row["simulated"] and "SIMULATED",
    )
    return [f"{row['id']}  {row['case']}", f"  {', '.join(filter(None, facts))}"]


def _step(row: Row, word: str) -> Iterator[str]:
    levels = f"{_figure(row, 'before')} -> {_figure(row, 'after')} ({row['change_pct']:+.1f}%)"
    runs = "one run so far" if row["runs"] == 1 else f"{row['runs']} runs"
    yield f"  {word} on {_date(row['time'])}: {levels}, {runs}"
    if row["bisect"]:
        yield from f"    {row['bisect']}".split("\n")
    elif row["good"] and row["good"] == row["bad"]:
        yield f"    both sides ran commit {_short(row['bad'])}, so look at the image or the cluster"
    else:
        yield "    the runs name no commits to bisect"


def _figure(row: Row, name: str) -> str:
    return text.quantity(row["metric"], row[name])


def _tally(decisions: Counter[str]) -> str:
    return ", ".join(f"{count} {decision}" for decision, count in decisions.most_common())


def _short(commit: str | None) -> str:
    return (commit or "no commit")[:12]


def _date(time: float) -> str:
    return text.moment(time, "%Y-%m-%d")

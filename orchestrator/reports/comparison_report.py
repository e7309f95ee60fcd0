"""A comparison, for the terminal and as a page."""

from __future__ import annotations

from typing import TextIO

from orchestrator.reports import html, text, wording
from orchestrator.reports.comparison import Comparison, Difference, Pair, Side
from orchestrator.reports.terminal import Screen

CAUTION = "One run on each side does not tell a change from noise; an experiment does."


def comparison_page(comparison: Comparison) -> str:
    helpers = {"name": name, "names": names, "column": column, "shown": shown}
    return html.render("comparison.html", comparison=comparison, caution=CAUTION, **helpers)


def name(side: Side) -> str:
    return side.stage if side.concurrency is None else f"{side.stage} at concurrency {side.concurrency}"


def names(pair: Pair) -> list[str]:
    """Stage and case, each once where both sides agree."""
    cases = [side.case for side in (pair.a, pair.b) if side.case and side.case != side.stage]
    return list(dict.fromkeys([name(pair.a), name(pair.b), *cases]))


def column(letter: str, side: Side) -> str:
    marks = ["simulated"] * side.simulated + ["untrusted"] * (side.case is not None and not side.valid)
    return f"{letter} ({', '.join(marks)})" if marks else letter


def shown(value: object) -> str:
    return "not set" if value is None else text.setting(value)


def print_comparison(comparison: Comparison, file: TextIO | None = None) -> None:
    screen = Screen(file)
    screen.line(comparison.a, "A  ")
    screen.line(comparison.b, "B  ")
    for pair in comparison.pairs:
        _pair(screen, pair)
    for letter, sides in (("A", comparison.only_a), ("B", comparison.only_b)):
        if sides:
            screen.line()
            screen.line(label=f"Only in {letter}")
        for side in sides:
            screen.line(f"  {name(side)}")
    screen.line()
    if any(side.simulated for pair in comparison.pairs for side in (pair.a, pair.b)):
        screen.prose(wording.SIMULATED, dim=True)
    screen.prose(CAUTION if comparison.pairs else "The runs have no stage or case in common.", dim=True)


def _pair(screen: Screen, pair: Pair) -> None:
    screen.line()
    for line in names(pair):
        screen.line(label=line)
    for warning in pair.warnings:
        screen.prose(warning, "  ! ", tone="censored")
    rows = [
        ("", column("A", pair.a), column("B", pair.b), ""),
        ("outcome", pair.a.outcome, pair.b.outcome, ""),
    ]
    for change in pair.metrics:
        metric = text.metric(change.metric)
        moved = (
            ""
            if change.change_pct is None
            else f"{text.percent(change.change_pct):>8} {change.direction or ''}"
        )
        rows.append((f"{metric.label}, {metric.unit}", text.number(change.a), text.number(change.b), moved))
    first, second, third = (max(len(row[index]) for row in rows) for index in range(3))
    screen.line()
    for label, a, b, moved in rows:
        screen.line(f"  {label:<{first}} {a:>{second}}  {b:>{third}} {moved}")
    _differences(screen, "Settings", pair.settings)
    _differences(screen, "Provenance", pair.provenance)


def _differences(screen: Screen, title: str, differences: tuple[Difference, ...] | None) -> None:
    screen.line()
    screen.line("not recorded" if differences is None else "" if differences else "the same", f"  {title}: ")
    for difference in differences or ():
        screen.line(f"    {difference.key}: {shown(difference.a)} -> {shown(difference.b)}")

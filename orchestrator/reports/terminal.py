"""The final verdict, for a terminal or a pipe. Prose wraps; paths, commands and log lines never do."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import click

from orchestrator.model.result import Check, Measurement, Reason, RunResult, StageResult
from orchestrator.reports import text, wording

IN_FULL = 3  # stages that are told in full
LISTED = 30  # further stages that get two lines each
PROOFS = 4  # of one check
REASONS = 5  # besides the root cause
_COLORS = {
    "passed": "green",
    "improved": "green",
    "regressed": "red",
    "failed": "red",
    "censored": "yellow",
    "untrusted": "yellow",
    "not gated": "yellow",
    "unknown": "yellow",
}
_LOCATE = "`stagectl history changes` shows where a branch lost it, and `stagectl bisect` finds the commit."
_MARKS = {"passed": "ok", "failed": "FAIL", "unknown": "?"}
_SHORT = {"inconclusive": "unsure", "no baseline": "new"}  # to fit a label


class Screen:
    """Writes lines that are clean, and coloured and wrapped only on a terminal."""

    def __init__(self, file: TextIO | None = None) -> None:
        self.file = file or sys.stdout
        terminal = self.file.isatty()
        self.width = max(40, min(shutil.get_terminal_size().columns, 110)) if terminal else None
        self.color = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def line(self, content: str = "", label: str = "", *, tone: str = "", dim: bool = False) -> None:
        """`content` unbroken, after a `label` in the colour of the verdict `tone`."""
        label, content = text.clean(label), text.clean(content)
        if self.color:
            label = click.style(label, fg=_COLORS.get(tone), bold=True) if label.strip() else label
            content = click.style(content, dim=True) if dim else content
        encoding = getattr(self.file, "encoding", None) or "utf-8"
        self.file.write(f"{label}{content}".rstrip().encode(encoding, "replace").decode(encoding) + "\n")

    def prose(self, content: str, label: str = "", *, tone: str = "", dim: bool = False) -> None:
        lines = [text.clean(content)]
        if self.width:
            room = max(20, self.width - len(label))
            glued = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), lines[0])
            wrapped = textwrap.wrap(glued, room, break_long_words=False, break_on_hyphens=False)
            lines = [line.replace("\0", " ") for line in wrapped] or [""]
        for index, line in enumerate(lines):
            self.line(line, " " * len(label) if index else label, tone=tone, dim=dim)


def print_result(result: RunResult, folder: Path, file: TextIO | None = None) -> None:
    """The worst comes last, where the eye is when the command ends."""
    screen = Screen(file)
    stages = wording.by_severity(result.stages)
    full = [s for s in stages if len(stages) == 1 or wording.verdict(s) in wording.TROUBLE][:IN_FULL]
    _list(screen, stages[len(full) :])
    for stage in reversed(full):
        _stage(screen, stage, folder)
    _closing(screen, result, folder, stages)


def _label(word: str = "") -> str:
    return f"  {word:<10}"


def _title(screen: Screen, stage: StageResult) -> None:
    verdict = wording.verdict(stage)
    screen.line(stage.name + " (simulated)" * stage.simulated, f"{verdict.upper():<12}", tone=verdict)


def _list(screen: Screen, stages: Sequence[StageResult]) -> None:
    if stages:
        screen.line()
    if len(stages) > LISTED:
        screen.prose(f"Listed only in the report: {wording.tally(stages[LISTED:])}.", dim=True)
    for stage in wording.by_severity(stages[:LISTED], reverse=True):
        _title(screen, stage)
        screen.prose(text.clip(wording.headline(stage), 200), _label())


def _stage(screen: Screen, stage: StageResult, folder: Path) -> None:
    screen.line()
    _title(screen, stage)
    if stage.outcome == "skipped":
        screen.prose(wording.headline(stage), _label("Why"))
    for measurement in stage.measurements:
        _measurement(screen, stage, measurement)
    _checks(screen, stage, folder)
    if stage.reasons:
        _root_cause(screen, stage, stage.reasons[0], folder)
    others = [wording.of_case(stage, r.case) + wording.cause(r) for r in stage.reasons[1 : 1 + REASONS]]
    if len(stage.reasons) > 1 + REASONS:
        others.append(f"and {len(stage.reasons) - 1 - REASONS} more, in the report")
    screen.line()
    facts = {
        "Also": others,
        "Pace": wording.projections(stage),
        "Note": [*filter(None, [wording.standing(stage)]), *wording.notices(stage)],
        "Next": [_LOCATE] * (stage.outcome == "regressed"),
        "Attempts": wording.attempts(stage),
        "Source": wording.sources(stage),
        "Ran as": list(filter(None, [wording.allocation(stage)])),
    }
    for word, lines in facts.items():
        for index, line in enumerate(lines):
            screen.prose(line, _label("" if index else word))
    for index, line in enumerate(stage.repeat.split("\n") if stage.repeat else ()):
        screen.line(line, "" if index else _label("Repeat"))


def _measurement(screen: Screen, stage: StageResult, measurement: Measurement) -> None:
    screen.line()
    if len(stage.cases) > 1:
        screen.line(measurement.case, _label("Case"))
    for figure in wording.figures(measurement):
        word = _SHORT.get(figure.decision, figure.decision)
        screen.prose(str(figure), _label(word), tone=figure.decision)
        if figure.remarks:
            screen.prose(" ".join(figure.remarks), _label())
    screen.prose(wording.load(measurement), _label())
    if measurement.valid and (rates := wording.other_rates(measurement)):
        screen.prose(rates, _label(), dim=True)


def _checks(screen: Screen, stage: StageResult, folder: Path) -> None:
    if not stage.checks:
        return
    paths = [(folder / proof.log).parent for check in stage.checks for proof in check.proofs]
    base = Path(os.path.commonpath([path.absolute() for path in paths])) if paths else None
    screen.line()
    screen.line(f"in {_shortest(base)}/" if base else "", _label("Evidence"), dim=True)
    brief = len(stage.cases) > 1
    for check in stage.checks:
        if not brief or check.status != "passed":
            _check(screen, stage, check, folder.absolute(), base or folder)
    if brief:
        passed = sum(check.status == "passed" for check in stage.checks)
        screen.prose(f"{passed} of {len(stage.checks)} checks passed", _label("  ok"), tone="passed")


def _check(screen: Screen, stage: StageResult, check: Check, folder: Path, base: Path) -> None:
    told = f"{wording.of_case(stage, check.case)}{check.name}: {text.clip(check.detail)}"
    screen.prose(told, _label(f"  {_MARKS[check.status]}"), tone=check.status)
    places = [text.place(os.path.relpath(folder / p.log, base), p.line) for p in check.proofs[:PROOFS]]
    more = [f"(+{len(check.proofs) - PROOFS} more)"] if len(check.proofs) > PROOFS else []
    if places:
        screen.prose("  ".join(places + more), _label(), dim=True)


def _root_cause(screen: Screen, stage: StageResult, reason: Reason, folder: Path) -> None:
    screen.line()
    screen.prose(
        wording.of_case(stage, reason.case) + wording.cause(reason), _label("Cause"), tone="censored"
    )
    if where := wording.where(reason):
        screen.prose(where, _label("Where"))
    if reason.log:
        screen.line(text.place(_shortest(folder / reason.log), reason.line), _label("Log"))
    for line in wording.excerpt(reason):
        screen.line(f"| {line}", "    ")
    screen.prose(wording.blame(reason), _label("At fault"))
    if reason.advice:
        screen.prose(reason.advice, _label("Next"))


def _closing(screen: Screen, result: RunResult, folder: Path, stages: Sequence[StageResult]) -> None:
    verdict = wording.run_verdict(result)
    screen.line()
    if (folder / "report.html").exists():
        screen.line(_shortest(folder / "report.html"), f"{'Report':<12}")
    if wording.simulated(result):
        screen.prose(wording.SIMULATED, " " * 12, dim=True)
    reason = wording.headline(stages[0]) if len(stages) == 1 else wording.tally(stages)
    screen.prose(text.clip(reason, 200), f"{verdict.upper():<12}", tone=verdict)


def _shortest(path: Path) -> str:
    """Relative where it lies under the working folder."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

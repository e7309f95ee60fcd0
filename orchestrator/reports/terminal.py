"""The final verdict, for a terminal or a pipe. Prose wraps; paths, commands and log lines never do."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from pathlib import Path
from typing import TextIO

import click

from orchestrator.model.result import RunResult
from orchestrator.reports import run_report, text
from orchestrator.reports.render import terminal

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
    terminal.show(run_report.for_terminal(result), folder, file)

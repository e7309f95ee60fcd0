"""A report made of sections, as experiments and hunts write theirs, for a terminal, Markdown and HTML."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup

from orchestrator import files
from orchestrator.reports import blocks, html, markdown, text
from orchestrator.reports.terminal import Screen

_TONES = {"concluded": "passed", "found": "passed", "no_regression": "passed", "running": "", "planned": ""}


@dataclass(frozen=True)
class Section:
    title: str
    facts: Mapping[str, str | None] = field(default_factory=dict)  # those without a value are left out
    lines: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()  # the header first
    links: Sequence[str] = ()  # for each row of the table, a page below this one
    answers: bool = False  # so it comes first in a document


@dataclass(frozen=True)
class Document:
    status: str
    headline: str
    subject: str
    simulated: bool
    sections: Sequence[Section]
    charts: Sequence[Markup] = ()

    @property
    def word(self) -> str:
        return self.status.replace("_", " ")

    @property
    def tone(self) -> str:
        """The verdict whose colour it takes."""
        return _TONES.get(self.status, "censored")

    @property
    def filled(self) -> list[Section]:
        return [s for s in self.sections if any(s.facts.values()) or s.lines or len(s.table) > 1]

    @property
    def answer_first(self) -> list[Section]:
        return sorted(self.filled, key=lambda section: not section.answers)

    def write(self, folder: Path) -> None:
        files.write_text(folder / "summary.md", "\n\n".join(self._markdown()) + "\n")
        html.write_page(folder / "report.html", html.render("document.html", page=self))

    def show(self, folder: Path | None = None) -> None:
        """The answer comes last, where the eye is when the command ends."""
        screen = Screen()
        for section in self.filled:
            screen.line()
            screen.line("", section.title)
            _show(screen, section)
        screen.line()
        if folder:
            screen.line(str(folder / "report.html"), f"{'Report':<15}")
        if self.simulated:
            screen.prose(blocks.SIMULATED, " " * 15, dim=True)
        screen.prose(self.headline, f"{self.word.upper():<15}", tone=self.tone)

    def _markdown(self) -> Iterator[str]:
        yield f"## {text.capital(self.word)}{' (simulated)' * self.simulated}"
        yield f"{markdown.code(self.subject)}: {markdown.escape(self.headline)}"
        if self.simulated:
            yield f"> {blocks.SIMULATED}"
        for section in self.answer_first:
            yield f"### {section.title}"
            facts = (f"{name}: {value}" for name, value in section.facts.items() if value)
            if items := [f"- {markdown.escape(line)}" for line in (*facts, *section.lines)]:
                yield "\n".join(items)
            if len(section.table) > 1:
                yield markdown.table(
                    section.table[0], ([*map(markdown.escape, r)] for r in section.table[1:])
                )


def _show(screen: Screen, section: Section) -> None:
    facts = {name: value for name, value in section.facts.items() if value}
    for name, value in facts.items():
        screen.prose(value, f"  {name:<{max(map(len, facts))}}  ")
    for line in section.lines:
        screen.prose(line, "  - ")
    if len(section.table) > 1:
        rows = [[text.clean(cell) for cell in row] for row in section.table]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for index, row in enumerate(rows):
            screen.line("  " + "  ".join(map(str.ljust, row, widths)).rstrip(), dim=not index)

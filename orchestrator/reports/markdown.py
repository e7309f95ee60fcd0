"""summary.md, which is also the bot's answer. Foreign text goes through `escape`, `code` or `block`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from orchestrator.model.result import RunResult
from orchestrator.reports import run_comment, text

COMMENT_LIMIT = 65_536  # GitHub refuses a longer comment
IN_FULL = 3  # with more stages than this, those without trouble get one line each
TROUBLE_IN_FULL = 50
BRIEF_FIGURES = 3
BRIEF_LINES = 4
REASONS = 10  # besides the root cause
_ICONS = {"passed": "✅", "regressed": "❌", "censored": "⚠️", "not gated": "⚠️", "skipped": "⏭️"}
_MARKS = {"passed": "✅", "failed": "❌", "unknown": "❔"}

# Forges find mentions, references, links and emoji after escapes are undone. Only code is exempt.
_LIVE = re.compile(r"@|[#!]\d|\bGH-\d|://|www\.|mailto:|xmpp:|:[a-z_+-][\w+-]*:", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>&~$#]|(?<![^\W_])_|_(?![^\W_])")
_QUOTED = re.compile(r"(?<!\S)`([^`\s][^`]*)`([.,;:]?)(?!\S)")
_BLOCK_START = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")


def escape(value: object) -> str:
    """One line of text that stays text, and neither mentions nor links."""
    line = " ".join(text.clean(value).split())
    words = line.split() if _LIVE.search(line) else [line]
    escaped = (
        code(w) if _LIVE.search(w) else _MARKUP.sub(r"\\\g<0>", w).replace("|", "&#124;") for w in words
    )
    return _BLOCK_START.sub(r"\1\\\2", " ".join(escaped))


def code(value: object) -> str:
    """Inline code, for names and paths."""
    content = text.clean(value).strip() or " "
    ticks, pad = _ticks(content, 1), " " * ("`" in content)
    return f"{ticks}{pad}{content}{pad}{ticks}"


def block(lines: Iterable[str], language: str = "text") -> str:
    """A fenced block that its lines cannot close. Give it lines of its own, and do not indent it."""
    content = "\n".join(map(text.clean, lines))
    fence = _ticks(content, 3)
    return f"{fence}{language}\n{content}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _advice(value: str) -> str:
    """Like `escape`, but a command in backticks stays one piece of code."""
    first, *rest = _QUOTED.split(text.clean(value))
    triples = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    return (
        escape(first) + "".join(f" {code(c)}{stop} {escape(after)}" for c, stop, after in triples)
    ).strip()


def _ticks(content: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def summary(result: RunResult, *, limit: int | None = None) -> str:
    return run_comment.summary(result, limit=limit)

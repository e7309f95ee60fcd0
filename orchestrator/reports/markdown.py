"""summary.md, which is also the bot's answer. Foreign text goes through `escape`, `code` or `block`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.model.result import Check, Reason, RunResult, StageResult
from orchestrator.reports import text, wording

COMMENT_LIMIT = 65_536  # GitHub refuses a longer comment
IN_FULL = 3  # with more stages than this, those without trouble get one line each
TROUBLE_IN_FULL = 50
BRIEF_FIGURES = 3
BRIEF_LINES = 4
REASONS = 10  # besides the root cause
ICONS = {"passed": "✅", "regressed": "❌", "censored": "⚠️", "not gated": "⚠️", "skipped": "⏭️"}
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
    """Within `limit` characters, detail goes first from the stages that have least to tell."""
    stages = wording.by_severity(result.stages)
    head = _head(result)
    reserve = len(_join([head, _OTHERS, _left_out(stages), _SHORTENED])) + 8
    room = math.inf if limit is None else limit - reserve
    sections, lines, shortened = _choose(stages, room)
    absent = [stage for index, stage in enumerate(stages) if index not in sections and index not in lines]
    parts = [
        head,
        *(sections[index] for index in sorted(sections)),
        _OTHERS if sections and lines else "",
        "\n".join(lines[index] for index in sorted(lines)),
        _left_out(absent) if absent else "",
        _SHORTENED if shortened else "",
    ]
    return (_join(parts) + "\n")[:limit]


_OTHERS = "### Other stages"
_SHORTENED = "_Shortened to fit. The run's summary.md and report.html have the rest._"


def _choose(stages: Sequence[StageResult], room: float) -> tuple[dict[int, str], dict[int, str], bool]:
    """The sections and the list lines that fit, by position, and whether anything had to give."""
    everything = range(len(stages))
    trouble = [index for index in everything if wording.verdict(stages[index]) in wording.TROUBLE]
    detailed = everything if len(stages) <= IN_FULL else trouble[:TROUBLE_IN_FULL]
    wishes = (
        (trouble[:1], _line),
        (trouble[:IN_FULL], _brief),
        (trouble[:1], _full),
        (trouble, _line),
        (trouble, _brief),
        (everything, _line),
        (detailed, _full),
    )
    forms = (_line, _brief, _full)
    chosen: dict[int, tuple[int, str]] = {}
    for indexes, form in wishes:
        for index in indexes:
            level, present = chosen.get(index, (-1, ""))
            if (
                forms.index(form) > level
                and (cost := len(wish := form(stages[index])) - len(present) + 2) <= room
            ):
                room -= cost
                chosen[index] = forms.index(form), wish
    shortened = len(chosen) < len(stages) or any(forms[chosen[index][0]] is not _full for index in detailed)
    sections = {index: content for index, (level, content) in chosen.items() if level}
    return sections, {index: content for index, (level, content) in chosen.items() if not level}, shortened


def _join(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _items(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _left_out(stages: Sequence[StageResult]) -> str:
    return f"Not listed: {wording.tally(stages)}."


def _head(result: RunResult) -> str:
    verdict, simulated = wording.run_verdict(result), wording.simulated(result)
    title = f"## {ICONS[verdict]} {verdict.capitalize()}{' (simulated)' * simulated}"
    counts = f"{text.count(len(result.stages), 'stage')}: {wording.tally(result.stages)}."
    return _join([title, counts * (len(result.stages) > 1), f"> {wording.SIMULATED}" * simulated])


def _line(stage: StageResult) -> str:
    verdict = wording.verdict(stage)
    fault = f" ({stage.reasons[0].blame})" if stage.reasons else ""
    told = escape(text.clip(wording.headline(stage), 200))
    mark = " (simulated)" * stage.simulated
    return f"- {ICONS[verdict]} {code(stage.name)} **{verdict}**{fault}{mark}: {told}"


def _opening(stage: StageResult, lines: int = wording.EXCERPT) -> list[str]:
    verdict = wording.verdict(stage)
    told = escape(wording.headline(stage))
    parts = [
        f"### {code(stage.name)}",
        f"**{verdict.capitalize()}{' (simulated)' * stage.simulated}:** {told}",
    ]
    if stage.reasons:
        parts += _root_cause(stage, stage.reasons[0], lines)
    return [*parts, wording.standing(stage)]


def _repeat(stage: StageResult) -> str:
    return "To repeat it:\n\n" + block(stage.repeat.split("\n"), "sh") if stage.repeat else ""


def _brief(stage: StageResult) -> str:
    worst = [f for f in wording.worst_first(stage.measurements) if f.gate][:BRIEF_FIGURES]
    return _join([*_opening(stage, BRIEF_LINES), _figures(stage, worst), _repeat(stage)])


def _full(stage: StageResult) -> str:
    others = [
        escape(wording.of_case(stage, r.case) + wording.cause(r)) for r in stage.reasons[1 : 1 + REASONS]
    ]
    if len(stage.reasons) > 1 + REASONS:
        others.append(f"and {len(stage.reasons) - 1 - REASONS} more")
    facts = [
        *wording.projections(stage),
        *wording.notices(stage),
        *wording.attempts(stage),
        *(f"Source: {source}" for source in wording.sources(stage)),
        *(f"Ran as: {allocation}" for allocation in [wording.allocation(stage)] if allocation),
    ]
    parts = [
        *_opening(stage),
        f"**Also found**\n\n{_items(others)}" if others else "",
        _figures(stage, wording.stage_figures(stage)),
        _items(_loads(stage)),
        _evidence(stage),
        f"**The run**\n\n{_items(map(escape, facts))}" if facts else "",
        _repeat(stage),
    ]
    return _join(parts)


def _root_cause(stage: StageResult, reason: Reason, most: int) -> list[str]:
    where = wording.of_case(stage, reason.case) + wording.where(reason)
    log = code(text.place(reason.log, reason.line)) if reason.log else ""
    facts = {
        "At fault": wording.blame(reason),
        "Next": _advice(reason.advice or ""),
        "Where": ", ".join(filter(None, [escape(where), log])),
    }
    lines = wording.excerpt(reason, most)
    return [
        _items(f"**{word}:** {fact}" for word, fact in facts.items() if fact),
        block(lines) if lines else "",
    ]


def _figures(stage: StageResult, figures: Sequence[wording.Figure]) -> str:
    """A table, unless the headline has told the only figure."""
    remarks = [
        _advice(
            f"{figure.label} at concurrency {figure.measurement.concurrency}: " * (len(figures) > 1) + remark
        )
        for figure in figures
        if (remark := " ".join(figure.remarks))
    ]
    if not figures or (len(figures) == 1 and not stage.reasons):
        return _join(remarks)
    header = ["Case", "Concurrency", "Metric", "Value", "Reference", "Change", "Decision"]
    first = 0 if len(stage.cases) > 1 else 1
    return _join([table(header[first:], (_row(figure)[first:] for figure in figures)), _items(remarks)])


def _row(figure: wording.Figure) -> list[str]:
    gate, measurement = figure.gate, figure.measurement
    return [
        code(measurement.case),
        str(measurement.concurrency),
        escape(figure.label),
        figure.quantity if measurement.valid else f"~~{figure.quantity}~~",
        text.number(gate.reference) if gate else "",
        text.percent(gate.change_pct) if gate else "",
        f"**{figure.decision}**" if figure.decision in wording.TROUBLE else figure.decision,
    ]


def _loads(stage: StageResult) -> Iterator[str]:
    for measurement in stage.measurements:
        rates = wording.other_rates(measurement) if measurement.valid else ""
        yield f"{code(measurement.case)}: {wording.load(measurement)}{rates and f'; {rates}'}"


def _evidence(stage: StageResult) -> str:
    if not stage.checks:
        return ""
    passed = sum(check.status == "passed" for check in stage.checks)
    shown = [c for c in stage.checks if c.status != "passed" or len(stage.cases) < 2]
    title = f"**Evidence:** {passed} of {text.count(len(stage.checks), 'check')} passed"
    return _join([title, _items(_check(stage, check) for check in shown)])


def _check(stage: StageResult, check: Check) -> str:
    told = escape(f"{wording.of_case(stage, check.case)}{check.name}: {text.clip(check.detail)}")
    places = [code(text.place(proof.log.rpartition("/")[2], proof.line)) for proof in check.proofs[:4]]
    more = [f"{len(check.proofs) - 4} more"] if len(check.proofs) > 4 else []
    return f"{_MARKS[check.status]} {told}" + (f" ({', '.join(places + more)})" if places else "")

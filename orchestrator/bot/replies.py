"""What the bot says, as Markdown. Foreign text goes through `escape`, `code` or `block`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from orchestrator.bot import ledger
from orchestrator.bot.grammar import Command, WrongComment
from orchestrator.bot.secrets import redact
from orchestrator.bot.state import Comment, Head, Ticket, Verdict
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.jenkins.order import Outcome
from orchestrator.model.result import RunResult
from orchestrator.reports.markdown import COMMENT_LIMIT, block, code, escape, summary, table
from orchestrator.reports.text import clip, count, number

ROWS = 25  # of any list, which keeps the parts around a summary within half a comment
_SPARE = 200  # for the mark that opens each comment


def help_text() -> str:
    return Path(__file__).with_name("help.md").read_text(encoding="utf-8")


def wrong(error: WrongComment) -> str:
    told = f"Nothing was started: {escape(error.message)}. The nearest command is:"
    return _join(told, block([clip(error.nearest, 10_000)]))


def refused(problems: Sequence[Problem], instead: Command | None = None) -> str:
    told = [
        escape(clip(redact(": ".join(filter(None, [_place(problem), problem.message]))), 600))
        + (f". {escape(clip(problem.fix[:1].upper() + problem.fix[1:], 600))}" if problem.fix else "")
        for problem in problems
    ]
    opening = (
        f"Nothing was started: {told[0]}" if len(told) == 1 else _join("Nothing was started.", _items(told))
    )
    return _join(opening, block([clip(instead, 10_000)]) if instead else "")


def listing(rows: Sequence[tuple[str, str, int, float]], head: str) -> str:
    cells = [
        [code(clip(name, 200)), when, str(gpus), number(hours)] for name, when, gpus, hours in rows[:200]
    ]
    more = f"And {len(rows) - 200} more: narrow the pattern." * (len(rows) > 200)
    header = ["Stage", "When", "GPUs", "GPU-hours at most"]
    return _join(f"{count(len(rows), 'stage')} on {code(head)}:", table(header, cells), more)


def acknowledgement(ticket: Ticket, head: Head) -> str:
    columns = 4 if ticket.in_flight and any(entry.doing for entry in ticket.stages) else 3
    header = ["Stage", "GPUs", "GPU-hours at most", "Now"][:columns]
    rows = [
        [code(clip(entry.name, 200)), str(entry.gpus), number(entry.gpu_hours), escape(redact(entry.doing))][
            :columns
        ]
        for entry in ticket.stages[:ROWS]
    ]
    cost = number(sum(entry.gpu_hours for entry in ticket.stages))
    return _join(
        f"{_title(ticket, head)}: **{ticket.progress}**",
        f"{count(len(ticket.stages), 'stage')}, at most {cost} GPU-hours.",
        table(header, rows) if rows else "",
        f"And {len(ticket.stages) - ROWS} more." * (len(ticket.stages) > ROWS),
        *_notes(ticket, head),
    )


def answer(
    ticket: Ticket, head: Head, outcome: Outcome | None, remark: str, tickets: Sequence[Ticket]
) -> str:
    title = f"{_title(ticket, head)}: {ticket.progress}."
    rest = _join(escape(remark), *_notes(ticket, head), overall(tickets, head) * (ticket.verb == "run"))
    room = COMMENT_LIMIT - _SPARE - len(title) - len(rest)
    return _join(title, _findings(ticket, outcome, room) if outcome else "", rest)


def _findings(ticket: Ticket, outcome: Outcome, room: int) -> str:
    if outcome.result:
        return summary(_with_commands(outcome.result), limit=room).strip()
    if outcome.comparison:
        fits = len(outcome.comparison) < room - 6000
        return _join(
            outcome.comparison.strip() if fits else outcome.comparison.partition("\n")[0], _again(ticket)
        )
    if not outcome.errors:
        return ""
    fault = (
        "the definition or the CI's settings" if outcome.exit_code == Exit.BAD_INPUT else "the infrastructure"
    )
    lines = [clip(line) for error in outcome.errors for line in error.splitlines()][:ROWS]
    return _join(f"**Nothing was measured. At fault:** {fault}.", block(lines), _again(ticket))


def _again(ticket: Ticket) -> str:
    return _join("To repeat it:", block([clip(ticket.command, 5000)]))


def _with_commands(result: RunResult) -> RunResult:
    """The build's own command names its workspace, which is of no use to a reader."""
    again = (Command("run", (stage.name,), disable_reuse_test=True) for stage in result.stages)
    stages = (
        replace(stage, repeat=str(command)) for stage, command in zip(result.stages, again, strict=True)
    )
    return replace(result, stages=tuple(stages))


def overall(tickets: Sequence[Ticket], head: Head) -> str:
    status = ledger.status(tickets, head)
    told = (
        f"**Status of {code(head.commit[:7])}:** {status.state}. {escape(clip(redact(status.description)))}"
    )
    absent = ledger.missing(ledger.standing(tickets, head.tree), head)
    if status.state == "success" or not absent:
        return told
    return _join(told, "Required, and not passed yet:", _items([code(clip(name, 200)) for name in absent]))


def progress(tickets: Sequence[Ticket], head: Head) -> str:
    flying = [f"{_title(t, t.head)}: {t.progress}" for t in tickets if t.in_flight and t.head]
    verdicts = [_verdict(verdict) for verdict in ledger.standing(tickets, head.tree)]
    return _join(_items(flying) or "Nothing is running.", _items(verdicts), overall(tickets, head))


def killed(stopped: Sequence[Ticket]) -> str:
    titles = [f"{_title(ticket, ticket.head)}: {ticket.progress}" for ticket in stopped if ticket.head]
    return _items(titles) or "Nothing was running."


def skipped(ticket: Ticket, head: Head, tickets: Sequence[Ticket]) -> str:
    told = f"Commit {code(head.commit[:7])} passes untested, on the word of {code(ticket.comment.author)}."
    return _join(told, overall(tickets, head))


def carried(ticket: Ticket, head: Head, source: Head, tickets: Sequence[Ticket]) -> str:
    tree = (
        "The tree is the same." if source.tree == head.tree else "**Its code differs, and was not measured.**"
    )
    told = f"Commit {code(head.commit[:7])} takes over these results of {code(source.commit[:7])}. {tree}"
    return _join(told, _items([_verdict(verdict) for verdict in ticket.verdicts]), overall(tickets, head))


def stopped(by: Comment) -> str:
    return f"stopped by {_link('a later command', by.url)}"


def waiting(error: UserError) -> str:
    return f"waiting, because {escape(redact(error.problems[0].message))}"


def _title(ticket: Ticket, head: Head) -> str:
    name = "Comparison" if ticket.verb == "compare" else "Run"
    build = f" ({_link('Jenkins build', ticket.url)})" if ticket.url else ""
    return f"{_link(f'{name} {ticket.number}', ticket.comment.url)} of commit {code(head.commit[:7])}{build}"


def _notes(ticket: Ticket, head: Head) -> Iterable[str]:
    target = code(head.target_branch)
    if head.conflict:
        yield f"⚠️ This commit conflicts with {target}. It is measured as it is, and cannot turn green."
    if ticket.reused:
        yield f"**Reused** for the same tree and definition ({code('--disable-reuse-test')} measures again):"
        yield _items([_verdict(verdict) for verdict in ticket.reused])
    if ticket.differences:
        yield (
            f"**Stage settings that differ from {target}.** The workload is this pull request's. "
            f"Gates, evidence and limits are those of {target}, and were set for its workload."
        )
        more = [f"and {len(ticket.differences) - ROWS} more"] * (len(ticket.differences) > ROWS)
        yield block([*(clip(line) for line in map(redact, ticket.differences[:ROWS])), *more])


def _verdict(verdict: Verdict) -> str:
    state = "had no verdict" if verdict.state == "error" else verdict.state
    mark = " (simulated)" * verdict.simulated
    return (
        f"{code(clip(verdict.stage, 200))} {state}{mark} in run {verdict.run}, on {code(verdict.commit[:7])}"
    )


def _place(problem: Problem) -> str:
    return ":".join(str(part) for part in (problem.file, problem.line) if part)


def _link(label: str, url: str) -> str:
    return f"[{label}]({quote(url, safe=':/#%?=&')})"


def _items(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - ROWS} more"] * (len(lines) > ROWS)
    return "\n".join(f"- {line}" for line in [*lines[:ROWS], *more])


def _join(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))

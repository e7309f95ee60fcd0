"""What the bot says, as Markdown. Foreign text goes through `escape`, `code` or `block`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from orchestrator.ci.bot import commit_status
from orchestrator.ci.bot.grammar import Command, WrongComment
from orchestrator.ci.bot.permissions import Refusal
from orchestrator.ci.bot.redaction import redact
from orchestrator.ci.bot.tickets import Comment, Head, StageRef, Ticket, Verdict
from orchestrator.ci.order import BuildOutcome
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.model.result import RunResult
from orchestrator.reports.markdown import COMMENT_LIMIT, block, code, escape, summary, table
from orchestrator.reports.text import clip, count, number

ROWS = 25  # of any list, which keeps the parts around a summary within half a comment
_LISTED = 200  # stages of `/bot list`
_SPARE = 200  # for the mark that opens each comment


def help_text() -> str:
    return Path(__file__).with_name("help.md").read_text(encoding="utf-8")


def wrong(error: WrongComment) -> str:
    told = f"Nothing was started: {escape(redact(error.message))}. The nearest command is:"
    return _join(told, _command(error.nearest))


def refused(error: UserError) -> str:
    told = [_problem(problem) for problem in error.problems]
    opening = (
        f"Nothing was started: {told[0]}" if len(told) == 1 else f"Nothing was started.\n\n{_items(told)}"
    )
    return _join(opening, _command(error.instead) if isinstance(error, Refusal) and error.instead else "")


def listing(stages: Sequence[tuple[StageRef, str]], branch: str) -> str:
    """Each stage comes with its `when`."""
    rows = [[_name(s.name), when, str(s.gpus), number(s.gpu_hours)] for s, when in stages[:_LISTED]]
    more = f"And {len(stages) - _LISTED} more: narrow the pattern." * (len(stages) > _LISTED)
    header = ["Stage", "When", "GPUs", "GPU-hours at most"]
    return _join(f"{count(len(stages), 'stage')} on {code(branch)}:", table(header, rows), more)


def acknowledgement(ticket: Ticket, head: Head) -> str:
    columns = 4 if ticket.in_flight and any(stage.progress for stage in ticket.stages) else 3
    header = ["Stage", "GPUs", "GPU-hours at most", "Now"]
    rows = [
        [_name(s.name), str(s.gpus), number(s.gpu_hours), escape(s.progress)] for s in ticket.stages[:ROWS]
    ]
    cost = number(sum(stage.gpu_hours for stage in ticket.stages))
    return _join(
        f"{_title(ticket, head)}: **{ticket.progress}**",
        f"{count(len(ticket.stages), 'stage')}, at most {cost} GPU-hours.",
        table(header[:columns], [row[:columns] for row in rows]) if rows else "",
        f"And {len(ticket.stages) - ROWS} more." * (len(ticket.stages) > ROWS),
        *_notes(ticket, head),
    )


def answer(
    ticket: Ticket, head: Head, outcome: BuildOutcome | None, remark: str, tickets: Sequence[Ticket]
) -> str:
    title = _join(f"{_title(ticket, head)}: {ticket.progress}.", _workload_warning(ticket))
    rest = _join(escape(remark), *_notes(ticket, head), _overall(tickets, head) * (ticket.verb == "run"))
    room = COMMENT_LIMIT - _SPARE - len(title) - len(rest)
    return _join(title, _findings(ticket, outcome, room) if outcome else "", rest)


def _workload_warning(ticket: Ticket) -> str:
    changed = sum(
        item.changed_workload for item in (*ticket.verdicts, *ticket.reused) if item.state == "passed"
    )
    if not changed:
        return ""
    return (
        f"⚠️ **This pull request changes the workload of {count(changed, 'stage')} that passed.** "
        "Gates that were set for another workload do not show that the speed was kept."
    )


def _findings(ticket: Ticket, outcome: BuildOutcome, room: int) -> str:
    if outcome.result:
        return summary(_with_commands(outcome.result), limit=room).strip()
    if comparison := outcome.comparison:
        fits = len(comparison.markdown) < room - 6000  # for the command
        return _join(comparison.markdown.strip() if fits else escape(comparison.headline), _again(ticket))
    if not outcome.errors:
        return ""
    fault = (
        "the definition or the CI's settings" if outcome.exit_code == Exit.BAD_INPUT else "the infrastructure"
    )
    lines = [clip(line) for error in outcome.errors for line in error.splitlines()][:ROWS]
    return _join(f"**Nothing was measured. At fault:** {fault}.", block(lines), _again(ticket))


def _again(ticket: Ticket) -> str:
    return _join("To repeat it:", _command(ticket.command))


def _with_commands(result: RunResult) -> RunResult:
    """The build's own command names its workspace, which is of no use to a reader."""
    again = (Command("run", (stage.name,), disable_reuse_test=True) for stage in result.stages)
    stages = (
        replace(stage, repeat=str(command)) for stage, command in zip(result.stages, again, strict=True)
    )
    return replace(result, stages=tuple(stages))


def _overall(tickets: Sequence[Ticket], head: Head) -> str:
    state, description, _ = commit_status.status(tickets, head)
    told = f"**Status of {code(head.commit[:7])}:** {state}. {escape(clip(redact(description)))}"
    absent = commit_status.missing(commit_status.latest_verdicts(tickets, head.tree), head)
    if state == "success" or not absent:
        return told
    return _join(told, "Required, and not passed yet:", _items([_name(name) for name in absent]))


def status(tickets: Sequence[Ticket], head: Head) -> str:
    flying = [f"{_title(t, t.head)}: {t.progress}" for t in tickets if t.in_flight and t.head]
    verdicts = [_verdict(verdict) for verdict in commit_status.latest_verdicts(tickets, head.tree)]
    return _join(_items(flying) or "Nothing is running.", _items(verdicts), _overall(tickets, head))


def killed(stopped: Sequence[Ticket]) -> str:
    titles = [f"{_title(ticket, ticket.head)}: {ticket.progress}" for ticket in stopped if ticket.head]
    return _items(titles) or "Nothing was running."


def skipped(ticket: Ticket, head: Head, tickets: Sequence[Ticket]) -> str:
    told = f"Commit {code(head.commit[:7])} passes untested, on the word of {code(ticket.comment.author)}."
    return _join(told, _overall(tickets, head))


def carried(ticket: Ticket, head: Head, source: Head, tickets: Sequence[Ticket]) -> str:
    tree = (
        "The tree is the same." if source.tree == head.tree else "**Its code differs, and was not measured.**"
    )
    told = f"Commit {code(head.commit[:7])} takes over these results of {code(source.commit[:7])}. {tree}"
    return _join(told, _items([_verdict(verdict) for verdict in ticket.verdicts]), _overall(tickets, head))


def stopped(by: Comment) -> str:
    return f"stopped by {_link('a later command', by.url)}"


def waiting(error: UserError) -> str:
    return f"waiting, because {escape(redact(error.problems[0].message))}"


def _title(ticket: Ticket, head: Head) -> str:
    name = "Comparison" if ticket.verb == "compare" else "Run"
    build = f" ({_link('Jenkins build', ticket.build_url)})" if ticket.build_url else ""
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
        yield block([*map(clip, ticket.differences[:ROWS]), *more])


def _verdict(verdict: Verdict) -> str:
    state = "had no verdict" if verdict.state == "error" else verdict.state
    marks = " with a changed workload" * verdict.changed_workload + " (simulated)" * verdict.simulated
    return f"{_name(verdict.stage)} {state}{marks} in run {verdict.run}, on {code(verdict.commit[:7])}"


def _problem(problem: Problem) -> str:
    place = ":".join(str(part) for part in (problem.file, problem.line) if part)
    fix = problem.fix.replace("`stagectl list`", "/bot list")
    sentences = (f"{place}: {problem.message}" if place else problem.message, fix[:1].upper() + fix[1:])
    told = ". ".join(escape(clip(redact(sentence), 500)) for sentence in sentences if sentence)
    return told if told.endswith((":", "?")) else f"{told}."


def _command(command: Command | None) -> str:
    return block([clip(redact(str(command)), 5000)])


def _name(stage: str) -> str:
    return code(clip(stage, 200))


def _link(label: str, url: str) -> str:
    return f"[{label}]({quote(url, safe=':/#%?=&')})"


def _items(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - ROWS} more"] * (len(lines) > ROWS)
    return "\n".join(f"- {line}" for line in [*lines[:ROWS], *more])


def _join(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))

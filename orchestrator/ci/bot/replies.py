"""What the bot says. Each reply is built from the blocks of a report, whose renderer does all escaping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from orchestrator.ci.bot import commit_status
from orchestrator.ci.bot.commands import BotCommand
from orchestrator.ci.bot.grammar import WrongComment
from orchestrator.ci.bot.permissions import CommandRefused
from orchestrator.ci.bot.state import BotRequest, Head, StageRef, StageVerdict
from orchestrator.ci.order import BuildOutcome
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.model.result import RunResult
from orchestrator.redaction import redact
from orchestrator.reports import run_comment
from orchestrator.reports.blocks import (
    Block,
    Bullets,
    Code,
    Document,
    Excerpt,
    Paragraph,
    Strong,
    Table,
    Text,
    WebLink,
    joined,
)
from orchestrator.reports.render import markdown
from orchestrator.reports.text import capital, clip, count, number

T = TypeVar("T")

_MOST_ROWS = 25  # of any list, which keeps the parts around a run's summary within half a comment
_MOST_LISTED = 200  # stages of `/bot list`
_LONGEST_COMMAND = 5000  # characters
_SPARE = 200  # characters for the mark that opens each comment, and for the gaps between the parts
_COST_HEADER = ("GPUs", "GPU-hours at most")


# Commands that start nothing


def help_text() -> str:
    """The answer to `/bot help`."""
    return Path(__file__).with_name("help.md").read_text(encoding="utf-8")


def wrong_comment(error: WrongComment) -> str:
    """The answer to a comment that is no command."""
    sentence = f"Nothing was started: {redact(error.message)}. The nearest command is:"
    return _render(Paragraph(sentence), Excerpt([clip(redact(str(error.nearest)), _LONGEST_COMMAND)]))


def refused(error: UserError) -> str:
    """The answer to a command that cannot be carried out."""
    problems = [_problem(problem) for problem in error.problems]
    blocks: list[Block]
    if len(problems) == 1:
        blocks = [Paragraph(f"Nothing was started: {problems[0]}")]
    else:
        blocks = [Paragraph("Nothing was started."), _bullets(problems)]
    if isinstance(error, CommandRefused) and error.instead:
        blocks.append(_to_copy(error.instead))
    return _render(*blocks)


def listing(stages: Sequence[tuple[StageRef, str]], branch: str) -> str:
    """The answer to `/bot list`. Each stage comes with its `when`."""
    rows = [[_name(stage.name), when, *_cost(stage)] for stage, when in stages[:_MOST_LISTED]]
    blocks: list[Block] = [
        Paragraph((f"{count(len(stages), 'stage')} on ", Code(branch), ":")),
        Table(["Stage", "When", *_COST_HEADER], rows, numeric=_COST_HEADER),
    ]
    if len(stages) > _MOST_LISTED:
        blocks.append(Paragraph(f"And {len(stages) - _MOST_LISTED} more: narrow the pattern."))
    return _render(*blocks)


def status(related: Sequence[BotRequest], head: Head) -> str:
    """The answer to `/bot status`."""
    running = [
        _state_line(request, request.head) for request in related if request.in_flight and request.head
    ]
    return _render(
        _bullets(running) if running else Paragraph("Nothing is running."),
        _verdicts(commit_status.latest_verdicts(related, head.tree)),
        *_commit_status(related, head),
    )


def killed(stopped: Sequence[BotRequest]) -> str:
    """The answer to `/bot kill`."""
    lines = [_state_line(request, request.head) for request in stopped if request.head]
    return _render(_bullets(lines) if lines else Paragraph("Nothing was running."))


def skipped(request: BotRequest, head: Head, related: Sequence[BotRequest]) -> str:
    """The answer to `/bot skip`."""
    author = Code(request.comment.author)
    sentence = ("Commit ", _commit(head.commit), " passes untested, on the word of ", author, ".")
    return _render(Paragraph(sentence), *_commit_status(related, head))


def reused_pipeline(request: BotRequest, head: Head, source: Head, related: Sequence[BotRequest]) -> str:
    """The answer to `/bot reuse-pipeline`."""
    sentence = (
        "Commit ",
        _commit(head.commit),
        " takes over these results of ",
        _commit(source.commit),
        ". ",
    )
    remark: Text = "The tree is the same."
    if source.tree != head.tree:
        remark = Strong("Its code differs, and was not measured.")
    return _render(Paragraph((sentence, remark)), _verdicts(request.verdicts), *_commit_status(related, head))


# Runs and comparisons


def acknowledgement(request: BotRequest, head: Head) -> str:
    """The comment that says what is being measured, and that is edited as the build goes on."""
    stages = request.stages
    gpu_hours = number(sum(stage.gpu_hours for stage in stages))
    blocks: list[Block] = [
        Paragraph((_title(request, head), ": ", Strong(_progress(request)))),
        Paragraph(f"{count(len(stages), 'stage')}, at most {gpu_hours} GPU-hours."),
        _stage_table(stages[:_MOST_ROWS], request.in_flight),
    ]
    if len(stages) > _MOST_ROWS:
        blocks.append(Paragraph(f"And {len(stages) - _MOST_ROWS} more."))
    return _render(*blocks, *_notes(request, head))


def answer(
    request: BotRequest, head: Head, outcome: BuildOutcome | None, remark: str, related: Sequence[BotRequest]
) -> str:
    """The comment that ends a run or a comparison. The findings get the room that the rest leaves."""
    opening = _render(Paragraph((_state_line(request, head), ".")), *_workload_warning(request))
    closing_blocks = [Paragraph(remark), *_notes(request, head)]
    if request.verb == "run":
        closing_blocks += _commit_status(related, head)
    closing = _render(*closing_blocks)
    room = markdown.COMMENT_LIMIT - _SPARE - len(opening) - len(closing)
    findings = _findings(request, outcome, room) if outcome else ""
    return _joined(opening, findings, closing)


def _stage_table(stages: Sequence[StageRef], in_flight: bool) -> Table:
    header = ["Stage", *_COST_HEADER]
    rows = [[_name(stage.name), *_cost(stage)] for stage in stages]
    if in_flight and any(stage.progress for stage in stages):
        header.append("Now")
        for row, stage in zip(rows, stages, strict=True):
            row.append(stage.progress)
    return Table(header, rows, numeric=_COST_HEADER)


def _workload_warning(request: BotRequest) -> list[Block]:
    verdicts = (*request.verdicts, *request.reused)
    changed = sum(verdict.changed_workload for verdict in verdicts if verdict.state == "passed")
    if not changed:
        return []
    warning = Strong(f"This pull request changes the workload of {count(changed, 'stage')} that passed.")
    reason = "Gates that were set for another workload do not show that the speed was kept."
    return [Paragraph(("⚠️ ", warning, " ", reason))]


def _findings(request: BotRequest, outcome: BuildOutcome, room: int) -> str:
    """What the build found, or why it found nothing, as Markdown within `room` characters."""
    if outcome.result:
        return run_comment.summary(_with_bot_commands(outcome.result), limit=room).strip()
    repeat = _render(Paragraph("To repeat it:"), _to_copy(request.command)) if request.command else ""
    if outcome.comparison:
        whole = _joined(outcome.comparison.markdown.strip(), repeat)
        if len(whole) <= room:
            return whole
        return _joined(_render(Paragraph(clip(outcome.comparison.headline))), repeat)
    if not outcome.errors:
        return ""
    at_fault = "the infrastructure"
    if outcome.exit_code == Exit.BAD_INPUT:
        at_fault = "the definition or the CI's settings"
    lines = [clip(line) for error in outcome.errors for line in error.splitlines()]
    sentence = (Strong("Nothing was measured. At fault:"), f" {at_fault}.")
    return _joined(_render(Paragraph(sentence), Excerpt(lines[:_MOST_ROWS])), repeat)


def _with_bot_commands(result: RunResult) -> RunResult:
    """Offer `/bot run` to repeat a stage. The build's own commands name its workspace, which is gone."""
    stages = []
    for stage in result.stages:
        repeat = BotCommand("run", stage_list=(stage.name,), disable_reuse_test=True)
        stages.append(replace(stage, repeat=str(repeat)))
    return replace(result, stages=tuple(stages), command=None)


def _notes(request: BotRequest, head: Head) -> list[Block]:
    """What a reader must know to weigh the result: a conflict, reused passes, and changed settings."""
    target = Code(head.target_branch)
    blocks: list[Block] = []
    if head.conflict:
        consequence = ". It is measured as it is, and cannot turn green."
        blocks.append(Paragraph(("⚠️ This commit conflicts with ", target, consequence)))
    if request.reused:
        way_out = ("(", Code("--disable-reuse-test"), " measures again):")
        blocks.append(Paragraph((Strong("Reused"), " for the same tree and definition ", way_out)))
        blocks.append(_verdicts(request.reused))
    if request.differences:
        heading = Strong(("Stage settings that differ from ", target, "."))
        workload = " The workload is this pull request's."
        gates = (" Gates, evidence and limits are those of ", target, ", and were set for its workload.")
        blocks.append(Paragraph((heading, workload, gates)))
        blocks.append(Excerpt([clip(line) for line in _first_rows(request.differences)]))
    return blocks


# Parts of several replies


def _commit_status(related: Sequence[BotRequest], head: Head) -> list[Block]:
    shown = commit_status.status(related, head)
    label = Strong(("Status of ", _commit(head.commit), ":"))
    blocks: list[Block] = [Paragraph((label, f" {shown.state}. {clip(shown.description)}"))]
    missing = commit_status.still_required(commit_status.latest_verdicts(related, head.tree), head)
    if missing and shown.state != "success":
        blocks += [Paragraph("Required, and not passed yet:"), _bullets([_name(name) for name in missing])]
    return blocks


def _state_line(request: BotRequest, head: Head) -> Text:
    return (_title(request, head), ": ", _progress(request))


def _title(request: BotRequest, head: Head) -> Text:
    kind = "Comparison" if request.verb == "compare" else "Run"
    title = (WebLink(f"{kind} {request.number}", request.comment.url), " of commit ", _commit(head.commit))
    if request.build_url:
        return (title, " (", WebLink("Jenkins build", request.build_url), ")")
    return title


def _progress(request: BotRequest) -> Text:
    if request.stopped_by and not request.in_flight:
        return ("stopped by ", WebLink("a later command", request.stopped_by.url))
    return request.progress


def _verdicts(verdicts: Sequence[StageVerdict]) -> Bullets:
    return _bullets([_verdict(verdict) for verdict in verdicts])


def _verdict(verdict: StageVerdict) -> Text:
    words: list[Text] = [
        _name(verdict.stage),
        "had no verdict" if verdict.state == "error" else verdict.state,
    ]
    if verdict.changed_workload:
        words.append("with a changed workload")
    if verdict.simulated:
        words.append("(simulated)")
    return joined(" ", [*words, f"in run {verdict.run}, on", _commit(verdict.commit)])


def _problem(problem: Problem) -> str:
    """A problem and its fix, as sentences."""
    place = ":".join(str(part) for part in (problem.file, problem.line) if part)
    sentences = [f"{place}: {problem.message}" if place else problem.message]
    if problem.fix:
        sentences.append(capital(problem.fix.replace("`stagectl list`", "/bot list")))
    text = ". ".join(clip(redact(sentence), 500) for sentence in sentences)
    return text if text.endswith((":", "?")) else f"{text}."


def _to_copy(command: BotCommand) -> Excerpt:
    """A command for the reader to post. Only its free text is redacted, or it would name something else."""
    if command.comment:
        command = replace(command, comment=redact(command.comment))
    return Excerpt([clip(command, _LONGEST_COMMAND)])


def _cost(stage: StageRef) -> list[Text]:
    return [str(stage.gpus), number(stage.gpu_hours)]


def _name(stage: str) -> Text:
    return Code(clip(stage, 200))


def _commit(commit: str) -> Code:
    return Code(commit[:7])


def _bullets(items: Sequence[Text]) -> Bullets:
    return Bullets(_first_rows(items))


def _first_rows(rows: Sequence[T]) -> list[T | str]:
    """As many rows as a reply shows, and then the number of the others."""
    if len(rows) <= _MOST_ROWS:
        return list(rows)
    return [*rows[:_MOST_ROWS], f"and {len(rows) - _MOST_ROWS} more"]


def _render(*blocks: Block) -> str:
    return markdown.render(Document(blocks)).strip()


def _joined(*parts: str) -> str:
    """Pieces of Markdown, one below the other."""
    return "\n\n".join(part for part in parts if part)

"""What the commands of one pull request add up to. The tickets come in the order of their comments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from orchestrator.bot.forge import Status
from orchestrator.bot.state import Entry, Head, Ticket, Verdict
from orchestrator.errors import Exit
from orchestrator.model.result import RunResult
from orchestrator.reports.text import count

SETS_STATUS = ("run", "skip", "reuse-pipeline")
_STATES = {
    Exit.PASSED: "passed",
    Exit.REGRESSED: "failed",
    Exit.CENSORED: "failed",
    Exit.INFRASTRUCTURE: "error",
}


def verdicts_of(result: RunResult, ticket: Ticket) -> tuple[Verdict, ...]:
    """A stage that was skipped or cancelled has none."""
    definitions = {entry.name: entry.definition for entry in ticket.stages}
    commit = ticket.head.commit if ticket.head else ""
    return tuple(
        Verdict(stage.name, definitions[stage.name], state, ticket.number, commit, stage.simulated)
        for stage in result.stages
        if stage.outcome != "skipped"
        and stage.name in definitions
        and (state := _STATES.get(stage.exit_code))
    )


def standing(tickets: Iterable[Ticket], tree: str) -> list[Verdict]:
    """The last word on each definition, oldest first. An infrastructure fault takes no verdict back."""
    last: dict[str, Verdict] = {}
    for verdict in (
        v for ticket in tickets if ticket.head and ticket.head.tree == tree for v in ticket.verdicts
    ):
        known = last.get(verdict.definition)
        if not known or known.state == "error" or verdict.state != "error":
            last.pop(verdict.definition, None)
            last[verdict.definition] = verdict
    return list(last.values())


def passes(verdicts: Iterable[Verdict], entries: Iterable[Entry]) -> tuple[Verdict, ...]:
    wanted = {entry.definition for entry in entries}
    return tuple(v for v in verdicts if v.state == "passed" and v.definition in wanted)


def missing(verdicts: Iterable[Verdict], head: Head) -> list[str]:
    passed = {verdict.stage for verdict in passes(verdicts, head.required)}
    return [entry.name for entry in head.required if entry.name not in passed]


def on_commit(tickets: Iterable[Ticket], commit: str) -> list[Ticket]:
    return [t for t in tickets if t.verb in SETS_STATUS and t.head and t.head.commit == commit]


def status(tickets: Sequence[Ticket], head: Head) -> Status:
    own = on_commit(tickets, head.commit)
    head = next((t.head for t in reversed(own) if t.head), head)
    url = next((ticket.url or ticket.comment.url for ticket in reversed(own)), None)
    state, description = _judged(tickets, own, head)
    if head.conflict:
        state = "pending" if state == "success" else state
        description = f"Conflicts with {head.target_branch}. {description}"
    return Status(state, description, url)


def _judged(tickets: Sequence[Ticket], own: Sequence[Ticket], head: Head) -> tuple[str, str]:
    skip = next((ticket for ticket in reversed(own) if ticket.verb == "skip"), None)
    later = [ticket for ticket in tickets if not skip or ticket.comment.id > skip.comment.id]
    if any(ticket.in_flight for ticket in own if ticket in later):
        running = next(ticket for ticket in reversed(own) if ticket.in_flight)
        return "pending", f"Running {count(len(running.stages), 'stage')}"
    verdicts = standing(later, head.tree)
    mark = " (simulated)" * any(verdict.simulated for verdict in verdicts)
    last = {verdict.stage: verdict for verdict in verdicts}.values()
    if failed := [verdict.stage for verdict in last if verdict.state == "failed"]:
        return "failure", f"{count(len(failed), 'stage')} failed{mark}: {', '.join(failed)}"
    if skip and skip.command:
        return "success", f"Skipped by {skip.comment.author}: {skip.command.comment}"
    absent, total = missing(verdicts, head), len(head.required)
    tally = f"{total - len(absent)} of {count(total, 'required stage')} passed{mark}"
    if not absent and any(verdict.state == "passed" for verdict in verdicts):
        carried = next((v.commit for v in verdicts if v.commit != head.commit), None)
        return "success", (tally if total else f"Passed{mark}") + (
            f", reused from {carried[:7]}" if carried else ""
        )
    if any(verdict.state == "error" and (verdict.stage in absent or not total) for verdict in last):
        return "error", f"No verdict: the CI failed, not the code. {tally}"
    return "pending", f"Partly Tested: {tally}"

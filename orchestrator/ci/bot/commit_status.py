"""The commit status that the verdicts of a pull request add up to. Tickets come oldest first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from orchestrator.ci.bot.tickets import Head, StageRef, Ticket, Verdict
from orchestrator.ci.forge.clients import Status
from orchestrator.ci.order import BuildOutcome
from orchestrator.errors import Exit
from orchestrator.reports.text import count

SETS_STATUS = ("run", "skip", "reuse-pipeline")
_STATES: dict[Exit, Literal["passed", "failed", "error"]] = {
    Exit.PASSED: "passed",
    Exit.REGRESSED: "failed",
    Exit.CENSORED: "failed",
    Exit.INFRASTRUCTURE: "error",
}


def verdicts_of(outcome: BuildOutcome, ticket: Ticket, commit: str) -> tuple[Verdict, ...]:
    """A stage that was skipped or cancelled has none. Where nothing was measured, each has an error."""
    ran = outcome.result.stages if outcome.result else ()
    states = {stage.name: _STATES.get(stage.exit_code) for stage in ran if stage.outcome != "skipped"}
    if not ran and ticket.verb == "run" and outcome.exit_code != Exit.CANCELLED:
        states = {stage.name: "error" for stage in ticket.stages}
    simulated = any(stage.simulated for stage in ran)
    return tuple(
        Verdict(stage.name, stage.definition, state, ticket.number, commit, simulated, stage.changed_workload)
        for stage in ticket.stages
        if (state := states.get(stage.name))
    )


def latest_verdicts(tickets: Iterable[Ticket], tree: str) -> list[Verdict]:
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


def passes(verdicts: Iterable[Verdict], stages: Iterable[StageRef]) -> tuple[Verdict, ...]:
    wanted = {stage.definition for stage in stages}
    return tuple(v for v in verdicts if v.state == "passed" and v.definition in wanted)


def missing(verdicts: Iterable[Verdict], head: Head) -> list[str]:
    passed = {verdict.stage for verdict in passes(verdicts, head.required)}
    return [stage.name for stage in head.required if stage.name not in passed]


def on_commit(tickets: Iterable[Ticket], commit: str) -> list[Ticket]:
    return [t for t in tickets if t.verb in SETS_STATUS and t.head and t.head.commit == commit]


def status(tickets: Sequence[Ticket], head: Head) -> Status:
    own = on_commit(tickets, head.commit)
    head = next((t.head for t in reversed(own) if t.head), head)
    url = next((ticket.build_url or ticket.comment.url for ticket in reversed(own)), None)
    state, description = _judged(tickets, own, head)
    if head.conflict:
        state = "pending" if state == "success" else state
        description = f"Conflicts with {head.target_branch}. {description}"
    return Status(state, description, url)


def _judged(tickets: Sequence[Ticket], own: Sequence[Ticket], head: Head) -> tuple[str, str]:
    skip = next((ticket for ticket in reversed(own) if ticket.verb == "skip"), None)
    later = [ticket for ticket in tickets if not skip or ticket.comment.id > skip.comment.id]
    if running := [ticket for ticket in later if ticket.in_flight and ticket in own]:
        return "pending", f"Running {count(len(running[-1].stages), 'stage')}"
    verdicts = latest_verdicts(later, head.tree)
    mark = " (simulated)" * any(verdict.simulated for verdict in verdicts)
    last = list({verdict.stage: verdict for verdict in verdicts}.values())
    if failed := [verdict.stage for verdict in last if verdict.state == "failed"]:
        return "failure", f"{count(len(failed), 'stage')} failed{mark}: {', '.join(failed)}"
    if skip and skip.command:
        return "success", f"Skipped by {skip.comment.author}: {skip.command.comment}"
    absent, total = missing(verdicts, head), len(head.required)
    tally = f"{total - len(absent)} of {count(total, 'required stage')} passed{mark}"
    if not absent and any(verdict.state == "passed" for verdict in verdicts):
        return "success", (tally if total else f"Passed{mark}") + _caveats(last, head)
    if any(verdict.state == "error" and (verdict.stage in absent or not total) for verdict in last):
        return "error", f"No verdict: the CI failed, not the code. {tally}"
    return "pending", f"Partly Tested: {tally}"


def _caveats(verdicts: Sequence[Verdict], head: Head) -> str:
    """What keeps a green status from being a plain pass."""
    changed = sum(verdict.changed_workload for verdict in verdicts if verdict.state == "passed")
    carried = next((verdict.commit for verdict in verdicts if verdict.commit != head.commit), None)
    caveats = (
        changed and f"; {changed} with a changed workload, so speed is unproven",
        carried and f"; reused from {carried[:7]}",
    )
    return "".join(caveat for caveat in caveats if caveat)

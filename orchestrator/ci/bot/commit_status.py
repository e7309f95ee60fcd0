"""The commit status that the verdicts on a pull request add up to. Requests are given oldest first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from orchestrator.ci.bot.state import BotRequest, Head, StageRef, StageVerdict, VerdictState
from orchestrator.ci.forge.client import CommitStatus
from orchestrator.ci.order import BuildOutcome
from orchestrator.errors import Exit
from orchestrator.redaction import redact
from orchestrator.reports.text import count

SETS_STATUS = ("run", "skip", "reuse-pipeline")
_STATE_OF_EXIT_CODE: dict[Exit, VerdictState] = {
    Exit.PASSED: "passed",
    Exit.REGRESSED: "failed",
    Exit.CENSORED: "failed",
    Exit.INFRASTRUCTURE: "error",
}


def verdicts_of(outcome: BuildOutcome, request: BotRequest, commit: str) -> tuple[StageVerdict, ...]:
    """The verdicts that a build gives the stages of its request.

    A stage that was skipped or cancelled gets none. Where a run measured nothing, each gets an error.
    """
    results = outcome.result.stages if outcome.result else ()
    states: dict[str, VerdictState] = {}
    for result in results:
        if result.outcome != "skipped" and result.exit_code in _STATE_OF_EXIT_CODE:
            states[result.name] = _STATE_OF_EXIT_CODE[result.exit_code]
    if not results and request.verb == "run" and outcome.exit_code != Exit.CANCELLED:
        states = {stage.name: "error" for stage in request.stages}
    simulated = any(result.simulated for result in results)
    return tuple(
        StageVerdict(
            stage=stage.name,
            definition=stage.definition,
            state=states[stage.name],
            run=request.number,
            commit=commit,
            simulated=simulated,
            changed_workload=stage.changed_workload,
        )
        for stage in request.stages
        if stage.name in states
    )


def latest_verdicts(requests: Iterable[BotRequest], tree: str) -> list[StageVerdict]:
    """The last verdict on each definition for a tree, oldest first. An error takes no other verdict back."""
    latest: dict[str, StageVerdict] = {}
    for request in requests:
        if request.head is None or request.head.tree != tree:
            continue
        for verdict in request.verdicts:
            earlier = latest.get(verdict.definition)
            if verdict.state == "error" and earlier and earlier.state != "error":
                continue
            latest.pop(verdict.definition, None)  # so that it moves to the end
            latest[verdict.definition] = verdict
    return list(latest.values())


def passes(verdicts: Iterable[StageVerdict], stages: Iterable[StageRef]) -> tuple[StageVerdict, ...]:
    """The verdicts that pass one of these stages, as it is defined now."""
    definitions = {stage.definition for stage in stages}
    return tuple(
        verdict for verdict in verdicts if verdict.state == "passed" and verdict.definition in definitions
    )


def still_required(verdicts: Iterable[StageVerdict], head: Head) -> list[str]:
    """The names of the required stages that have not passed."""
    passed = {verdict.stage for verdict in passes(verdicts, head.required)}
    return [stage.name for stage in head.required if stage.name not in passed]


def latest_head(requests: Iterable[BotRequest], commit: str) -> Head | None:
    """The commit as the last command that set its status saw it, with the stages that were required then."""
    on_commit = _on_commit(requests, commit)
    return on_commit[-1].head if on_commit else None


def status(requests: Sequence[BotRequest], head: Head) -> CommitStatus:
    """The status of the head, given all requests on its pull request."""
    head = latest_head(requests, head.commit) or head
    state, description = _state_and_description(requests, head)
    if head.conflict:
        description = f"Conflicts with {head.target_branch}. {description}"
        if state == "success":
            state = "pending"
    url = None
    if on_commit := _on_commit(requests, head.commit):
        url = on_commit[-1].build_url or on_commit[-1].comment.url
    return CommitStatus(state, description, url)


def _on_commit(requests: Iterable[BotRequest], commit: str) -> list[BotRequest]:
    return [
        request
        for request in requests
        if request.verb in SETS_STATUS and request.head and request.head.commit == commit
    ]


def _state_and_description(requests: Sequence[BotRequest], head: Head) -> tuple[str, str]:
    skips = [request for request in _on_commit(requests, head.commit) if request.verb == "skip"]
    skip = skips[-1] if skips else None
    if skip:  # it overrules all that came before it
        requests = [request for request in requests if request.comment.id > skip.comment.id]
    if running := [request for request in _on_commit(requests, head.commit) if request.in_flight]:
        return "pending", f"Running {count(len(running[-1].stages), 'stage')}"

    verdicts = latest_verdicts(requests, head.tree)
    simulated = " (simulated)" if any(verdict.simulated for verdict in verdicts) else ""
    last_of_each_stage = list({verdict.stage: verdict for verdict in verdicts}.values())
    if failed := [verdict.stage for verdict in last_of_each_stage if verdict.state == "failed"]:
        return "failure", f"{count(len(failed), 'stage')} failed{simulated}: {', '.join(failed)}"
    if skip and skip.command:
        return "success", f"Skipped by {skip.comment.author}: {redact(skip.command.comment or '')}"

    missing = still_required(verdicts, head)
    required = len(head.required)
    tally = f"{required - len(missing)} of {count(required, 'required stage')} passed{simulated}"
    if not missing and any(verdict.state == "passed" for verdict in verdicts):
        passed = tally if required else f"Passed{simulated}"
        return "success", "; ".join([passed, *_caveats(last_of_each_stage, head)])
    errors = [verdict.stage for verdict in last_of_each_stage if verdict.state == "error"]
    if any(stage in missing or not required for stage in errors):
        return "error", f"No verdict: the CI failed, not the code. {tally}"
    return "pending", f"Partly Tested: {tally}"


def _caveats(verdicts: Sequence[StageVerdict], head: Head) -> list[str]:
    """What keeps a green status from being a plain pass."""
    caveats = []
    if changed := sum(verdict.changed_workload for verdict in verdicts if verdict.state == "passed"):
        caveats.append(f"{changed} with a changed workload, so speed is unproven")
    if other_commits := [verdict.commit for verdict in verdicts if verdict.commit != head.commit]:
        caveats.append(f"reused from {other_commits[0][:7]}")
    return caveats

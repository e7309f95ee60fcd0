"""Whether the servers lived to the end, and then shut down cleanly."""

from __future__ import annotations

import signal
from typing import Any

from orchestrator.evidence import patterns
from orchestrator.model.attempt import Event
from orchestrator.model.plan import Step
from orchestrator.model.result import Proof
from orchestrator.verdicts.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.story import Story

_CLEAN = (0, 128 + signal.SIGTERM)  # uvicorn raises the signal again once it has shut down


def describe(status: int | None) -> str:
    if status is None:
        return "was killed"
    if 128 < status < 160:
        return f"was killed by {signal.Signals(status - 128).name}"
    return f"exited with status {status}"


def early_exits(story: Story) -> list[Event]:
    """The server ranks that ended by themselves before they were told to, in order."""
    servers = {step.name for step in story.case.servers}
    told: set[tuple[str | None, int | None]] = set()
    exits = []
    for event in story.before_shutdown:
        if event.kind in ("signalled", "exited") and event.step in servers:
            if event.kind == "exited" and (event.step, event.rank) not in told:
                exits.append(event)
            told.add((event.step, event.rank))
    return exits


def alive(story: Story, died: str | None) -> Finding:
    """`died` is the root cause's message, where that is a death. The reason itself comes from `causes`."""
    name, shutdown = "servers alive", story.phase("shutdown")
    if died:
        proofs = [
            story.witness(e, f"{e.step} rank {e.rank} {describe(e.status)}") for e in early_exits(story)[:4]
        ]
        return Finding(failed(name, "worker_died", died, proofs).check)
    if not (story.whole and shutdown):
        return unknown(name)
    ranks = sum(step.tasks for step in story.case.servers)
    proof = story.witness(shutdown, "no rank had ended when the shutdown began")
    return passed(name, f"all {ranks} ranks ran, and every server was healthy, to the end", [proof])


def shutdown(story: Story, limit: float) -> Finding:
    name = "clean shutdown"
    if not story.whole:
        return unknown(name, "the run was cut short")
    proofs = []
    for step in (step for step in story.case.servers if step.role != "service"):
        proof, complaint = _confirmation(story, step, limit)
        if complaint:
            where: dict[str, Any] = {
                "role": step.role,
                "worker": step.name,
                "rank": 0,
                "node": story.node_of(step.name, 0),
            }
            advice = "see what the server does after SIGTERM; if it is only slow, raise limits.shutdown"
            return failed(
                name, "unclean_shutdown", f"{step.name} {complaint}", [proof], advice=advice, **where
            )
        proofs.append(proof)
    return passed(name, f"confirmed by {len(proofs)} of {len(proofs)} servers", proofs)


def _confirmation(story: Story, step: Step, limit: float) -> tuple[Proof, str | None]:
    log, wanted = step.log(0), step.program.shutdown_log
    nowhere = Proof(story.relative(log))
    ended = next((event for event in story.all("exited", step.name) if event.rank == 0), None)
    if story.all("killed", step.name):
        return nowhere, f"had not shut down after limits.shutdown ({limit:g} s), and was killed"
    if ended is None or ended.status not in _CLEAN:
        return nowhere, f"{describe(ended.status if ended else None)} while it shut down"
    if wanted is None:
        return story.witness(ended, f"{step.name} {describe(ended.status)}"), None
    hit = patterns.compiled(wanted).first(story.path(log), story.sizes("shutdown").get(log, 0))
    return (story.proof(log, hit), None) if hit else (nowhere, f"ended without the line {wanted!r}")

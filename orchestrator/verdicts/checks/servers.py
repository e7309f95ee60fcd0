"""Whether the servers lived to the end, and then shut down cleanly."""

from __future__ import annotations

import signal

from orchestrator.evidence import patterns
from orchestrator.model.attempt import ending
from orchestrator.model.plan import Step
from orchestrator.model.result import Check, Proof, Reason
from orchestrator.verdicts import deaths
from orchestrator.verdicts.checks.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.record import CaseRecord

ALIVE, SHUTDOWN = "servers alive", "clean shutdown"
SHUTDOWN_ADVICE = "see what the server does after SIGTERM; if it is only slow, raise limits.shutdown"
_CLEAN = (0, 128 + signal.SIGTERM)  # uvicorn raises the signal again once it has shut down


def alive(record: CaseRecord, reasons: list[Reason]) -> Check:
    shutdown = record.phase("shutdown")
    for reason in (reason for reason in reasons if reason.code == "worker_died"):
        dead = deaths.among(record, record.case.servers)[:4]
        proofs = [record.event_proof(death.event, f"{death.who} {death.how}") for death in dead]
        proofs = proofs or [record.event_proof(event, reason.message) for event in record.all("fault")]
        return Check(ALIVE, "failed", reason.message, proofs=tuple(proofs))
    if not (record.whole and shutdown):
        return unknown(ALIVE).check
    proof = record.event_proof(shutdown, "no rank had ended when the shutdown began")
    return passed(ALIVE, "every rank ran, and every server was healthy, to the end", [proof]).check


def shutdown(record: CaseRecord, limit: float) -> Finding:
    if not record.whole:
        return unknown(SHUTDOWN, "the run was cut short")
    proofs = []
    for step in (step for step in record.case.servers if step.role != "service"):
        proof, complaint = _confirmation(record, step, limit)
        if complaint:
            message, where = f"{step.name} {complaint}", record.where(step.name, 0)
            return failed(SHUTDOWN, "unclean_shutdown", message, [proof], advice=SHUTDOWN_ADVICE, **where)
        proofs.append(proof)
    return passed(SHUTDOWN, f"confirmed by {len(proofs)} of {len(proofs)} servers", proofs)


def _confirmation(record: CaseRecord, step: Step, limit: float) -> tuple[Proof, str | None]:
    log, wanted = step.log(0), step.program.shutdown_log
    try:
        hit = wanted and patterns.compiled(wanted).first(
            record.path(log), record.sizes("shutdown").get(log, 0)
        )
    except patterns.TooSlowError:
        hit = None
    proof = record.proof(log, hit) if hit else Proof(record.relative(log))
    if record.all("killed", step.name):
        return (
            proof,
            None if hit else f"had not shut down after limits.shutdown ({limit:g} s), and was killed",
        )
    exits = [event for event in record.all("exited", step.name) if event.rank == 0]
    ended = min(exits, key=lambda event: not event.server, default=None)  # the server's, not its launcher's
    clean = (*_CLEAN, *[128 + signal.SIGKILL] * step.program.kills_itself)
    if ended is None or ended.status not in clean:
        return proof, f"{ending(ended.status if ended else None)} while it shut down"
    if wanted is None:
        return record.event_proof(ended, f"{step.name} {ending(ended.status)}"), None
    return proof, None if hit else f"ended without the line {wanted!r}"

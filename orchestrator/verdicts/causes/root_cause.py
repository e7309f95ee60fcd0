"""Why a case is censored: the root cause first, and then what else the checks found."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from orchestrator.model import codec
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.cluster import Signature
from orchestrator.model.plan import CasePlan, Step
from orchestrator.model.result import Reason
from orchestrator.verdicts import deaths
from orchestrator.verdicts.causes import signatures, stacks
from orchestrator.verdicts.causes.signatures import Stretch
from orchestrator.verdicts.deaths import Death
from orchestrator.verdicts.record import CaseRecord

# Among the findings of a case, the earlier of these is the likelier cause of the later.
_PRECEDENCE = (
    *("wrong_allocation", "protocol_mismatch", "worker_died", "failed_requests", "invalid_metric"),
    *("unclean_shutdown", "missing_marker"),
)
# What the supervisor sees first when a job is ended from outside, or when a rank has died.
_SYMPTOMS = ("worker_died", "failed_requests", "setup_failed", "node_failure")
_NODE_STATES = ("NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED")
_ADVICE = {
    "worker_died": "read the end of that rank's log",
    "setup_failed": "run the command by hand in the stage's image",
    "failed_requests": "read the client's errors, and the servers' logs at the time of the first",
    "invalid_metric": "read the end of the client's log",
    "timeout": "if it was still advancing, raise the limit; if not, read the stacks and the last lines",
    "deadlock": "read the stacks: ranks that wait in different places are waiting for each other",
    "node_failure": "run it again; the code is not at fault",
    "preempted": "run it again, or use a QOS that is not preempted",
}


def reasons(record: CaseRecord, found: Iterable[Reason], site: Sequence[Signature]) -> list[Reason]:
    """`found` is what the checks object to."""
    rest = by_precedence(found)
    if record.whole:
        return [*(_explained(record, first, site) for first in rest[:1]), *rest[1:]]
    root = _root(record, rest, site)
    rest = [reason for reason in rest if (reason.code, reason.rule) != (root.code, root.rule)]
    if root.blame == "product" and rest and _is_disagreement(record.case, rest[0]) and not root.rule:
        return [rest[0], advised(root), *rest[1:]]  # ranks that disagree go on to crash or hang
    return [advised(root), *rest]


def by_precedence(found: Iterable[Reason]) -> list[Reason]:
    return sorted(map(advised, found), key=lambda reason: _PRECEDENCE.index(reason.code))


def advised(reason: Reason) -> Reason:
    return dataclasses.replace(reason, advice=reason.advice or _ADVICE.get(reason.code))


def job_cause(attempt: AttemptFolder, first_node: str | None, site: Sequence[Signature]) -> Reason:
    """Why a job ended that its supervisor did not end."""
    job, end = attempt.job(), attempt.end()
    state = (job and job.state) or "unknown"
    # A supervisor that left no last word went down with its node.
    if reason := attempt.stop() or of_state(state, None if end else first_node):
        return reason
    if end and end.signalled:
        return Reason("cancelled", "user", "the job was signalled from outside stagectl")
    for event in (event for event in attempt.events() if event.kind == "fault" and not event.case):
        return advised(codec.decode(Reason, event.data))
    if attempt.claim():
        reason = Reason(
            "node_failure", "infrastructure", f"the job ended ({state}) with no verdict", retry=True
        )
    elif state == "GONE" and not (attempt.path / "job.log").exists():
        reason = Reason("submit_failed", "infrastructure", "the job vanished before it began", retry=True)
    else:
        advice = "check that `python:` and the run folder exist on the compute nodes; `stagectl doctor` does"
        reason = Reason(
            "setup_failed", "definition", f"the job ended ({state}) before it began", advice=advice
        )
    log = Stretch(attempt.path / "job.log", attempt.relative("job.log"))
    return advised(signatures.explain(reason, [log], site))


def of_state(state: str, node: str | None = None) -> Reason | None:
    """What a job's final state in Slurm says by itself."""
    if state in _NODE_STATES:
        return _lost(node, f"Slurm ended the job as {state}")
    if state == "PREEMPTED":
        return advised(Reason("preempted", "infrastructure", "the job was preempted", retry=True))
    if state in ("TIMEOUT", "DEADLINE"):
        return advised(Reason("timeout", "product", "the job reached Slurm's time limit"))
    if state == "OUT_OF_MEMORY":
        return Reason(
            "worker_died", "product", "the job ran out of host memory", advice="ask for more memory"
        )
    if state in ("CANCELLED", "REVOKED"):
        return Reason("cancelled", "user", "the job was cancelled from outside stagectl")
    return None


def _lost(node: str | None, message: str) -> Reason:
    return advised(
        Reason("node_failure", "infrastructure", message, node=node, retry=True, blames_node=bool(node))
    )


def _root(record: CaseRecord, found: list[Reason], site: Sequence[Signature]) -> Reason:
    fault = record.fault
    for event in record.all("lost"):
        proof = record.event_proof(event, "")
        return dataclasses.replace(
            _lost(event.node, f"{event.node} stopped answering"), log=proof.log, line=proof.line
        )
    if fault is None or (fault.code in _SYMPTOMS and _ended_from_outside(record)):
        return job_cause(record.attempt, record.nodes.get(0), site)
    if fault.code in (*_SYMPTOMS, "protocol_mismatch") and (dead := _dead(record, fault)):
        return _death(record, min(dead, key=lambda death: _suspicion_order(record, death, site)), site)
    # Where a check found what the supervisor stopped for, the check says it better.
    fault = next(
        (reason for reason in found if (reason.code, reason.rule) == (fault.code, fault.rule)), fault
    )
    return stacks.attach(record, _explained(record, fault, site))


def _ended_from_outside(record: CaseRecord) -> bool:
    """Slurm signals the ranks and the supervisor at once, and a rank's exit may be seen first."""
    job, end = record.attempt.job(), record.attempt.end()
    if job and job.state in _NODE_STATES:
        return True
    return end.signalled if end else bool(record.all("signalled"))


def _dead(record: CaseRecord, fault: Reason) -> list[Death]:
    """The dead ranks of the servers, or else those of the set-up step or client that failed."""
    own = tuple(step for step in record.case.steps if step.name == fault.worker)
    return deaths.among(record, record.case.servers) or [
        d for d in deaths.among(record, own) if d.status != 0
    ]


def _suspicion_order(record: CaseRecord, death: Death, site: Sequence[Signature]) -> int:
    """Lowest for the death that is likeliest to have caused the others."""
    sighting = signatures.examine(_log(record, death.step, death.rank), site, "worker_died")
    if sighting and not sighting.signature.echo:
        return 0
    return 1 if death.killed else 3 if sighting else 2


def _death(record: CaseRecord, death: Death, site: Sequence[Signature]) -> Reason:
    step, where = death.step, record.where(death.step.name, death.rank)
    code = {"setup": "setup_failed", "client": "failed_requests"}.get(step.role, "worker_died")
    message = f"{death.who} on {where['node']} {death.how}, in the {record.last_phase} phase"
    reason = Reason(code, "product", message, **where)
    if death.killed:
        advice = "ask the node's kernel log who killed it; as a rule it is the lack of host memory"
        reason = dataclasses.replace(reason, advice=advice)
    if not death.launched:
        advice = "read what srun says; if it happens again, check `srun` and `container` in the profile"
        reason = Reason("setup_failed", "infrastructure", message, **where, advice=advice, retry=True)
    own = _log(record, step, death.rank)._replace(gave_up=death.gave_up)
    stretches = [own] * death.launched + [_srun_log(record, step.name)._replace(where=where)]
    if step.role == "client":
        stretches += _server_logs(record)
    elif death.gave_up:  # perhaps over another rank, which lives on
        stretches += [stretch._replace(bystander=True) for stretch in _server_logs(record)]
    return signatures.explain(reason, stretches, site)


def _explained(record: CaseRecord, reason: Reason, site: Sequence[Signature]) -> Reason:
    """A failure that is no rank's death, with what the logs of the living say about it."""
    advancing = reason.code == "timeout" and record.case.stall and record.last_phase == "benchmark"
    of_a_node = reason.node and not reason.worker  # its agent found it, before anything had a log
    if reason.rule or advancing or of_a_node:
        return reason
    if reason.worker == "agent":
        return signatures.explain(reason, [_srun_log(record, "agent")], site)
    step = record.steps.get(reason.worker or "")
    if step and reason.code == "unclean_shutdown":
        log = _log(record, step, 0)
        return signatures.explain(reason, [log._replace(start=log.end or 0, end=None)], site)
    if not step and (loads := record.all("load")):
        step = record.steps[loads[-1].step or ""]
    own = [_log(record, step, 0), _srun_log(record, step.name)] if step else []
    return signatures.explain(reason, own + _server_logs(record), site)


def _is_disagreement(case: CasePlan, reason: Reason) -> bool:
    """As opposed to a forbidden line, which may well be what a dying rank printed."""
    required = any(rule.name == reason.rule and rule.ranks != "none" for rule in case.evidence)
    return reason.code == "protocol_mismatch" and required


def _server_logs(record: CaseRecord) -> list[Stretch]:
    return [_log(record, step, rank) for step in record.case.servers for rank in range(step.tasks)]


def _log(record: CaseRecord, step: Step, rank: int) -> Stretch:
    """What a rank printed before it was ready did not stop it."""
    name, where = step.log(rank), record.where(step.name, rank)
    start, end = record.sizes("benchmark").get(name, 0), record.sizes("shutdown").get(name)
    return Stretch(record.path(name), record.relative(name), where, start, end, gave_up=False)


def _srun_log(record: CaseRecord, step: str) -> Stretch:
    name = f"logs/{step}.srun.log"
    return Stretch(record.path(name), record.relative(name))

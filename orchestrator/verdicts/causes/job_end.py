"""Why a job ended that its supervisor did not end."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.model import codec, codes
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.cluster import Signature
from orchestrator.model.result import Reason
from orchestrator.verdicts.causes import signatures
from orchestrator.verdicts.causes.ordering import with_advice
from orchestrator.verdicts.log_ranges import LogRange

NODE_FAILURE_STATES = ("NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED")
_JOB_LOG = "job.log"


def cause(attempt: AttemptFolder, first_node: str | None, site: Sequence[Signature]) -> Reason:
    """The reason for the end of an attempt's job. `first_node` is where its supervisor ran."""
    if stop := attempt.stop():
        return stop
    job, end = attempt.job(), attempt.end()
    state = job.state if job and job.state else "unknown"
    lost_node = None if end else first_node  # a supervisor that left no last word went down with its node
    if reason := of_state(state, lost_node):
        return reason
    if end and end.signalled:
        return Reason(codes.CANCELLED, "user", "the job was signalled from outside stagectl")
    for event in attempt.events():
        if event.kind == "fault" and not event.case:
            return with_advice(codec.decode(Reason, event.data))
    log = LogRange(attempt.path / _JOB_LOG, attempt.relative(_JOB_LOG))
    return with_advice(signatures.explain(_unexplained_end(attempt, state), [log], site))


def of_state(state: str, node: str | None = None) -> Reason | None:
    """The reason that a job's final state in Slurm gives by itself, if any. `node` is one that was lost."""
    if state in NODE_FAILURE_STATES:
        return node_failure(node, f"Slurm ended the job as {state}")
    if state == "PREEMPTED":
        return with_advice(Reason(codes.PREEMPTED, "infrastructure", "the job was preempted", retry=True))
    if state in ("TIMEOUT", "DEADLINE"):
        return with_advice(Reason(codes.TIMEOUT, "product", "the job reached Slurm's time limit"))
    if state == "OUT_OF_MEMORY":
        message = "the job ran out of host memory"
        return Reason(codes.WORKER_DIED, "product", message, advice="ask for more memory")
    if state in ("CANCELLED", "REVOKED"):
        return Reason(codes.CANCELLED, "user", "the job was cancelled from outside stagectl")
    return None


def node_failure(node: str | None, message: str) -> Reason:
    """The loss of a node, which is retried, and away from that node if it is known."""
    return with_advice(
        Reason(codes.NODE_FAILURE, "infrastructure", message, node=node, retry=True, blames_node=bool(node))
    )


def _unexplained_end(attempt: AttemptFolder, state: str) -> Reason:
    """A reason from how far the job got."""
    if attempt.claim():
        message = f"the job ended ({state}) with no verdict"
        return Reason(codes.NODE_FAILURE, "infrastructure", message, retry=True)
    if state == "GONE" and not (attempt.path / _JOB_LOG).exists():
        return Reason(codes.SUBMIT_FAILED, "infrastructure", "the job vanished before it began", retry=True)
    advice = "check that `python:` and the run folder exist on the compute nodes; `stagectl doctor` does"
    return Reason(codes.SETUP_FAILED, "definition", f"the job ended ({state}) before it began", advice=advice)

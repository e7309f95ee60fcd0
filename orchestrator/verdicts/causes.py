"""The root cause of a case that was cut short, as opposed to its echoes."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Sequence

from orchestrator.model.attempt import AttemptFolder, Event
from orchestrator.model.cluster import Signature
from orchestrator.model.result import Reason
from orchestrator.verdicts import servers, signatures, stacks
from orchestrator.verdicts.signatures import Suspect
from orchestrator.verdicts.story import Story

_NODE_STATES = ("NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED")
_ADVICE = {
    "worker_died": "read the end of that rank's log",
    "setup_failed": "run the command by hand in the stage's image",
    "failed_requests": "read the client's errors, and the servers' logs at the time of the first",
    "timeout": "if it was still advancing, raise the limit; if not, read the stacks and the last lines",
    "deadlock": "read the stacks: ranks that wait in different places are waiting for each other",
}


def root_cause(story: Story, site: Sequence[Signature]) -> Reason:
    attempt, fault = story.attempt, story.fault
    job, end = attempt.job(), attempt.end()
    if lost := story.all("lost"):
        return _lost(
            lost[0].node, f"{lost[0].node} stopped answering", story.witness(lost[0], "").log, lost[0].line
        )
    from_outside = end is None or end.signalled or attempt.stop() is not None
    signalled = any(event.kind == "signalled" for event in story.before_shutdown)
    if fault is None or (from_outside and (signalled or (job and job.state in _NODE_STATES))):
        return job_cause(attempt, story.nodes.get(0), site)
    if fault.code in ("protocol_mismatch", "missing_marker") or (fault.advice and not fault.worker):
        return fault
    if death := _death(story, fault, site):
        fault, suspects = death
    else:
        fault, suspects = _described(story, fault), _suspects(story, fault)
    fault = dataclasses.replace(fault, advice=_ADVICE.get(fault.code))
    return stacks.attach(story, signatures.explain(fault, suspects, site))


def job_cause(attempt: AttemptFolder, first_node: str | None, site: Sequence[Signature]) -> Reason:
    """Why a job ended that its supervisor did not end."""
    job, end = attempt.job(), attempt.end()
    state = (job and job.state) or "unknown"
    if stop := attempt.stop():
        return stop
    if state in _NODE_STATES:  # a supervisor that left no last word went down with its node
        return _lost(None if end else first_node, f"Slurm ended the job as {state}")
    if state == "PREEMPTED":
        return Reason("preempted", "infrastructure", "the job was preempted", retry=True)
    if state in ("TIMEOUT", "DEADLINE"):
        return Reason("timeout", "product", "the job reached Slurm's time limit", advice=_ADVICE["timeout"])
    if state == "OUT_OF_MEMORY":
        return Reason(
            "worker_died", "product", "the job ran out of host memory", advice="ask for more memory"
        )
    if state in ("CANCELLED", "REVOKED") or (end and end.signalled):
        return Reason("cancelled", "user", "the job was cancelled from outside stagectl")
    if attempt.claim():
        reason = Reason(
            "node_failure", "infrastructure", f"the job ended ({state}) with no verdict", retry=True
        )
    else:
        advice = "check that `python:` and the run folder exist on the compute nodes; `stagectl doctor` does"
        reason = Reason(
            "setup_failed", "definition", f"the job ended ({state}) before it began", advice=advice
        )
    return signatures.explain(reason, [Suspect(attempt.path / "job.log", attempt.relative("job.log"))], site)


def _lost(node: str | None, message: str, log: str | None = None, line: int | None = None) -> Reason:
    reason = Reason("node_failure", "infrastructure", message, node=node, log=log, line=line, retry=True)
    return dataclasses.replace(
        reason, blames_node=node is not None, advice="run it again; the code is not at fault"
    )


def _death(story: Story, fault: Reason, site: Sequence[Signature]) -> tuple[Reason, list[Suspect]] | None:
    """The first rank to end, unless its log shows that it only followed another."""

    def is_echo(event: Event) -> bool:
        clue = signatures.examine(_logs_of(story, event.step or "", event.rank, whole=True)[0], site)
        return bool(clue and clue.signature and clue.signature.echo)

    exits = servers.early_exits(story)
    killed = [event for event in exits if event.status == 128 + signal.SIGKILL]  # nobody's echo
    first = next(iter(killed or _vanished(story, fault, exits)), None)
    first = first or next((event for event in exits if not is_echo(event)), next(iter(exits), None))
    if first is None or first.step is None:
        return None
    step, rank = story.steps[first.step], first.rank or 0
    node, phases = (
        story.node_of(step.name, rank),
        [e.text for e in story.before_shutdown if e.kind == "phase"],
    )
    message = f"{step.name} rank {rank} on {node} {servers.describe(first.status)} during {phases[-1]}"
    reason = Reason("worker_died", "product", message, role=step.role, worker=step.name, rank=rank, node=node)
    return reason, _logs_of(story, step.name, rank, whole=True)


def _vanished(story: Story, fault: Reason, exits: list[Event]) -> list[Event]:
    """Ranks that were killed together with the wrapper that would have said so."""
    if fault.code != "worker_died" or exits or not story.all("step-ended", fault.worker):
        return []
    spoke = {event.rank for event in story.events if event.step == fault.worker and event.kind != "started"}
    ended_early = any(e.kind == "step-ended" and e.step == fault.worker for e in story.before_shutdown)
    return [event for event in story.all("started", fault.worker) if ended_early and event.rank not in spoke]


def _described(story: Story, fault: Reason) -> Reason:
    """A step that failed, where no server rank did."""
    if fault.worker not in story.steps or fault.message != f"{fault.worker} ended":
        return fault
    if not story.all("started", fault.worker):
        message = f"{fault.worker} could not be launched"
        return dataclasses.replace(
            fault, code="setup_failed", blame="infrastructure", message=message, retry=True
        )
    statuses = (e.status for e in story.all("exited", fault.worker) if e.rank == fault.rank and e.status)
    where = f" on {fault.node}" if fault.node else ""
    return dataclasses.replace(
        fault, message=f"{fault.worker}{where} {servers.describe(next(statuses, None))}"
    )


def _suspects(story: Story, fault: Reason) -> list[Suspect]:
    """The logs of the step at fault, and then, unless it stood alone, those of every server."""
    own = (
        _logs_of(story, fault.worker, fault.rank, whole=fault.code == "setup_failed") if fault.worker else []
    )
    if fault.role == "setup" or fault.worker == "agent":
        return own
    ranks = ((step.name, rank) for step in story.case.servers for rank in range(step.tasks))
    return own + [_logs_of(story, step, rank, whole=False)[0] for step, rank in ranks]


def _logs_of(story: Story, step: str, rank: int | None, *, whole: bool) -> list[Suspect]:
    names = [f"logs/{step}.{rank or 0}.log", f"logs/{step}.srun.log"]
    ends, node = {} if whole else story.sizes("shutdown"), story.node_of(step, rank or 0)
    names = names if story.path(names[0]).exists() else names[1:]
    return [Suspect(story.path(name), story.relative(name), ends.get(name), node) for name in names]

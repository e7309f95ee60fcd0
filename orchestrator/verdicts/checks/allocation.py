"""Check: the job got the planned nodes and tasks, and each node the planned GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.model import codes, formats
from orchestrator.model.attempt import AttemptFolder, Event
from orchestrator.model.plan import Plan
from orchestrator.model.result import Proof
from orchestrator.verdicts.checks.api import Finding, failed, passed, unknown
from orchestrator.verdicts.record import CaseRecord

NAME = "allocation"
_ADVICE = "look for `sbatch` flags in the profile, or a submit plugin of the site, that change the request"


def check(
    attempt: AttemptFolder, plan: Plan, events: Sequence[Event], records: Sequence[CaseRecord]
) -> Finding:
    """Judge the job from all its events, and from the records of the cases that began."""
    start = next((event for event in events if event.kind == "job"), None)
    if start is None or start.data is None:
        return unknown(NAME, "the job never began")
    nodes, tasks = start.data["nodes"], start.data["tasks"]
    shape = _shape(nodes, tasks)
    proofs = [Proof(attempt.relative(formats.EVENTS.name), start.line, f"job {start.data['id']} has {shape}")]
    if (nodes, tasks) != (plan.nodes, plan.tasks):
        message = f"the job got {shape}, and {_shape(plan.nodes, plan.tasks)} are planned"
        return failed(NAME, codes.WRONG_ALLOCATION, message, proofs, "infrastructure", advice=_ADVICE)
    for record in records:  # the agents count the GPUs
        if record.fault and record.fault.code == codes.WRONG_ALLOCATION:
            return failed(NAME, record.fault.code, record.fault.message, proofs, record.fault.blame)
    if not records or len(records[0].nodes) < plan.nodes:
        return unknown(NAME)
    return passed(NAME, f"{shape}, {_counted(plan.gpus_per_node, 'GPU')} a node", proofs)


def _shape(nodes: int, tasks: int) -> str:
    return f"{_counted(nodes, 'node')} and {_counted(tasks, 'task')}"


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"

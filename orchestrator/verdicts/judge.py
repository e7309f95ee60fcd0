"""The verdict on one attempt, from its folder alone. Validity is decided before performance."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder, Event
from orchestrator.model.cluster import Signature
from orchestrator.model.plan import CasePlan, Plan
from orchestrator.model.result import CaseResult, Check, Measurement, Proof, Reason, StageResult
from orchestrator.verdicts import description
from orchestrator.verdicts.causes import root_cause as causes
from orchestrator.verdicts.checks import loads, rule_checks, servers
from orchestrator.verdicts.checks.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.record import CaseRecord


class CaseVerdict(NamedTuple):
    case: CasePlan
    result: CaseResult
    reasons: Sequence[Reason]
    checks: Sequence[Check]
    measurements: Sequence[Measurement]


def blank(plan: Plan) -> StageResult:
    """What can be said of a stage before it has run."""
    return StageResult(
        plan.name,
        "skipped",
        plan.simulated,
        notices=plan.notices,
        profiled=plan.profiled,
        cluster=plan.cluster,
        gpu=plan.gpu,
        gpus=plan.nodes * plan.gpus_per_node,
    )


def judge_attempt(attempt: AttemptFolder, plan: Plan, site: Sequence[Signature] = ()) -> StageResult:
    events = list(attempt.events())
    records = [record for case in plan.cases if (record := CaseRecord(attempt, case, events)).events]
    allocation = _allocation(attempt, plan, events, records)
    verdicts = [_judge_case(record, plan, site) for record in records]
    stage = dataclasses.replace(_circumstances(attempt, plan, events, records), checks=(allocation.check,))
    if len(records) < len(plan.cases) and not any(verdict.reasons for verdict in verdicts):
        stage = dataclasses.replace(
            stage, reasons=(allocation.reason or causes.job_cause(attempt, None, site),)
        )
    return conclude(stage, verdicts)


def conclude(stage: StageResult, verdicts: Sequence[CaseVerdict]) -> StageResult:
    """Add the cases to a stage, which is then censored or passed. No gate is decided."""
    reasons, checks, measurements = list(stage.reasons), list(stage.checks), []
    for case, result, objections, checked, measured in verdicts:
        reasons += [dataclasses.replace(reason, case=case.selector) for reason in objections]
        checks += [dataclasses.replace(check, case=case.selector) for check in checked]
        measurements += [dataclasses.replace(one, valid=result.valid) for one in measured]
    return dataclasses.replace(
        stage,
        outcome="censored" if reasons else "passed",
        cases=tuple(verdict.result for verdict in verdicts),
        reasons=tuple(reasons),
        checks=tuple(checks),
        measurements=tuple(measurements),
    )


def _circumstances(
    attempt: AttemptFolder, plan: Plan, events: list[Event], records: list[CaseRecord]
) -> StageResult:
    job, end, claim, stage = attempt.job(), attempt.end(), attempt.claim(), blank(plan)
    last_words = (end.time if end else None, job.ended if job else None, events[-1].time if events else None)
    ended = next(filter(None, last_words), job.submitted if job else 0.0)
    held = ended - events[0].time if events else 0
    stuck = (
        f"{e.step} outlived SIGKILL, so its nodes may need draining" for e in events if e.kind == "stuck"
    )
    return dataclasses.replace(
        stage,
        attempts=attempt.number,
        notices=(*stage.notices, *stuck),
        job_id=claim.job_id if claim else job.id if job else None,
        nodes=tuple(name for _, name in sorted(records[0].nodes.items())) if records else (),
        timeline=description.timeline(job, events, ended),
        ended=ended,
        gpu_hours=stage.gpus * held / 3600,
    )


def _allocation(
    attempt: AttemptFolder, plan: Plan, events: list[Event], records: list[CaseRecord]
) -> Finding:
    name = "allocation"
    given = next((event for event in events if event.kind == "job"), None)
    if given is None or given.data is None:
        return unknown(name, "the job never began")
    shape = _shape(given.data["nodes"], given.data["tasks"])
    proof = Proof(attempt.relative(formats.EVENTS.name), given.line, f"job {given.data['id']} has {shape}")
    if (given.data["nodes"], given.data["tasks"]) != (plan.nodes, plan.tasks):
        message = f"the job got {shape}, and {_shape(plan.nodes, plan.tasks)} are planned"
        advice = (
            "look for `sbatch` flags in the profile, or a submit plugin of the site, that change the request"
        )
        return failed(name, "wrong_allocation", message, [proof], "infrastructure", advice=advice)
    for fault in (
        record.fault for record in records if record.fault and record.fault.code == "wrong_allocation"
    ):
        return failed(name, fault.code, fault.message, [proof], fault.blame)
    if not records or len(records[0].nodes) < plan.nodes:
        return unknown(name)
    return passed(name, f"{shape}, {plan.gpus_per_node} GPU{'s' * (plan.gpus_per_node != 1)} a node", [proof])


def _shape(nodes: int, tasks: int) -> str:
    return f"{nodes} node{'s' * (nodes != 1)} and {tasks} task{'s' * (tasks != 1)}"


def _judge_case(record: CaseRecord, plan: Plan, site: Sequence[Signature]) -> CaseVerdict:
    case = record.case
    measured = [loads.measure(record, load) for load in case.loads]
    findings = [finding for _, found in measured for finding in found] + rule_checks.check(record)
    findings += [servers.shutdown(record, plan.limits.shutdown)] if case.servers else []
    reasons = causes.reasons(record, (finding.reason for finding in findings if finding.reason), site)
    checks = [finding.check for finding in findings]
    if case.servers:
        checks.insert(-1, servers.alive(record, reasons))
    measurements = [measurement for measurement, _ in measured if measurement]
    result = description.describe(record, valid=not reasons, simulated=plan.simulated)
    return CaseVerdict(case, result, reasons, checks, measurements)

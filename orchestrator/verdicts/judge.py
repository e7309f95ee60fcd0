"""The verdict on one attempt, from its folder alone. Validity is decided before performance."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.model.attempt import AttemptFolder, Event
from orchestrator.model.cluster import Signature
from orchestrator.model.plan import Plan
from orchestrator.model.result import CaseResult, Check, Measurement, Proof, Reason, StageResult
from orchestrator.verdicts import causes, course, gates, loads, markers, servers
from orchestrator.verdicts.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.story import Story

# Where a case has several faults, the earlier of these is the likelier cause of the later.
_PRECEDENCE = ("protocol_mismatch", "failed_requests", "invalid_metric", "unclean_shutdown", "missing_marker")


class _CaseVerdict(NamedTuple):
    result: CaseResult
    reasons: list[Reason]
    checks: list[Check]
    measurements: list[Measurement]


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


def judge(
    attempt: AttemptFolder,
    plan: Plan,
    site: Sequence[Signature] = (),
    baseline: gates.Baseline = gates.no_history,
) -> StageResult:
    events = list(attempt.events())
    stories = [story for case in plan.cases if (story := Story(attempt, case, events)).events]
    allocation = _allocation(attempt, plan, events, stories)
    verdicts = [_judge_case(story, plan, site) for story in stories]
    reasons = [reason for verdict in verdicts for reason in verdict.reasons]
    if not reasons and len(stories) < len(plan.cases):
        reasons = [allocation.reason or causes.job_cause(attempt, None, site)]
    stage = dataclasses.replace(
        _circumstances(attempt, plan, events, stories),
        reasons=tuple(reasons),
        checks=(allocation.check, *(check for verdict in verdicts for check in verdict.checks)),
        cases=tuple(verdict.result for verdict in verdicts),
    )
    measurements = (
        gates.apply(stage, measurement, story.case.gates, baseline) if measurement.valid else measurement
        for story, verdict in zip(stories, verdicts, strict=True)
        for measurement in verdict.measurements
    )
    return gates.decided(dataclasses.replace(stage, measurements=tuple(measurements)))


def _circumstances(
    attempt: AttemptFolder, plan: Plan, events: list[Event], stories: list[Story]
) -> StageResult:
    job, end, claim, stage = attempt.job(), attempt.end(), attempt.claim(), blank(plan)
    last_words = (end.time if end else None, job.ended if job else None, events[-1].time if events else None)
    ended = next(filter(None, last_words), job.submitted if job else 0.0)
    held = ended - events[0].time if events else 0
    return dataclasses.replace(
        stage,
        attempts=attempt.number,
        job_id=claim.job_id if claim else job.id if job else None,
        nodes=tuple(name for _, name in sorted(stories[0].nodes.items())) if stories else (),
        timeline=course.timeline(job, events, ended),
        ended=ended,
        gpu_hours=stage.gpus * held / 3600,
    )


def _allocation(attempt: AttemptFolder, plan: Plan, events: list[Event], stories: list[Story]) -> Finding:
    name = "allocation"
    given = next((event for event in events if event.kind == "job"), None)
    if given is None or given.data is None:
        return unknown(name, "the job never began")
    shape = f"{given.data['nodes']} nodes and {given.data['tasks']} tasks"
    proof = Proof(attempt.relative("events.jsonl"), given.line, f"job {given.data['id']} has {shape}")
    if (given.data["nodes"], given.data["tasks"]) != (plan.nodes, plan.tasks):
        message = f"the job got {shape}, and {plan.nodes} nodes and {plan.tasks} tasks are planned"
        advice = (
            "look for `sbatch` flags in the profile, or a submit plugin of the site, that change the request"
        )
        return failed(name, "wrong_allocation", message, [proof], "infrastructure", advice=advice)
    for fault in (story.fault for story in stories if story.fault and story.fault.code == "wrong_allocation"):
        return failed(name, fault.code, fault.message, [proof], fault.blame)
    if not stories or len(stories[0].nodes) < plan.nodes:
        return unknown(name)
    return passed(name, f"{shape}, {plan.gpus_per_node} GPUs a node", [proof])


def _judge_case(story: Story, plan: Plan, site: Sequence[Signature]) -> _CaseVerdict:
    root = None if story.whole else causes.root_cause(story, site)
    measured = [loads.measure(story, load) for load in story.case.loads]
    findings = [finding for _, found in measured for finding in found] + markers.check(story)
    if story.case.servers:
        findings.append(servers.alive(story, root.message if root and root.code == "worker_died" else None))
        findings.append(servers.shutdown(story, plan.limits.shutdown))
    found = sorted(
        (f.reason for f in findings if f.reason), key=lambda reason: _PRECEDENCE.index(reason.code)
    )
    selector = story.case.selector
    reasons = [dataclasses.replace(reason, case=selector) for reason in _root_first(root, found)]
    return _CaseVerdict(
        course.describe(story, valid=not reasons),
        reasons,
        [dataclasses.replace(finding.check, case=selector) for finding in findings],
        [dataclasses.replace(measurement, valid=not reasons) for measurement, _ in measured if measurement],
    )


def _root_first(root: Reason | None, found: list[Reason]) -> list[Reason]:
    """Where a check found what the supervisor stopped for, the check says it better."""
    same = next((reason for reason in found if root and reason.code == root.code), None)
    if root is None:
        return found
    if same and root.signature:
        same = dataclasses.replace(root, message=f"{same.message}; {root.message}")
    return [
        same or root,
        *(reason for reason in found if reason.code != root.code or reason.rule != (same or root).rule),
    ]

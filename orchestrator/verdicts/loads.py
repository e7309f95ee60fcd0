"""The measurements of a case, read from its clients' results and checked."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from orchestrator.engines import CLIENTS, ENGINES
from orchestrator.engines.api import Report
from orchestrator.evidence import logs
from orchestrator.model.metrics import main_metric
from orchestrator.model.plan import CasePlan, LoadPlan
from orchestrator.model.result import Measurement, Proof, Requests
from orchestrator.verdicts import figures
from orchestrator.verdicts.findings import Finding, failed, unknown
from orchestrator.verdicts.story import Story

Measured = tuple[Measurement | None, list[Finding]]


def measure(story: Story, load: LoadPlan) -> Measured:
    case, name = story.case, load.step.name
    undecided: Measured = None, [unknown(f"requests{_suffix(case, load)}")]
    status = story.exit_status(name)
    if status is None:  # requests that the teardown failed are no finding
        return undecided
    try:
        report = CLIENTS[load.client].read(story.path(name))
    except (OSError, ValueError, RecursionError, OverflowError) as error:
        why = "it wrote none" if isinstance(error, FileNotFoundError) else f"it cannot be read: {error}"
        stopped_here = not story.whole and story.all("load")[-1].step == name
        return undecided if stopped_here else no_result(case, load, why, story.relative(load.step.log(0)))
    source = Proof(story.relative(str(report.path.relative_to(story.path("")))), report.line or 1)
    marks = [*(event.data or {} for event in story.all("load")), {}]  # the logs' sizes as each load began
    began, following = marks[case.loads.index(load) :][:2]
    gen_logs = [step.log(0) for step in case.servers if step.role == "gen"]
    steps = step_metrics(case, ((story.path(log), began[log], following.get(log)) for log in gen_logs))
    return assess(case, load, dataclasses.replace(report, metrics={**report.metrics, **steps}), source)


def assess(case: CasePlan, load: LoadPlan, report: Report, source: Proof) -> Measured:
    suffix = _suffix(case, load)
    metrics = figures.metrics(report, sum(len(step.gpus) * len(step.nodes) for step in case.servers))
    findings = figures.check(load, report, source, suffix)
    gated = (gate.metric for gate in case.gates if gate.concurrency in (None, load.concurrency))
    absent = next((metric for metric in (main_metric(case.mode), *gated) if metric not in metrics), None)
    if absent and not any(finding.reason for finding in findings):
        advice = "step times come from the engine's iteration log: turn it on" if "step" in absent else None
        findings.append(
            failed(f"metric{suffix}", "invalid_metric", f"{absent} is missing", [source], advice=advice)
        )
    requests = Requests(load.requests, report.succeeded, max(0, load.requests - report.succeeded))
    measurement = Measurement(case.selector, load.concurrency, requests, metrics)
    return dataclasses.replace(measurement, fingerprint=load.fingerprint, settings=load.settings), findings


def no_result(case: CasePlan, load: LoadPlan, why: str, log: str | None) -> Measured:
    name, message = f"requests{_suffix(case, load)}", f"the client's result is missing: {why}"
    proofs = [Proof(log)] if log else []
    return None, [failed(name, "invalid_metric", message, proofs, role="client", worker=load.step.name)]


def step_metrics(case: CasePlan, gen_logs: Iterable[tuple[Path, int, int | None]]) -> dict[str, float]:
    """From the given stretch of each GEN worker's log, in the modes that are gated on it."""
    read = ENGINES[case.engine].step_times
    if not (read and case.mode.startswith("gen_only")):
        return {}
    return figures.step_metrics(read(block for _, block in logs.blocks(*stretch)) for stretch in gen_logs)


def _suffix(case: CasePlan, load: LoadPlan) -> str:
    """Tells the loads of a sweep apart."""
    return f" at concurrency {load.concurrency}" if len(case.loads) > 1 else ""

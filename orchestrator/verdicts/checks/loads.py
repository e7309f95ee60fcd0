"""The measurements of a case, read from its clients' results and checked."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.engines import CLIENTS, ENGINES
from orchestrator.engines.api import Report
from orchestrator.evidence import logs
from orchestrator.model.metrics import main_metric
from orchestrator.model.plan import CasePlan, LoadPlan
from orchestrator.model.result import Measurement, Proof, Requests
from orchestrator.verdicts.checks import figures
from orchestrator.verdicts.checks.findings import Finding, failed, unknown
from orchestrator.verdicts.record import CaseRecord

Measured = tuple[Measurement | None, list[Finding]]


def measure(record: CaseRecord, load: LoadPlan) -> Measured:
    case, name, log = record.case, load.step.name, record.relative(load.step.log(0))
    undecided: Measured = None, [unknown(f"requests{_suffix(case, load)}")]
    status = record.exit_status(name)
    if record.whole and status != 0:
        return no_result(case, load, "the events do not show that the client ended well", log)
    if status is None:  # requests that the teardown failed are no finding
        return undecided
    try:
        report = CLIENTS[load.client].read(record.path(name))
    except (OSError, ValueError, RecursionError) as error:
        why = "it wrote none" if isinstance(error, FileNotFoundError) else f"it cannot be read: {error}"
        stopped_here = not record.whole and [event.step for event in record.all("load")[-1:]] == [name]
        return undecided if stopped_here else no_result(case, load, why, log)
    source = Proof(record.relative(f"{name}/{report.path.name}"), 1)
    gen_logs = (record.load_stretch(name, step.log(0)) for step in case.servers if step.role == "gen")
    return assess(case, load, with_step_times(report, case, gen_logs), source)


def assess(case: CasePlan, load: LoadPlan, report: Report, source: Proof) -> Measured:
    suffix = _suffix(case, load)
    metrics = figures.metrics(report, sum(len(step.gpus) * len(step.nodes) for step in case.servers))
    findings = figures.check(load, report, source, suffix)
    gated = (gate.metric for gate in case.gates if gate.concurrency in (None, load.concurrency))
    absent = [metric for metric in (main_metric(case.mode), *gated) if not _is_measured(metric, metrics)]
    if absent and not any(finding.reason for finding in findings):
        advice = (
            "step times come from the engine's iteration log: turn it on" if "step" in absent[0] else None
        )
        message = f"{absent[0]} is {'0' if absent[0] in metrics else 'missing'}"
        findings.append(failed(f"metric{suffix}", "invalid_metric", message, [source], advice=advice))
    requests = Requests(load.requests, report.succeeded, max(0, load.requests - report.succeeded))
    measurement = Measurement(case.selector, load.name, load.concurrency, requests, metrics)
    return dataclasses.replace(measurement, fingerprint=load.fingerprint, settings=load.settings), findings


def _is_measured(metric: str, metrics: Mapping[str, float]) -> bool:
    """A client gives 0 for a latency of which it has no sample, and that would pass any gate."""
    return metric in metrics and (metrics[metric] > 0 or metric.startswith("std_"))


def no_result(case: CasePlan, load: LoadPlan, why: str, log: str | None) -> Measured:
    name, message = f"requests{_suffix(case, load)}", f"the client's result is missing: {why}"
    proofs = [Proof(log)] if log else []
    return None, [failed(name, "invalid_metric", message, proofs, role="client", worker=load.step.name)]


def with_step_times(
    report: Report, case: CasePlan, gen_logs: Iterable[tuple[Path, int, int | None]]
) -> Report:
    """From the given stretch of each GEN worker's log, in the modes that are gated on them."""
    read = ENGINES[case.engine].step_times
    if not (read and case.mode.startswith("gen_only")) or main_metric(case.mode) in report.metrics:
        return report
    steps = figures.step_metrics(read(block for _, block in logs.blocks(*stretch)) for stretch in gen_logs)
    return dataclasses.replace(report, metrics={**report.metrics, **steps})


def _suffix(case: CasePlan, load: LoadPlan) -> str:
    """Tells the loads of a sweep apart."""
    return f" at concurrency {load.concurrency}" if len(case.loads) > 1 else ""

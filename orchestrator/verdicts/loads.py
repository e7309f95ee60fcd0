"""The measurements of a case, read from its clients' results and checked."""

from __future__ import annotations

import dataclasses

from orchestrator.engines import CLIENTS, ENGINES
from orchestrator.evidence import logs
from orchestrator.model.metrics import main_metric
from orchestrator.model.plan import LoadPlan
from orchestrator.model.result import Measurement, Proof, Requests
from orchestrator.verdicts import figures
from orchestrator.verdicts.findings import Finding, failed, unknown
from orchestrator.verdicts.story import Story


def measure(story: Story, load: LoadPlan) -> tuple[Measurement | None, list[Finding]]:
    case, name = story.case, load.step.name
    suffix = f" at concurrency {load.concurrency}" if len(case.loads) > 1 else ""
    try:
        report = CLIENTS[load.client].read(story.path(name))
    except (OSError, ValueError) as error:
        return None, [_no_result(story, load, f"requests{suffix}", error)]
    source = Proof(story.relative(str(report.path.relative_to(story.path("")))), report.line or 1)
    gpus = sum(len(step.gpus) * len(step.nodes) for step in case.servers)
    metrics = figures.metrics(report, gpus) | _step_metrics(story, load)
    findings = figures.check(load, report, source, suffix)
    gated = (gate.metric for gate in case.gates if gate.concurrency in (None, load.concurrency))
    for metric in dict.fromkeys((main_metric(case.mode), *gated)):
        if metric not in metrics and not any(finding.reason for finding in findings):
            advice = (
                "step times come from the engine's iteration log: turn it on" if "step" in metric else None
            )
            findings.append(
                failed(f"metric{suffix}", "invalid_metric", f"{metric} is missing", [source], advice=advice)
            )
    requests = Requests(load.requests, report.succeeded, max(0, load.requests - report.succeeded))
    measurement = Measurement(case.selector, load.concurrency, requests, metrics)
    return dataclasses.replace(measurement, fingerprint=load.fingerprint, settings=load.settings), findings


def _no_result(story: Story, load: LoadPlan, name: str, error: Exception) -> Finding:
    if not story.whole:
        return unknown(name)
    why = "it wrote none" if isinstance(error, FileNotFoundError) else f"it cannot be read: {error}"
    proof = Proof(story.relative(load.step.log(0)))
    return failed(name, "invalid_metric", f"the client's result is missing: {why}", [proof], role="client")


def _step_metrics(story: Story, load: LoadPlan) -> dict[str, float]:
    read = ENGINES[story.case.engine].step_times
    began = next((event.data for event in story.all("load", load.step.name)), None)
    if not (read and began and story.case.mode.startswith("gen_only")):
        return {}
    paths = [step.log(0) for step in story.case.servers if step.role == "gen"]
    return figures.step_metrics(
        read(b for _, b in logs.blocks(story.path(path), began[path])) for path in paths
    )

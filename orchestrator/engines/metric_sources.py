"""Which metrics a load will give, and their values once it has run.

The sources of a load are the client's result and those that its engine declares.
"""

from __future__ import annotations

from pathlib import Path

from orchestrator.engines import CLIENTS, ENGINES
from orchestrator.engines.api import ClientReport, LoadOutput, MetricSource, Provided
from orchestrator.model.plan import CasePlan, LoadPlan
from orchestrator.model.stage import Case, Load

_PER_GPU = "output_tokens_per_s_per_gpu"
_ROUNDING = 0.005  # clients print two decimals


def why_unavailable(case: Case, load: Load, metric: str) -> str | None:
    """Why no source provides a metric for this load, or None if one does."""
    why = f"neither the client {load.client} nor the engine {case.engine} reports it"
    for source in _sources(case.engine):
        provided = source.provides(case, load)
        if metric in provided.metrics:
            return None
        why = provided.withheld.get(metric, why)
    return why


def client_report(load: LoadPlan, case_folder: Path) -> ClientReport:
    """The client's own account of a load. Raises OSError or ValueError where it left none."""
    return CLIENTS[load.client].read(case_folder / load.step.name)


def read(output: LoadOutput) -> dict[str, float]:
    """The metrics of a load, from all its sources."""
    metrics: dict[str, float] = {}
    for source in _sources(output.case.engine):
        metrics.update(source.read(output))
    return metrics


def advice(case: CasePlan, load: LoadPlan, metric: str) -> str | None:
    """What to do about a metric that a load should have given, and did not."""
    for source in _sources(case.engine):
        if metric in source.advice:
            return source.advice[metric]
    return None


def _sources(engine: str) -> tuple[MetricSource, ...]:
    return (_CLIENT_RESULT, *ENGINES[engine].metric_sources)


def _client_provides(case: Case, load: Load) -> Provided:
    stated = CLIENTS[load.client].provides(case, load)
    provided = Provided(stated.metrics | {"requests_per_s", _PER_GPU}, stated.withheld)
    if not any(role.gpus for role in case.roles.values()):
        return provided.without([_PER_GPU], "the workers have no GPUs")
    return provided


def _read_client(output: LoadOutput) -> dict[str, float]:
    """The client's metrics, and those that follow from them."""
    metrics = dict(output.report.metrics)
    if metrics.get("duration_s", 0) > _ROUNDING:  # two decimals would turn 0.0975 into 0.10
        metrics["requests_per_s"] = output.report.succeeded / metrics["duration_s"]
    gpus = sum(len(step.gpus) * len(step.nodes) for step in output.case.servers if step.kind == "server")
    if "output_tokens_per_s" in metrics and gpus:
        metrics[_PER_GPU] = metrics["output_tokens_per_s"] / gpus
    return metrics


_CLIENT_RESULT = MetricSource(_client_provides, _read_client)

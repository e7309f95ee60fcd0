"""Check: the load gave its mode's main metric, and each one that a gate needs.

A result lists it only where it fails.
"""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator.engines import metric_sources
from orchestrator.model import codes
from orchestrator.model.metrics import main_metric
from orchestrator.verdicts.checks.api import Finding, LoadCheck, failed
from orchestrator.verdicts.facts import LoadResult

NAME = "metric"


def _decide(result: LoadResult) -> Finding | None:
    case, load = result.case, result.load
    # An advisory gate never fails a stage, so its metric is not needed.
    gates = [
        gate for gate in case.gates if gate.applies_to(load.name, load.concurrency) and not gate.advisory
    ]
    for metric in (main_metric(case.mode), *(gate.metric for gate in gates)):
        if not _is_measured(metric, result.metrics):
            message = f"{metric} is 0" if metric in result.metrics else f"{metric} is missing"
            advice = metric_sources.advice(case, load, metric)
            return failed(NAME, codes.INVALID_METRIC, message, [result.source], advice=advice)
    return None


def _is_measured(metric: str, metrics: Mapping[str, float]) -> bool:
    """Whether the metric is there and not 0, which only a standard deviation may be.

    A client gives 0 for a latency of which it has no sample, and that would pass any gate.
    """
    return metric in metrics and (metrics[metric] > 0 or metric.startswith("std_"))


CHECK = LoadCheck(_decide, skip_after_failure=True)

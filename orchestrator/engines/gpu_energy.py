"""The metric source for energy. It counts the workers' GPU boards, and no CPU, switch or cooling."""

from __future__ import annotations

from orchestrator.engines.api import LoadOutput, MetricSource, Provided
from orchestrator.model.stage import Case, Load

METRIC = "joules_per_output_token"


def _provides(case: Case, load: Load) -> Provided:
    provided = Provided(frozenset([METRIC]))
    if not any(role.gpus for role in case.roles.values()):
        provided = provided.without([METRIC], "the workers have no GPUs")
    if case.checks.get("hardware") == "off":
        provided = provided.without([METRIC], "`checks.hardware` is off, so no power is read")
    if not load.plans_tokens:
        provided = provided.without([METRIC], f"the client {load.client} counts no tokens")
    return provided


def _read(output: LoadOutput) -> dict[str, float]:
    tokens = output.report.output_tokens
    return {METRIC: output.gpu_joules / tokens} if output.gpu_joules and tokens else {}


SOURCE = MetricSource(_provides, _read)

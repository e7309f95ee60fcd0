"""A value against a fixed reference."""

from __future__ import annotations

from orchestrator.model.result import Decision, GateResult
from orchestrator.statistics.baseline import Scale


def compare(value: float, scale: Scale, reference: float) -> GateResult:
    """Decide whether the value is within the tolerance of the reference."""
    limit = scale.limit(reference)
    decision: Decision
    if scale.is_worse(value, than=limit):
        decision = "regressed"
    elif scale.is_worse(scale.gain_limit(reference), than=value):
        decision = "improved"
    else:
        decision = "passed"
    change_pct = round((value / reference - 1) * 100, 2)
    return GateResult(scale.metric, decision, reference, change_pct, "fixed", limit=limit)

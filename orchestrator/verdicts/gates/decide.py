"""A valid measurement against its gates."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from orchestrator.model.metrics import METRICS
from orchestrator.model.result import Decision, GateResult, Measurement, StageResult
from orchestrator.model.stage import Gate

DEFAULT_TOLERANCE = 0.05

# Decides a rule that has no reference. The caller brings it, because verdicts know no history.
Baseline = Callable[[StageResult, Measurement, Gate], GateResult]


def no_history(stage: StageResult, measurement: Measurement, gate: Gate) -> GateResult:
    return GateResult(
        gate.metric, "no_baseline", None, None, "history", note="It was not compared with history."
    )


def fixed(value: float, gate: Gate, reference: float) -> GateResult:
    tolerance = DEFAULT_TOLERANCE if gate.tolerance is None else gate.tolerance
    sign = 1 if METRICS[gate.metric].higher_is_better else -1
    limit, gain = reference * (1 - sign * tolerance), reference * (1 + sign * tolerance)
    decision: Decision = "improved" if sign * value > sign * gain else "passed"
    decision = "regressed" if sign * value < sign * limit else decision
    change = round((value / reference - 1) * 100, 2)
    return GateResult(gate.metric, decision, reference, change, limit=limit, tolerance=tolerance)


def apply(
    stage: StageResult, measurement: Measurement, gates: Iterable[Gate], baseline: Baseline
) -> Measurement:
    results = []
    for gate in (gate for gate in gates if gate.concurrency in (None, measurement.concurrency)):
        if gate.reference is None:
            result = baseline(stage, measurement, gate)
        else:
            result = fixed(measurement.metrics[gate.metric], gate, gate.reference)
        if gate.advisory and (result.decision == "regressed" or result.marginal):
            note = "It is beyond the limit, but this gate only advises."
            result = dataclasses.replace(result, decision="inconclusive", marginal=False, note=note)
        results.append(result)
    return dataclasses.replace(measurement, gates=tuple(results))


def decided(stage: StageResult) -> StageResult:
    """With the outcome that its reasons and gates give."""
    regressed = any(gate.decision == "regressed" for m in stage.measurements for gate in m.gates)
    if stage.reasons:
        return dataclasses.replace(stage, outcome="censored")
    return dataclasses.replace(stage, outcome="regressed" if regressed else "passed")

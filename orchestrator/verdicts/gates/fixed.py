"""A value against a bound, or against a fixed reference."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.model.result import Decision, GateResult
from orchestrator.model.stage import Gate
from orchestrator.statistics.scale import Scale, change_pct


def of_gate(gate: Gate, value: float, scale: Scale) -> GateResult:
    """Decide a gate that needs no history."""
    if gate.bound is not None:
        decision: Decision = "regressed" if scale.is_worse(value, than=gate.bound) else "passed"
        return GateResult(gate.metric, decision, gate.bound, change_pct(value, gate.bound), limit=gate.bound)
    assert gate.reference is not None
    if scale.samples and gate.tolerance is None:
        return of_score(value, scale, gate.reference, "the reference")
    return compare(value, replace(scale, samples=0), gate.reference)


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
    return GateResult(scale.metric, decision, reference, change_pct(value, reference), "fixed", limit=limit)


def of_score(value: float, scale: Scale, reference: float, other: str) -> GateResult:
    """Compare an accuracy with another, allowing for sampling. `other` says in words whose that is."""
    scale = scale.at(reference)
    result = replace(compare(value, scale, reference), detectable_pct=round(100 * scale.allowed, 2))
    if result.decision == "passed" and not scale.shows_large_loss(scale.least):
        return replace(result, decision="inconclusive", note=too_few_samples(scale))
    beyond = f"by more than the tolerance and the sampling error of {scale.samples} samples"
    notes = {
        "passed": f"In line with {other}; {scale.samples} samples show a loss above {scale.allowed:.1%}.",
        "improved": f"Better than {other}, {beyond}.",
        "regressed": f"Worse than {other}, {beyond}.",
    }
    return replace(result, note=notes[result.decision])


def too_few_samples(scale: Scale) -> str:
    """The note for an accuracy whose sampling error would hide a large loss."""
    return (
        f"Too few samples to tell: {scale.samples} can hide a loss of {scale.allowed:.1%}. "
        "Score more of them, or give the gate `at_least`."
    )

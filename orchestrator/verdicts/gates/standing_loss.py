"""A pull request's gate, in the light of its tree's earlier runs: a loss stands until pairs clear it.

This is a part of `decide.decide`, which is its only caller.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from orchestrator.model.result import GateResult
from orchestrator.model.stage import Gate
from orchestrator.statistics.scale import Scale
from orchestrator.verdicts.gates.head_comparison import HeadComparison, left_to, passes
from orchestrator.verdicts.gates.merge_base import MergeBase
from orchestrator.verdicts.gates.thresholds import ThresholdComparison


def compare(base: MergeBase, value: float, scale: Scale, gate: Gate) -> GateResult:
    """Compare a pull request's figure with its merge base. The result names the job that it still needs."""
    if gate.bound is not None or scale.samples:
        by_noise = functools.partial(_result, HeadComparison(base, scale, None), value)
        result = ThresholdComparison(base, gate, scale, by_noise).result(value)
    else:
        result = _result(HeadComparison(base, scale, gate.reference), value)
    obstacle = base.no_base or base.interrupted
    if result.needs == "pair":
        obstacle = obstacle or base.no_pair
    if result.needs and obstacle:
        result = replace(result, needs=None, note=f"{result.note} No further job can tell: {obstacle}.")
    if result.decision == "inconclusive" and result.reference is None and base.records.unreachable:
        result = replace(result, decision="unavailable")
    return replace(result, records=replace(base.records, points=()))  # the result has them as its history


def _result(comparison: HeadComparison, value: float) -> GateResult:
    """Decide by this run's figure alone, unless the tree has been in doubt. Then only pairs clear it."""
    base = comparison.base
    own = comparison.unpaired(value)
    worst = comparison.unpaired(max([value, *base.records.earlier_heads], key=comparison.scale.cost))
    in_doubt = base.loss_stands or not passes(worst)
    is_repeated = base.loss_stands or bool(base.records.earlier_heads)
    if paired := comparison.paired():
        if not in_doubt and paired.decision != "regressed":
            return own
        has_lost = base.loss_stands or worst.decision == "regressed"
        if paired.decision == "inconclusive" and not has_lost:
            paired = comparison.all_heads(value, paired.pairs) or paired
        return _pooled(paired, own, worst, has_new_pair=bool(base.pairs))
    if not in_doubt or not is_repeated:
        return own
    if worst.needs == "base" and not base.loss_stands:
        return left_to(own, "base", worst.note or "")
    if own.decision == "regressed":
        return replace(own, needs="pair")  # or repeating could never clear a false alarm
    if worst.decision == "regressed":
        note = "An earlier run of this tree showed this loss, which stands until a pair clears it."
        return replace(worst, needs="pair", note=f"{note} {worst.note}")
    note = "An earlier run of this tree did not pass, so only a pair can."
    return replace(own, decision="inconclusive", needs="pair", note=note if passes(own) else own.note)


def _pooled(paired: GateResult, own: GateResult, worst: GateResult, *, has_new_pair: bool) -> GateResult:
    """The result where there are pairs. Earlier ones do not answer for a new figure that disagrees."""
    if paired.decision == "inconclusive" and worst.decision == "regressed":
        note = f"{paired.note} So the loss that this tree has shown still stands."
        return replace(paired, decision="regressed", note=note)
    if has_new_pair:
        return paired
    if paired.decision == "regressed" and own.decision != "regressed":
        return replace(paired, needs="pair")
    if passes(paired) and not passes(own):
        return replace(own, needs="pair")
    return paired

"""Gating a pull request's stage: against its merge base, by as few jobs as can tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.model.plan import Plan
from orchestrator.model.result import BaseRecords, SideJobKind, StageResult
from orchestrator.verdicts.gates.stage import GateKey, gate_stage


class Pair(NamedTuple):
    """The verdicts on the two halves of a job that measured the merge base and the head."""

    base: StageResult
    head: StageResult


@dataclass(frozen=True)
class SideResults:
    """What this run has measured besides the head, and what it cannot measure."""

    merge_base: str | None = None
    base: StageResult | None = None  # None until a base job has ended
    pairs: Sequence[Pair] = ()
    no_base: str | None = None  # why the merge base cannot be measured, alone or in a pair
    no_pair: str | None = None  # why there can be no further pair
    loss_stands: bool = False  # the caller knows of a loss on this tree, which the history may lack


def gate_pull_request(
    head: StageResult, plan: Plan, records: Mapping[GateKey, BaseRecords], sides: SideResults
) -> StageResult:
    """Decide the gates of a pull request's stage by all that is known so far, and give it its outcome."""
    return replace(gate_stage(head, plan), merge_base=sides.merge_base)


def next_job(stage: StageResult) -> SideJobKind | None:
    """The job that a gated stage needs next. None where no job could change its outcome."""
    binding = [gate for gate in stage.gates if not gate.advisory]
    if stage.reasons or any(gate.decision == "regressed" and not gate.needs for gate in binding):
        return None
    needed = {gate.needs for gate in binding}
    if "pair" in needed:  # it measures the base too, and so serves every gate
        return "pair"
    return "base" if "base" in needed else None

"""Which GPUs of which nodes each worker gets."""

from __future__ import annotations

import math
from dataclasses import dataclass

from orchestrator.model.stage import Case, Stage


@dataclass(frozen=True)
class WorkerPlacement:
    role: str
    index: int
    nodes: tuple[int, ...]  # positions in the allocation; the first holds rank 0
    gpus: tuple[int, ...]  # positions among the job's GPUs, the same on each of those nodes

    @property
    def name(self) -> str:
        return f"{self.role}{self.index}"


def place(case: Case, gpus_per_node: int, placement: str) -> tuple[WorkerPlacement, ...]:
    """Place GEN first, then CTX. A worker that spans nodes spreads evenly and shares none of them."""
    placements: list[WorkerPlacement] = []
    free: list[int] = []  # GPUs that a further worker may take, by node
    roles = [name for name in ("gen", "ctx", "agg") if name in case.roles]
    if placement == "pack":
        roles.sort(key=lambda name: -case.roles[name].gpus)
    for name in roles:
        role = case.roles[name]
        span = math.ceil(role.gpus / gpus_per_node) if gpus_per_node else 1
        width = math.ceil(role.gpus / span)
        shares = span == 1 and placement != "spread"
        if placement != "pack":
            free = [0] * len(free)
        node = 0  # those before it have no room for a worker of this role
        for index in range(role.workers):
            node = next((n for n in range(node, len(free)) if shares and free[n] >= width), len(free))
            if node == len(free):
                free += [gpus_per_node if shares else 0] * span
            first = gpus_per_node - free[node] if shares else 0
            free[node] -= width if shares else 0
            placements.append(
                WorkerPlacement(
                    name, index, tuple(range(node, node + span)), tuple(range(first, first + width))
                )
            )
    return tuple(placements)


def nodes_needed(stage: Stage) -> int:
    """The nodes that the workers of the stage's largest case take."""
    placements = (
        s for case in stage.cases for s in place(case, stage.hardware.gpus_per_node, stage.placement)
    )
    return 1 + max(worker.nodes[-1] for worker in placements)


def nodes_allocated(stage: Stage) -> int:
    return max(nodes_needed(stage), stage.hardware.nodes or 0)

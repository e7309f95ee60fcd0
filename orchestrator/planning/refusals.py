"""The settings of a case that cannot work together. Such a case still plans, and `run` refuses it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from orchestrator.engines import CLIENTS, ENGINES
from orchestrator.model.plan import Step
from orchestrator.model.stage import Case


def of(case: Case, servers: Sequence[Step], nodes: int, *, simulate: bool) -> Iterator[str]:
    engine = ENGINES[case.engine]
    yield from engine.refusals(case)
    if simulate and not engine.simulated:
        yield f"--simulate (the simulator cannot stand in for `engine: {case.engine}`; use --cluster local)"
    if case.mode.startswith("gen_only") and not engine.step_times:
        yield f"benchmark.mode: {case.mode} ({case.engine} reports no device step time)"
    for step in (step for step in servers if step.nodes[-1] >= nodes):
        yield f"hardware.nodes: {nodes} ({step.name} is to have a node of its own)"
    yield from _rules(case, servers)
    for load in case.loads:
        client = CLIENTS[load.client]
        yield from client.refusals(load)
        for name, holds in () if simulate else client.folders.items():
            if not {**case.env, **load.env}.get(name):
                where = "under `env` in the cluster profile or the stage"
                yield f"benchmark.client: {load.client} (set {name} {where} to the path of {holds})"


def _rules(case: Case, servers: Sequence[Step]) -> Iterator[str]:
    for rule in case.evidence:
        tasks = [step.tasks for step in servers if step.role == rule.role]
        if rule.role == "frontend" and not tasks and rule.ranks != "none":
            yield f"evidence rule {rule.name} (it is for the frontend, and none runs)"
        elif tasks and isinstance(rule.ranks, tuple) and max(rule.ranks) >= min(tasks):
            yield f"evidence rule {rule.name} (a {rule.role} worker has only ranks 0 to {min(tasks) - 1})"

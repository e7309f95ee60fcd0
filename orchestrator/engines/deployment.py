"""All the servers of a case: those of its frontend's kind, and what any kind may have besides."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from orchestrator.engines import ENGINES, frontend_of, mooncake
from orchestrator.engines.api import Deployment, PlacedProgram
from orchestrator.engines.frontends import nodes
from orchestrator.engines.objections import Refusal
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.stage import Case


def deploy(case: Case, workers: tuple[WorkerPlacement, ...]) -> Deployment:
    """The servers of a resolved case, with the node of its clients."""
    deployment = frontend_of(case).deploy(ENGINES[case.engine], case, workers)
    programs = _in_batches(case, _with_store(case, deployment.programs, nodes.services(case, workers)))
    return dataclasses.replace(
        deployment,
        programs=tuple(programs),
        refusals=(*deployment.refusals, *_refusals(case, deployment)),
        client=nodes.client(case, workers),
    )


def _with_store(case: Case, programs: tuple[PlacedProgram, ...], node: int) -> Iterator[PlacedProgram]:
    if case.mooncake:
        yield mooncake.master(case.mooncake, node)
    for placed in programs:
        if case.mooncake and placed.role in case.roles:
            program = mooncake.joined(case, case.mooncake, placed.program, node)
            yield dataclasses.replace(placed, program=program)
        else:
            yield placed


def _in_batches(case: Case, programs: Iterator[PlacedProgram]) -> Iterator[PlacedProgram]:
    """The programs, with each batch of a node's workers waiting until the one before is ready."""
    size = case.layout.start_at_once
    started: dict[int, list[str]] = collections.defaultdict(list)  # by first node
    for placed in programs:
        if not size or placed.role not in case.roles:
            yield placed
            continue
        earlier = started[placed.nodes[0]]
        before = earlier[: len(earlier) - len(earlier) % size][-size:]
        earlier.append(placed.name)
        program = dataclasses.replace(placed.program, after=(*placed.program.after, *before))
        yield dataclasses.replace(placed, program=program)


def _refusals(case: Case, deployment: Deployment) -> Iterator[Refusal]:
    """The settings that would have no effect on these programs."""
    roles = {placed.role for placed in deployment.programs}
    has_services = case.mooncake or any(placed.name == "etcd" for placed in deployment.programs)
    if case.frontend.kind == "none" and "frontend" in roles:
        yield Refusal.of_value(
            "frontend.kind", "none", f"{case.engine} has no server of its own", fix="remove it"
        )
    if case.layout.frontend and "frontend" not in roles:
        yield Refusal(
            "layout.frontend", "the client talks to the worker, and no frontend runs", fix="remove it"
        )
    if case.layout.services and not has_services:
        yield Refusal("layout.services", "neither Dynamo's services nor Mooncake's run", fix="remove it")
    workers = [placed for placed in deployment.programs if placed.role in case.roles]
    if case.layout.start_at_once and not all(placed.program.ready for placed in workers):
        why = f"under Dynamo, a {case.engine} worker does not say by itself that it is ready"
        yield Refusal("layout.start_at_once", why, fix="remove it")

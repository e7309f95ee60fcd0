"""`frontend.kind: engine`: the engine's own router, or nothing where one worker serves the client."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from orchestrator.engines.api import Deployment, Engine, FrontendKind, PlacedProgram, address
from orchestrator.engines.frontends import nginx
from orchestrator.engines.objections import Refusal
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.stage import Case


def workers_of(engine: Engine, case: Case, workers: tuple[WorkerPlacement, ...]) -> tuple[PlacedProgram, ...]:
    """The workers as the engine's own servers."""
    assert engine.worker, "an engine without a server names the frontend that it runs behind"
    return tuple(PlacedProgram.worker(worker, engine.worker(case, worker)) for worker in workers)


def _deploy(engine: Engine, case: Case, workers: tuple[WorkerPlacement, ...]) -> Deployment:
    servers = workers_of(engine, case, workers)
    if engine.router is None or ("agg" in case.roles and not engine.routes_agg):
        return Deployment(servers, address(workers[0]), tuple(_refusals_without_router(case, workers)))
    front = nginx.replicated(engine.router, case, workers)
    return dataclasses.replace(front, programs=(*servers, *front.programs))


def _refusals_without_router(case: Case, workers: tuple[WorkerPlacement, ...]) -> Iterator[Refusal]:
    if len(workers) > 1:
        what = "several agg workers" if "agg" in case.roles else "ctx and gen workers"
        why = f"{case.engine} has no frontend for {what}; use frontend.kind: dynamo"
        yield Refusal.of_value("frontend.kind", "engine", why)
    elif case.mode == "e2e" and (case.frontend.config or case.frontend.args):
        setting = "frontend.config" if case.frontend.config else "frontend.args"
        yield Refusal(setting, f"the client talks to the one {case.engine} worker, and no frontend runs")


FRONTEND = FrontendKind(_deploy)

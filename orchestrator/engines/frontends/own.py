"""`frontend.kind: engine`, which is the engine's own router where it has one, and `frontend.kind: none`."""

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
    if engine.router is None or ("agg" in case.roles and not engine.routes_agg):
        return _deploy_alone(engine, case, workers)
    front = nginx.replicated(engine.router, case, workers)
    return dataclasses.replace(front, programs=(*workers_of(engine, case, workers), *front.programs))


def _deploy_alone(engine: Engine, case: Case, workers: tuple[WorkerPlacement, ...]) -> Deployment:
    """The client talks to the worker."""
    refusals = tuple(_refusals_without_router(case, workers))
    public = dataclasses.replace(workers[0], port=case.frontend.port)
    return Deployment(workers_of(engine, case, (public, *workers[1:])), address(public), refusals)


def _refusals_without_router(case: Case, workers: tuple[WorkerPlacement, ...]) -> Iterator[Refusal]:
    if len(workers) > 1:
        what = "several agg workers" if "agg" in case.roles else "ctx and gen workers"
        why = f"{case.engine} has no frontend for {what}"
        if case.frontend.kind == "none":
            why = f"{what} need a frontend"
        yield Refusal.of_value("frontend.kind", case.frontend.kind, why, fix="use frontend.kind: dynamo")
    elif case.mode == "e2e" and (case.frontend.config or case.frontend.args):
        setting = "frontend.config" if case.frontend.config else "frontend.args"
        why = f"the client talks to the one {case.engine} worker, and no frontend runs"
        yield Refusal(setting, why, fix="remove it")


FRONTEND = FrontendKind(_deploy)
NO_FRONTEND = FrontendKind(_deploy_alone)

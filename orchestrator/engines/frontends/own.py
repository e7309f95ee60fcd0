"""What stands between the client and the workers, unless it is Dynamo: the engine's router, or nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from orchestrator.engines.api import Deployment, Engine, Server, address
from orchestrator.engines.frontends import dynamo, nginx
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.stage import Case


def own(engine: Engine, case: Case, seats: tuple[WorkerPlacement, ...]) -> Deployment:
    if engine.worker is None:
        return dynamo.deploy(engine, case, seats)
    workers = tuple(Server.at(seat, engine.worker(case, seat)) for seat in seats)
    if engine.router is None or ("agg" in case.roles and not engine.routes_agg):
        return Deployment(workers, address(seats[0]), tuple(_without_router(case, seats)))
    front = nginx.replicated(engine.router, case, seats)
    return dataclasses.replace(front, servers=(*workers, *front.servers))


def _without_router(case: Case, seats: tuple[WorkerPlacement, ...]) -> Iterator[str]:
    if len(seats) > 1:
        what = "several agg workers" if "agg" in case.roles else "ctx and gen workers"
        yield f"frontend.kind: engine ({case.engine} has no frontend for {what}; use frontend.kind: dynamo)"
    elif case.mode == "e2e" and (case.frontend.config or case.frontend.args):
        key = "config" if case.frontend.config else "args"
        yield f"frontend.{key} (the client talks to the one {case.engine} worker, and no frontend runs)"

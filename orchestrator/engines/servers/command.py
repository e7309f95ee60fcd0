"""Any OpenAI-compatible server, started by the stage's own shell command."""

from __future__ import annotations

import dataclasses

from orchestrator.engines import arguments
from orchestrator.engines.api import Engine, address
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case


def _worker(case: Case, seat: WorkerPlacement) -> Program:
    health = address(seat).probe(case.roles[seat.role].health or "/health")
    return dataclasses.replace(_started(case, seat), ready=(health,), health=health)


def _started(case: Case, seat: WorkerPlacement) -> Program:
    role, leader = case.roles[seat.role], address(seat)
    flags = tuple(arguments.flags(role.config))
    script = (role.command or "").rstrip() + (' "$@"' if flags or role.args else "")
    line = ("bash", "-e", "-o", "pipefail", "-c", script, "server", *flags)
    env = {"STAGECTL_MODEL": case.model, "STAGECTL_HOST": leader.host, "STAGECTL_PORT": leader.port}
    if len(seat.nodes) > 1:
        env |= {"STAGECTL_NODES": str(len(seat.nodes)), "STAGECTL_DIST_PORT": leader.other_port("dist")}
    program = arguments.one_per_node(case, seat, [line] * len(seat.nodes))
    return dataclasses.replace(program, env=env, shutdown_log=role.shutdown_log)


ENGINE = Engine(_worker, _started, simulated=False)

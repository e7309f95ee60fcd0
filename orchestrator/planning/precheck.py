"""The stage's `precheck`: a task in the place of each worker, before any model is loaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from orchestrator.engines.api import PlacedProgram
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import PRECHECK
from orchestrator.model.stage import Case
from orchestrator.planning.steps import shell


def in_place_of(worker: WorkerPlacement, servers: Mapping[str, PlacedProgram], case: Case) -> PlacedProgram:
    """The precheck of a worker. With the server's ranks, GPUs and variables, it meets the same fabric.

    It also learns of the other roles, with which it is to exchange data. `servers` are by their names.
    """
    assert case.precheck
    server = servers[worker.name]
    configs = {name: text for role in case.roles for name, text in servers[f"{role}0"].program.files.items()}
    env = {
        **server.program.env,
        "STAGECTL_MODEL": case.model,
        "STAGECTL_ROLE": worker.role,
        "STAGECTL_WORKER": str(worker.index),
        "STAGECTL_WORKERS": str(case.roles[worker.role].workers),
        **{f"STAGECTL_{name.upper()}_WORKERS": str(role.workers) for name, role in case.roles.items()},
        "STAGECTL_RANKS": str(server.tasks),
        "STAGECTL_PRECHECK_DIR": f"${{case.dir}}/{PRECHECK}",
    }
    task = shell(case.precheck)
    program = dataclasses.replace(
        task,
        rank_commands=(task.command,) * (server.tasks - 1) if server.commands_per_node > 1 else (),
        env=env,
        unset=server.program.unset,
        files={**configs, **server.program.files},
        prelude=server.program.prelude,
        mpi=server.program.mpi,
    )
    # It runs the product's own code, so its failure alone proves no bad node.
    name = f"{PRECHECK}-{worker.name}"
    return PlacedProgram(name, PRECHECK, program, server.nodes, server.gpus, kind="task", blame="product")

"""Dynamo's worker for each engine. It runs the engine, and registers with Dynamo instead of serving HTTP."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.engines import arguments
from orchestrator.engines.api import WorkerProgram
from orchestrator.engines.servers import command, sglang, trtllm, vllm
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case

_NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


@dataclass(frozen=True)
class DynamoWorker:
    """How Dynamo runs one engine."""

    program: WorkerProgram
    instances: Callable[[Case, WorkerPlacement], int] = lambda case, worker: 1  # that one worker registers


def _trtllm(case: Case, worker: WorkerPlacement) -> Program:
    flags = {
        "model-path": case.model,
        "served-model-name": arguments.served_name(case),
        "disaggregation-mode": arguments.PHASES.get(worker.role),
        "extra-engine-args": trtllm.config_path(worker),
    }
    words = ("python3", "-m", "dynamo.trtllm", *arguments.flags(flags))
    return trtllm.under_launcher(case, worker, words)


def _sglang(case: Case, worker: WorkerPlacement) -> Program:
    program = sglang.processes(case, worker, "dynamo.sglang")
    return dataclasses.replace(program, env={"DYN_SKIP_SGLANG_LOG_FORMATTING": "1"})


def _vllm(case: Case, worker: WorkerPlacement) -> Program:
    replicas = _vllm_replicas_per_node(case, worker)
    names_connector = arguments.setting(case.roles[worker.role], "kv-transfer-config") is not None
    commands = []
    for node_rank in range(len(worker.nodes)):
        flags = {"model": case.model, **vllm.engine_flags(case, worker, node_rank)}
        if replicas:
            flags |= {
                "data-parallel-size-local": replicas,
                "data-parallel-start-rank": node_rank * replicas,
                **vllm.coordinator_flags(worker),
                "data-parallel-hybrid-lb": True,
            }
        else:
            flags |= vllm.multi_node_flags(case, worker, node_rank)
        flags["disaggregation-mode"] = arguments.PHASES.get(worker.role)
        if worker.role != "agg" and not names_connector:
            flags["kv-transfer-config"] = _NIXL  # Dynamo's prefill worker does not start without one
        commands.append(("python3", "-m", "dynamo.vllm", *arguments.flags(flags)))
    return arguments.one_per_node(case, worker, commands, vllm.node_envs(case, worker))


def _vllm_replicas_per_node(case: Case, worker: WorkerPlacement) -> int:
    """The data-parallel replicas on each node. Zero without any, or where one replica spans nodes."""
    sizes = vllm.sizes(case, worker)
    if sizes.ranks("data") == 1:
        return 0
    replica_gpus = sizes.ranks("tensor") * sizes.ranks("pipeline")
    return min(sizes.ranks("data"), len(worker.gpus) // replica_gpus)


def _vllm_instances(case: Case, worker: WorkerPlacement) -> int:
    return len(worker.nodes) if _vllm_replicas_per_node(case, worker) else 1


def _mocker(case: Case, worker: WorkerPlacement) -> Program:
    flags = {
        "model-path": case.model,
        **arguments.dashed(case.roles[worker.role].config),
        "served-model-name": None,
        "model-name": arguments.served_name(case),
        "disaggregation-mode": arguments.PHASES.get(worker.role),
    }
    words = ("python3", "-m", "dynamo.mocker", *arguments.flags(flags))
    return arguments.one_per_node(case, worker, [words for _ in worker.nodes])


def _mocker_instances(case: Case, worker: WorkerPlacement) -> int:
    per_node = arguments.whole_number(arguments.setting(case.roles[worker.role], "num-workers"))
    return len(worker.nodes) * (per_node or 1)


WORKERS = {
    "trtllm": DynamoWorker(_trtllm),
    "sglang": DynamoWorker(_sglang),
    "vllm": DynamoWorker(_vllm, _vllm_instances),
    "mocker": DynamoWorker(_mocker, _mocker_instances),
    "command": DynamoWorker(command.processes),
}

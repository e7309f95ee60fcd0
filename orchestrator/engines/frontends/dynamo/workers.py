"""Dynamo's worker for each engine. It runs the engine, and registers with Dynamo instead of serving HTTP."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.engines import arguments
from orchestrator.engines.api import WorkerProgram, address
from orchestrator.engines.servers import command, sglang, trtllm, vllm
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case

_NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
_EXTERNAL_LB = "data-parallel-external-lb"


@dataclass(frozen=True)
class DynamoWorker:
    """How Dynamo runs one engine."""

    program: WorkerProgram
    instances: Callable[[Case, WorkerPlacement], int] = lambda case, worker: 1  # that one worker registers
    says_it_is_ready: bool = False  # its own /health turns 200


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
    names_connector = arguments.setting(case.roles[worker.role], "kv-transfer-config") is not None
    node_envs = vllm.node_envs(case, worker)
    commands = []
    envs = []
    for node_rank, own_flags in _vllm_processes(case, worker):
        flags = {"model": case.model, **vllm.engine_flags(case, worker, node_rank), **own_flags}
        flags["disaggregation-mode"] = arguments.PHASES.get(worker.role)
        if worker.role != "agg" and not names_connector:
            flags["kv-transfer-config"] = _NIXL  # Dynamo's prefill worker does not start without one
        commands.append(vllm.command(("python3", "-m", "dynamo.vllm"), flags))
        envs.append(node_envs[node_rank])
    return arguments.one_per_node(case, worker, commands, envs)


def _vllm_processes(case: Case, worker: WorkerPlacement) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each process of a worker: the rank of its node, and the flags that give it its part of the work.

    A node's replicas share one process, unless the config leaves the balancing of all to Dynamo.
    """
    replicas = _vllm_replicas_per_node(case, worker)
    for node_rank in range(len(worker.nodes)):
        first = node_rank * replicas
        if not replicas:
            yield node_rank, vllm.multi_node_flags(case, worker, node_rank)
        elif arguments.setting(case.roles[worker.role], _EXTERNAL_LB):
            for rank in range(first, first + replicas):
                flags = {"data-parallel-rank": rank, _EXTERNAL_LB: None}  # the rank implies it
                yield node_rank, flags | vllm.coordinator_flags(worker)
        else:
            flags = {"data-parallel-size-local": replicas, "data-parallel-start-rank": first}
            yield node_rank, flags | vllm.coordinator_flags(worker) | {"data-parallel-hybrid-lb": True}


def _vllm_replicas_per_node(case: Case, worker: WorkerPlacement) -> int:
    """The data-parallel replicas on each node. Zero without any, or where one replica spans nodes."""
    sizes = vllm.sizes(case, worker)
    if sizes.ranks("data") == 1:
        return 0
    replica_gpus = sizes.ranks("tensor") * sizes.ranks("pipeline")
    return min(sizes.ranks("data"), len(worker.gpus) // replica_gpus)


def _vllm_instances(case: Case, worker: WorkerPlacement) -> int:
    return len(list(_vllm_processes(case, worker))) if _vllm_replicas_per_node(case, worker) else 1


def _mocker(case: Case, worker: WorkerPlacement) -> Program:
    flags = {
        "model-path": case.model,
        **arguments.dashed(case.roles[worker.role].config),
        "served-model-name": None,
        "model-name": arguments.served_name(case),
        "disaggregation-mode": arguments.PHASES.get(worker.role),
    }
    commands = []
    for node_rank in range(len(worker.nodes)):
        listen = address(worker, node_rank)
        ports = [listen.other_port(f"bootstrap{index}") for index in range(_mockers_per_node(case, worker))]
        leased = {"bootstrap-ports": ",".join(ports)} if flags.get("bootstrap-ports") is True else {}
        commands.append(("python3", "-m", "dynamo.mocker", *arguments.flags(flags | leased)))
    return arguments.one_per_node(case, worker, commands)


def _mockers_per_node(case: Case, worker: WorkerPlacement) -> int:
    return arguments.whole_number(arguments.setting(case.roles[worker.role], "num-workers")) or 1


def _mocker_instances(case: Case, worker: WorkerPlacement) -> int:
    return len(worker.nodes) * _mockers_per_node(case, worker)


WORKERS = {
    "trtllm": DynamoWorker(_trtllm, says_it_is_ready=True),
    "sglang": DynamoWorker(_sglang),
    "vllm": DynamoWorker(_vllm, _vllm_instances),
    "mocker": DynamoWorker(_mocker, _mocker_instances),
    "command": DynamoWorker(command.processes),
}

"""vLLM: one process on each node of a worker. It ships no frontend for several workers."""

from __future__ import annotations

import dataclasses
from typing import Any

from orchestrator.engines import arguments
from orchestrator.engines.api import NO_TIMEOUT, UVICORN_SHUTDOWN, Engine, address
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Counter, Program
from orchestrator.model.stage import Case

_TOKENS = r"(?m)^vllm:(?:prompt|generation)_tokens_total\{.*\} (\S+)"
_FROM_THE_PLACEMENT = (
    *("host", "port", "headless", "master-addr", "master-port", "nnodes", "node-rank"),
    *(f"data-parallel-{key}" for key in ("size-local", "start-rank", "address", "rpc-port", "hybrid-lb")),
)
# The switches that have no --no- form.
_PLAIN_SWITCHES = ("no-", "disable-log-stats", "aggregate-engine-logging", "data-parallel-multi-port", "grpc")
_NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def _worker(case: Case, seat: WorkerPlacement) -> Program:
    listen, lines = address(seat), []
    for rank in range(len(seat.nodes)):
        own = {"api-server-count": None} if rank else {"host": listen.host, "port": listen.port}
        flags = {**_flags(case, seat, rank), **_one_engine(case, seat, rank), **own}
        lines.append(("vllm", "serve", case.model, *arguments.flags(flags)))
    counter = Counter(_TOKENS, listen.probe("/metrics").url)
    return dataclasses.replace(
        arguments.one_per_node(case, seat, lines, _envs(case, seat)),
        ready=(listen.probe("/health"),),
        health=listen.probe("/health"),
        progress=() if _settings(case, seat).get("disable-log-stats") else (counter,),
        shutdown_log=UVICORN_SHUTDOWN if _confirms_shutdown(case, seat) else None,
    )


def _confirms_shutdown(case: Case, seat: WorkerPlacement) -> bool:
    """API servers that are child processes, as with data parallelism, are killed before uvicorn's line."""
    stated = _settings(case, seat)
    servers = stated.get("api-server-count") or stated.get("data-parallel-size") or 1
    rust = arguments.variable(case, seat.role, "VLLM_USE_RUST_FRONTEND") not in (None, "0")
    return str(servers) == "1" and not rust and arguments.logs_info(stated.get("uvicorn-log-level"))


def _dynamo_worker(case: Case, seat: WorkerPlacement) -> Program:
    topology = _replicas_by_node if _replicas_per_node(case, seat) else _one_engine
    lines = []
    for rank in range(len(seat.nodes)):
        flags = {"model": case.model, **_flags(case, seat, rank), **topology(case, seat, rank)}
        flags["disaggregation-mode"] = arguments.PHASES.get(seat.role)
        if seat.role != "agg" and "kv-transfer-config" not in _settings(case, seat):
            flags["kv-transfer-config"] = _NIXL  # Dynamo's prefill worker does not start without one
        lines.append(("python3", "-m", "dynamo.vllm", *arguments.flags(flags)))
    return arguments.one_per_node(case, seat, lines, _envs(case, seat))


def _config(case: Case, seat: WorkerPlacement) -> dict[str, Any]:
    return arguments.dashed(case.roles[seat.role].config)


def _settings(case: Case, seat: WorkerPlacement) -> dict[str, Any]:
    return arguments.settings(case.roles[seat.role])


def _flags(case: Case, seat: WorkerPlacement, rank: int) -> dict[str, Any]:
    """As in vLLM's own config files, false gives --no-KEY: many switches are on by default."""
    config = {key: value for key, value in _config(case, seat).items() if key not in _FROM_THE_PLACEMENT}
    off = (key for key, value in config.items() if value is False and not key.startswith(_PLAIN_SWITCHES))
    config |= {f"no-{key}": True for key in off}
    events = arguments.kv_events(config, address(seat, rank).other_port("events", case.roles[seat.role].gpus))
    return {**config, **events, "served-model-name": arguments.served_name(case)}


def _envs(case: Case, seat: WorkerPlacement) -> list[dict[str, str]]:
    """vLLM adds a replica's rank to these ports, so each is a block."""
    gpus = case.roles[seat.role].gpus
    return [
        {
            "VLLM_ENGINE_READY_TIMEOUT_S": NO_TIMEOUT,
            "VLLM_NIXL_SIDE_CHANNEL_HOST": listen.ip,
            "VLLM_NIXL_SIDE_CHANNEL_PORT": listen.other_port("nixl", gpus),
            "DYN_VLLM_KV_EVENT_PORT": listen.other_port("events", gpus),
        }
        for listen in (address(seat, rank) for rank in range(len(seat.nodes)))
    ]


def _replicas_per_node(case: Case, seat: WorkerPlacement) -> int:
    """Zero without data parallelism, or where one replica spans nodes."""
    config = _config(case, seat)
    replica = int(config.get("tensor-parallel-size", 1)) * int(config.get("pipeline-parallel-size", 1))
    replicas = int(config.get("data-parallel-size", 1))
    return min(replicas, len(seat.gpus) // replica) if replicas > 1 else 0


def _coordinator(seat: WorkerPlacement) -> dict[str, Any]:
    leader = address(seat)
    return {"data-parallel-address": leader.ip, "data-parallel-rpc-port": leader.other_port("rpc")}


def _replicas_by_node(case: Case, seat: WorkerPlacement, rank: int) -> dict[str, Any]:
    local = _replicas_per_node(case, seat)
    place = {"data-parallel-size-local": local, "data-parallel-start-rank": rank * local}
    return {**place, **_coordinator(seat), "data-parallel-hybrid-lb": True}


def _one_engine(case: Case, seat: WorkerPlacement, rank: int) -> dict[str, Any]:
    if len(seat.nodes) == 1:
        return {}
    leader = address(seat)
    return {
        "master-addr": leader.ip,
        "master-port": leader.other_port("dist"),
        "nnodes": len(seat.nodes),
        "node-rank": rank,
        **(_coordinator(seat) if _config(case, seat).get("data-parallel-size", 1) != 1 else {}),
        "headless": rank > 0,
    }


def _instances(case: Case, seat: WorkerPlacement) -> int:
    return len(seat.nodes) if _replicas_per_node(case, seat) else 1


ENGINE = Engine(_worker, _dynamo_worker, dynamo_instances=_instances, package="vllm")

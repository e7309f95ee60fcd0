"""SGLang: one process on each node of a worker, and its router."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from orchestrator.engines import arguments
from orchestrator.engines.api import NO_TIMEOUT, PROXY_VARIABLES, Address, Engine, address
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Counter, Program
from orchestrator.model.stage import Case, Frontend, Role

# A decode line stands for many steps, so this counts too few tokens. It is zero only when nothing moves.
# A prompt of one token is the router's health check, which an idle worker answers in a deadlock too.
_TOKENS = Counter(r"Prefill batch.*?#new-token: (?!1,)(\d+)|Decode batch.*?#running-req: (\d+)")
_DRAINED = r"Gracefully exiting\.\.\. Remaining number of requests 0"
_SPARE_PORTS = (
    16  # attention DP takes ports above that of --dist-init-addr, or else unleased ones above --port
)


def _worker(case: Case, seat: WorkerPlacement) -> Program:
    listen = address(seat)
    return dataclasses.replace(
        _processes(case, seat, "sglang.launch_server"),
        ready=(listen.probe("/health"),),
        health=listen.probe("/v1/models"),  # /health generates a token, which would join the measured batch
        shutdown_log=_DRAINED if _logs_info(case.roles[seat.role]) else None,
        kills_itself=True,
    )


def _dynamo_worker(case: Case, seat: WorkerPlacement) -> Program:
    program = _processes(case, seat, "dynamo.sglang")
    return dataclasses.replace(program, env={"DYN_SKIP_SGLANG_LOG_FORMATTING": "1"}, kills_itself=True)


def _logs_info(owner: Role | Frontend) -> bool:
    return arguments.logs_info(arguments.settings(owner).get("log-level"))


def _processes(case: Case, seat: WorkerPlacement, module: str) -> Program:
    ranks = range(len(seat.nodes))
    lines = [("python3", "-m", module, *arguments.flags(_flags(case, seat, rank))) for rank in ranks]
    envs = [{"SGLANG_HOST_IP": address(seat, rank).ip} for rank in ranks]  # advertise what it binds
    program = arguments.one_per_node(case, seat, lines, envs)
    progress = (_TOKENS,) if _logs_info(case.roles[seat.role]) else ()
    return dataclasses.replace(program, progress=progress, unset=PROXY_VARIABLES)


def _flags(case: Case, seat: WorkerPlacement, rank: int) -> dict[str, Any]:
    role, leader, listen = case.roles[seat.role], address(seat), address(seat, rank)
    config, shares_ports = arguments.dashed(role.config), not _has_plain_replicas(role)
    flags = {
        "model-path": case.model,
        **config,
        "served-model-name": arguments.served_name(case),
        "host": listen.ip,
        "port": listen.port,
        "nccl-port": listen.other_port("nccl") if shares_ports else None,
        "disaggregation-mode": arguments.PHASES.get(seat.role),
        "disaggregation-bootstrap-port": leader.other_port("bootstrap") if seat.role == "ctx" else None,
        **arguments.kv_events(config, listen.other_port("events", role.gpus)),
    }
    if shares_ports or len(seat.nodes) > 1:
        flags["dist-init-addr"] = f"{leader.ip}:{leader.other_port('dist', _SPARE_PORTS + role.gpus)}"
    if len(seat.nodes) > 1:
        flags |= {"nnodes": len(seat.nodes), "node-rank": rank}
    return flags


def _has_plain_replicas(role: Role) -> bool:
    """Without attention DP each replica needs a port of its own, and all would bind the one that is given."""
    stated = arguments.settings(role)
    several = any(str(stated.get(key) or 1) != "1" for key in ("data-parallel-size", "dp-size", "dp"))
    return several and not stated.get("enable-dp-attention")


def _router(case: Case, seats: tuple[WorkerPlacement, ...], listen: Address) -> Program:
    flags = {
        "request-timeout-secs": NO_TIMEOUT,
        **arguments.dashed(case.frontend.config),
        "host": listen.ip,
        "port": listen.port,
        "prometheus-host": listen.ip,
        "prometheus-port": listen.other_port("metrics"),
    }
    module = ("python3", "-m", "sglang_router.launch_router")
    kinds = {"ctx": "prefill", "gen": "decode", "agg": "regular"}
    counts = (rf'"{kinds[name]}_count":\s*{role.workers}\b' for name, role in case.roles.items())
    return Program(
        command=(*module, *_targets(seats), *arguments.flags(flags), *case.frontend.args),
        unset=PROXY_VARIABLES,
        after=tuple(seat.name for seat in seats),
        ready=(*(listen.probe("/workers", count) for count in counts), listen.probe("/readiness")),
        health=listen.probe("/health"),
        shutdown_log="starting graceful shutdown" if _logs_info(case.frontend) else None,
    )


def _targets(seats: tuple[WorkerPlacement, ...]) -> Iterator[str]:
    yield "--worker-urls" if seats[0].role == "agg" else "--pd-disaggregation"
    for seat in seats:
        leader = address(seat)
        yield from (f"--{arguments.PHASES[seat.role]}",) if seat.role in arguments.PHASES else ()
        yield f"http://{leader.ip}:{leader.port}"
        yield from (leader.other_port("bootstrap"),) if seat.role == "ctx" else ()


def _refusals(case: Case) -> Iterator[str]:
    for name, role in case.roles.items():
        if arguments.settings(role).get("grpc-mode"):
            yield f"{name}.config.grpc-mode (stagectl asks a worker over HTTP whether it is ready)"


ENGINE = Engine(_worker, _dynamo_worker, _router, routes_agg=True, refusals=_refusals, package="sglang")

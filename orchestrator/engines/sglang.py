"""SGLang: one process on each node of a worker, and its router."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.engines import commands
from orchestrator.engines.api import NO_TIMEOUT, Address, Engine, address
from orchestrator.model.placement import Seat
from orchestrator.model.plan import Counter, Program
from orchestrator.model.stage import Case

# A decode line stands for many steps, so this counts too few tokens. It is zero only when nothing moves.
_TOKENS = Counter(r"Prefill batch.*?#new-token: (\d+)|Decode batch.*?#running-req: (\d+)")
_DRAINED = r"Gracefully exiting\.\.\. Remaining number of requests 0"
_SPARE_PORTS = 16  # with attention DP, SGLang takes ports above that of --dist-init-addr, and one a replica


def _worker(case: Case, seat: Seat) -> Program:
    listen = address(seat)
    return dataclasses.replace(
        _processes(case, seat, "sglang.launch_server"),
        ready=(listen.probe("/health"),),
        health=listen.probe("/v1/models"),  # /health generates a token, which would join the measured batch
        shutdown_log=_DRAINED if _logs_info(case.roles[seat.role].config) else None,
        kills_itself=True,
    )


def _dynamo_worker(case: Case, seat: Seat) -> Program:
    program = _processes(case, seat, "dynamo.sglang")
    return dataclasses.replace(program, env={"DYN_SKIP_SGLANG_LOG_FORMATTING": "1"}, kills_itself=True)


def _logs_info(config: Mapping[str, Any]) -> bool:
    return str(commands.dashed(config).get("log-level", "info")).lower() in ("info", "debug")


def _processes(case: Case, seat: Seat, module: str) -> Program:
    ranks = range(len(seat.nodes))
    lines = [("python3", "-m", module, *commands.flags(_flags(case, seat, rank))) for rank in ranks]
    envs = [{"SGLANG_HOST_IP": address(seat, rank).ip} for rank in ranks]  # advertise what it binds
    program = commands.one_per_node(case, seat, lines, envs)
    return dataclasses.replace(
        program, progress=(_TOKENS,) if _logs_info(case.roles[seat.role].config) else ()
    )


def _flags(case: Case, seat: Seat, rank: int) -> dict[str, Any]:
    role, leader, listen = case.roles[seat.role], address(seat), address(seat, rank)
    config = commands.dashed(role.config)
    flags = {
        "model-path": case.model,
        **config,
        "served-model-name": commands.served_name(case),
        "host": listen.ip,
        "port": listen.port,
        "nccl-port": listen.other_port("nccl"),
        "disaggregation-mode": commands.PHASES.get(seat.role),
        "disaggregation-bootstrap-port": leader.other_port("bootstrap") if seat.role == "ctx" else None,
        **commands.kv_events(config, listen.other_port("events", role.gpus)),
    }
    if len(seat.nodes) > 1:
        rendezvous = f"{leader.ip}:{leader.other_port('dist', _SPARE_PORTS + role.gpus)}"
        flags |= {"dist-init-addr": rendezvous, "nnodes": len(seat.nodes), "node-rank": rank}
    return flags


def _router(case: Case, seats: tuple[Seat, ...], listen: Address) -> Program:
    flags = {
        "request-timeout-secs": NO_TIMEOUT,
        **commands.dashed(case.frontend.config),
        "host": listen.ip,
        "port": listen.port,
        "prometheus-host": listen.ip,
        "prometheus-port": listen.other_port("metrics"),
    }
    module = ("python3", "-m", "sglang_router.launch_router")
    kinds = {"ctx": "prefill", "gen": "decode", "agg": "regular"}
    counts = (rf'"{kinds[name]}_count":\s*{role.workers}\b' for name, role in case.roles.items())
    return Program(
        command=(*module, *_targets(seats), *commands.flags(flags), *case.frontend.args),
        after=tuple(seat.name for seat in seats),
        ready=(*(listen.probe("/workers", count) for count in counts), listen.probe("/readiness")),
        health=listen.probe("/health"),
        shutdown_log="starting graceful shutdown" if _logs_info(case.frontend.config) else None,
    )


def _targets(seats: tuple[Seat, ...]) -> Iterator[str]:
    yield "--worker-urls" if seats[0].role == "agg" else "--pd-disaggregation"
    for seat in seats:
        leader = address(seat)
        yield from (f"--{commands.PHASES[seat.role]}",) if seat.role in commands.PHASES else ()
        yield f"http://{leader.ip}:{leader.port}"
        yield from (leader.other_port("bootstrap"),) if seat.role == "ctx" else ()


def _refusals(case: Case) -> Iterator[str]:
    for name, role in case.roles.items():
        if commands.dashed(role.config).get("grpc-mode"):
            yield f"{name}.config.grpc-mode (stagectl asks a worker over HTTP whether it is ready)"


ENGINE = Engine(_worker, _dynamo_worker, _router, routes_agg=True, refusals=_refusals, package="sglang")

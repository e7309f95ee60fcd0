"""TensorRT-LLM: `trtllm-serve` workers under `trtllm-llmapi-launch`, and its disaggregated frontend."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.engines.api import (
    MPI_VARIABLES,
    UVICORN_SHUTDOWN,
    Address,
    Deployment,
    Engine,
    Server,
    address,
    config_text,
)
from orchestrator.model.placement import Seat
from orchestrator.model.plan import Counter, Program
from orchestrator.model.stage import Case

# The frontend's own limits would fail a slow start or a long request. The stage's limits decide instead.
_NO_TIMEOUT = str(7 * 24 * 3600)

# An idle iteration repeats the `states` of the last one that did work, so it must not count.
_TOKENS = Counter(
    r"iter = \d+,(?!.*num_scheduled_requests(?: =|:) 0\b)"
    r".*'num_ctx_tokens': (\d+).*'num_generation_tokens': (\d+)"
)


def deploy(case: Case, seats: tuple[Seat, ...]) -> Deployment:
    workers = tuple(Server.at(seat, _worker(case, seat)) for seat in seats)
    if "agg" in case.roles:
        return Deployment(workers, address(seats[0]))
    endpoint = Address(seats[-1].nodes[0], "frontend")
    frontend = Server("frontend", "frontend", _frontend(case, seats, endpoint), (endpoint.node,))
    return Deployment((*workers, frontend), endpoint)


def _worker(case: Case, seat: Seat) -> Program:
    role, listen = case.roles[seat.role], address(seat)
    config = f"config/{seat.role}.yaml"
    return Program(
        launcher=("trtllm-llmapi-launch",),
        command=(
            *(("numactl", "-m", "0,1") if role.numa_bind else ()),
            *("trtllm-serve", case.model, "--backend", "pytorch", "--config", f"${{case.dir}}/{config}"),
            *("--host", listen.host, "--port", listen.port, *role.args),
        ),
        env={
            # Ranks that compile kernels into one shared cache corrupt it.
            "FLASHINFER_JIT_DIR": "/tmp/flashinfer_jit_cache_${env.SLURM_LOCALID}",
            **_mode_env(case, seat.role),
        },
        files={config: config_text(role.config)},
        mpi=True,
        ready=(listen.probe("/health"),),
        health=listen.probe("/health"),
        progress=(_TOKENS,) if role.config.get("print_iter_log") else (),
        shutdown_log=UVICORN_SHUTDOWN,
    )


def _frontend(case: Case, seats: tuple[Seat, ...], listen: Address) -> Program:
    config: dict[str, Any] = {"backend": "pytorch", **case.frontend.config}
    for role, key in (("ctx", "context_servers"), ("gen", "generation_servers")):
        urls = [str(address(seat)) for seat in seats if seat.role == role]
        config[key] = {**config.get(key, {}), "num_instances": len(urls), "urls": urls}
    return Program(
        command=(
            *("trtllm-serve", "disaggregated", "-c", "${case.dir}/config/frontend.yaml"),
            *("-t", _NO_TIMEOUT, "-r", _NO_TIMEOUT, *case.frontend.args),
        ),
        env=_mode_env(case, "frontend"),
        unset=MPI_VARIABLES,
        files={"config/frontend.yaml": config_text({**config, "hostname": listen.host, "port": listen.port})},
        ready=(listen.probe("/health"),),
        health=listen.probe("/health"),
        shutdown_log=UVICORN_SHUTDOWN,
    )


def _mode_env(case: Case, role: str) -> dict[str, str]:
    if case.mode == "gen_only_no_context":
        return {"TRTLLM_DISAGG_BENCHMARK_GEN_ONLY": "1"}
    if case.mode != "gen_only" or role == "frontend":
        return {}
    env = {"TRTLLM_DISABLE_KV_CACHE_TRANSFER_OVERLAP": "1"}
    if role == "gen":  # each worker waits for its own share of the requests
        share = max(1, case.loads[0].concurrency // case.roles["gen"].workers)
        env["TLLM_BENCHMARK_REQ_QUEUES_SIZE"] = str(share)
    return env


_ITERATION = re.compile(
    rb"iter = (\d+), global_rank = (\d+),(?:[^\n]*?num_scheduled_requests(?: =|:) (\d+))?"
    rb"[^\n]*?prev_device_step_time = ([\d.]*)(?:[^\n]*'num_generation_tokens': (\d+))?"
)


def step_times(blocks: Iterable[bytes]) -> Mapping[float, int]:
    """The step times of the most frequent batch size, without warm-up and the steps that follow a pause."""
    by_batch: dict[int, collections.Counter[float]] = collections.defaultdict(collections.Counter)
    idle: dict[bytes, bool] = {}
    for block in blocks:
        for iteration, rank, scheduled, time, tokens in _ITERATION.findall(block):
            if time and int(iteration) >= 5 and not idle.get(rank):
                by_batch[int(tokens or -1)][float(time)] += 1
            idle[rank] = scheduled == b"0"
    sizes = [size for size in by_batch if size >= 0]
    return by_batch[max(sizes, key=lambda size: (by_batch[size].total(), size), default=-1)]


ENGINE = Engine(deploy, package="tensorrt_llm", step_times=step_times)

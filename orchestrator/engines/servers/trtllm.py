"""TensorRT-LLM: `trtllm-serve` workers under `trtllm-llmapi-launch`, and its disaggregated frontend."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.engines import arguments
from orchestrator.engines.api import MPI_VARIABLES, NO_TIMEOUT, UVICORN_SHUTDOWN, Address, Engine, address
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Counter, Program
from orchestrator.model.stage import Case

# An idle iteration repeats the `states` of the last one that did work, so it must not count.
_TOKENS = Counter(
    r"iter = \d+,(?!.*num_scheduled_requests(?: =|:) 0\b)"
    r".*'num_ctx_tokens': (\d+).*'num_generation_tokens': (\d+)"
)


def _worker(case: Case, seat: WorkerPlacement) -> Program:
    listen = address(seat)
    command = (
        *("trtllm-serve", case.model, "--backend", "pytorch", "--config", _config_path(seat)),
        *("--host", listen.host, "--port", listen.port),
    )
    return dataclasses.replace(
        _launched(case, seat, command, _mode_env(case, seat.role)),
        ready=(listen.probe("/health"),),
        health=listen.probe("/health"),
        shutdown_log=UVICORN_SHUTDOWN,
    )


def _dynamo_worker(case: Case, seat: WorkerPlacement) -> Program:
    flags = {
        "model-path": case.model,
        "served-model-name": arguments.served_name(case),
        "disaggregation-mode": arguments.PHASES.get(seat.role),
        "extra-engine-args": _config_path(seat),
    }
    # Workers on one node would otherwise share the expert balancer's memory.
    env = {"TRTLLM_EPLB_SHM_NAME": f"moe_shared_${{job.id}}_{seat.name}"}
    return _launched(case, seat, ("python3", "-m", "dynamo.trtllm", *arguments.flags(flags)), env)


def _config_path(seat: WorkerPlacement) -> str:
    return f"${{case.dir}}/config/{seat.role}.yaml"


def _launched(case: Case, seat: WorkerPlacement, command: tuple[str, ...], env: Mapping[str, str]) -> Program:
    role = case.roles[seat.role]
    level = arguments.variable(case, seat.role, "TLLM_LOG_LEVEL") or arguments.settings(role).get("log-level")
    return Program(
        launcher=("trtllm-llmapi-launch",),
        command=(*arguments.numa(role), *command, *role.args),
        env=env,
        files={f"config/{seat.role}.yaml": arguments.config_text(role.config)},
        mpi=True,
        progress=(_TOKENS,) if role.config.get("print_iter_log") and arguments.logs_info(level) else (),
    )


def _frontend(case: Case, seats: tuple[WorkerPlacement, ...], listen: Address) -> Program:
    config: dict[str, Any] = {"backend": "pytorch", **case.frontend.config}
    for role, key in (("ctx", "context_servers"), ("gen", "generation_servers")):
        urls = [str(address(seat)) for seat in seats if seat.role == role]
        config[key] = {**config.get(key, {}), "num_instances": len(urls), "urls": urls}
    config |= {"hostname": listen.host, "port": listen.port}
    return Program(
        command=(
            *("trtllm-serve", "disaggregated", "-c", "${case.dir}/config/frontend.yaml"),
            *("-t", NO_TIMEOUT, "-r", NO_TIMEOUT, *case.frontend.args),
        ),
        env=_mode_env(case, "frontend"),
        unset=MPI_VARIABLES,
        files={"config/frontend.yaml": arguments.config_text(config)},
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


# Earlier builds print the scheduled requests after the times, and later ones before.
_ITERATION = re.compile(
    rb"iter = (\d{1,18}), global_rank = (\d+),(?: rank = \d+, num_scheduled_requests = (\d+))?"
    rb".*prev_device_step_time = (?:(\d{1,9}(?:\.\d+)?)ms)?"
    rb"(?:, timestamp = [^,]*, num_scheduled_requests: (\d+))?(?:.*'num_generation_tokens': (\d{1,18}))?"
)


def step_times(blocks: Iterable[bytes]) -> Mapping[float, int]:
    """The step times of the most frequent batch size, without warm-up and the steps that follow a pause."""
    by_batch: dict[bytes, collections.Counter[float]] = collections.defaultdict(collections.Counter)
    idle: dict[bytes, bool] = {}
    for block in blocks:
        for iteration, rank, scheduled, time, scheduled_late, tokens in _ITERATION.findall(block):
            if time and int(iteration) >= 5 and not idle.get(rank):
                by_batch[tokens][round(float(time), 3)] += 1  # to a microsecond, which bounds the memory
            idle[rank] = (scheduled or scheduled_late) == b"0"
    sizes = filter(None, by_batch)
    return by_batch[max(sizes, key=lambda size: (by_batch[size].total(), int(size)), default=b"")]


ENGINE = Engine(
    _worker, _dynamo_worker, _frontend, python="python", package="tensorrt_llm", step_times=step_times
)

"""TensorRT-LLM: `trtllm-serve` workers under `trtllm-llmapi-launch`, and its disaggregated frontend."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.engines import arguments
from orchestrator.engines.api import MPI_VARIABLES, NO_TIMEOUT, UVICORN_SHUTDOWN, Address, Engine, address
from orchestrator.engines.objections import SettingProblem
from orchestrator.engines.servers import trtllm_log
from orchestrator.engines.sizes import Parallelism
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case

_PARALLELISM = Parallelism(
    {
        "tensor": ("tensor_parallel_size",),
        "pipeline": ("pipeline_parallel_size",),
        "context": ("context_parallel_size",),
        "expert": ("moe_expert_parallel_size",),
        "world": ("world_size",),
        "expert_tensor": ("moe_tensor_parallel_size",),
    },
    only_flags={
        "tensor": ("tp_size",),
        "pipeline": ("pp_size",),
        "context": ("cp_size",),
        "expert": ("ep_size", "expert_parallel_size"),  # the last is Dynamo's
    },
)


def _worker(case: Case, worker: WorkerPlacement) -> Program:
    listen = address(worker)
    command = (
        *("trtllm-serve", case.model, "--backend", "pytorch", "--config", config_path(worker)),
        *("--host", listen.host, "--port", listen.port),
    )
    return dataclasses.replace(
        under_launcher(case, worker, command, _mode_env(case, worker.role)),
        ready=(listen.probe("/health"),),
        health=listen.probe("/health"),
        shutdown_log=UVICORN_SHUTDOWN,
    )


def config_path(worker: WorkerPlacement) -> str:
    """Where the worker finds its role's config."""
    return f"${{case.dir}}/config/{worker.role}.yaml"


def under_launcher(
    case: Case, worker: WorkerPlacement, command: tuple[str, ...], env: Mapping[str, str]
) -> Program:
    """A worker with one MPI rank for each GPU, whose launcher starts `command` on rank 0."""
    role = case.roles[worker.role]
    return Program(
        launcher=("trtllm-llmapi-launch",),
        command=(*arguments.numa(role), *command, *role.args),
        env=env,
        files={f"config/{worker.role}.yaml": arguments.config_text(role.config)},
        mpi=True,
        progress=trtllm_log.progress(case, worker.role),
    )


def _router(case: Case, workers: tuple[WorkerPlacement, ...], listen: Address) -> Program:
    config: dict[str, Any] = {"backend": "pytorch", **case.frontend.config}
    for role, key in (("ctx", "context_servers"), ("gen", "generation_servers")):
        urls = [str(address(worker)) for worker in workers if worker.role == role]
        stated = config[key] if isinstance(config.get(key), Mapping) else {}
        config[key] = {**stated, "num_instances": len(urls), "urls": urls}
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
    """The variables that put a role into the case's benchmark mode."""
    if case.mode == "gen_only_no_context":
        return {"TRTLLM_DISAGG_BENCHMARK_GEN_ONLY": "1"}
    if case.mode != "gen_only" or role == "frontend":
        return {}
    env = {"TRTLLM_DISABLE_KV_CACHE_TRANSFER_OVERLAP": "1"}
    if role == "gen":
        env["TLLM_BENCHMARK_REQ_QUEUES_SIZE"] = str(_fill_target(case))
    return env


def _fill_target(case: Case) -> int:
    """In gen_only, a GEN worker decodes nothing until it holds this many requests: its share of them."""
    return max(1, case.loads[0].concurrency // case.roles["gen"].workers)


def _check_fill(case: Case) -> Iterator[SettingProblem]:
    """Warn of a gen_only load whose requests a GEN worker cannot all hold."""
    if case.mode != "gen_only":
        return
    gen = case.roles["gen"]
    batch = arguments.whole_number(arguments.setting(gen, "max-batch-size"))
    replicas = 1
    if arguments.setting(gen, "enable-attention-dp"):
        replicas = _PARALLELISM.sizes(gen.config, gen.args).ranks("tensor")
    if batch is None or _fill_target(case) <= batch * replicas:
        return
    how = f"max_batch_size {batch}"
    if replicas > 1:
        how += f" x {replicas} attention replicas"
    message = (
        f"the gen_only fill target is {_fill_target(case)} requests for each GEN worker, "
        f"but one holds at most {batch * replicas} ({how}), so the fill cannot complete"
    )
    fix = f"lower the concurrency to {batch * replicas * gen.workers}, or raise gen.config.max_batch_size"
    yield SettingProblem("benchmark.concurrency", message, fix, "warning")


ENGINE = Engine(
    _worker,
    _router,
    parallelism=_PARALLELISM,
    check=_check_fill,
    metric_sources=(trtllm_log.STEP_TIMES,),
    simulated=True,
    python="python",
    package="tensorrt_llm",
)

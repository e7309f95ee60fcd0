"""A worker: reads TensorRT-LLM's config, and prints what that engine would."""

import math
import os
import time
from typing import Any

from .driver import TICK_S, Driver, TickWork
from .group import RankGroup
from .model import Iteration, WorkerShape
from .output import logged
from .parameters import Parameters
from .web import Routes

CACHE_TOKENS_PER_GPU = 6_000_000  # if all of its free memory were KV cache
STARVED = "Timed out waiting for context KV cache transfer after 1000 milliseconds."
INFO_LEVELS = ("INFO", "VERBOSE", "DEBUG", "TRACE")  # the log levels that print INFO lines


def load(host: str, config: dict[str, Any], parameters: Parameters) -> "SimulatedWorker":
    """Gather the ranks, take the time of a model load, and print the lines of a start-up."""
    loaded = time.monotonic() + parameters.load_s
    shape = read_shape(config, parameters)
    group = RankGroup(host, shape.ranks)
    if parameters.mpi:
        group.join_mpi()
    group.fail(lambda rank: parameters.exceptions(shape.role, "startup", rank))
    worker = SimulatedWorker(shape, group, bool(config.get("print_iter_log")))
    time.sleep(max(0, loaded - time.monotonic()))
    consensus = consensus_lines(config, shape)
    group.collective(lambda rank: consensus + parameters.marker_lines(shape.role, "startup", rank))
    return worker


def read_shape(config: dict[str, Any], parameters: Parameters) -> WorkerShape:
    """The worker's shape, from a config in TensorRT-LLM's keys."""
    tensor, pipeline, context = (
        int(config.get(f"{kind}_parallel_size") or 1) for kind in ("tensor", "pipeline", "context")
    )
    ranks = tensor * pipeline * context
    lanes = tensor if config.get("enable_attention_dp") else 1
    cache = config.get("kv_cache_config") or {}
    speculation = config.get("speculative_config") or {}
    cache_tokens = CACHE_TOKENS_PER_GPU * ranks * (cache.get("free_gpu_memory_fraction") or 0.9)
    if cache.get("max_tokens"):
        cache_tokens = min(cache_tokens, cache["max_tokens"] * lanes)
    role = os.environ.get("STAGECTL_STEP", "")[:3]
    return WorkerShape(
        role=role if role in ("ctx", "gen") else "agg",
        ranks=ranks,
        pipeline=pipeline,
        lanes=lanes,
        batch_size=int(config.get("max_batch_size") or 2048),
        batch_tokens=int(config.get("max_num_tokens") or 8192),
        cache_tokens=parameters.ctx_cache_tokens or cache_tokens,
        draft_tokens=int(
            speculation.get("num_nextn_predict_layers") or speculation.get("max_draft_len") or 0
        ),
        fill_target=int(os.environ.get("TLLM_BENCHMARK_REQ_QUEUES_SIZE") or 0) if role == "gen" else 0,
        parameters=parameters,
    )


def consensus_lines(config: dict[str, Any], shape: WorkerShape) -> list[str]:
    """The line that announces asynchronous consensus, under the conditions on which TensorRT-LLM does."""
    transceiver = config.get("cache_transceiver_config") or {}
    if not (
        shape.role == "ctx"
        and transceiver.get("backend", "DEFAULT") in ("NIXL", "DEFAULT")
        and transceiver.get("transceiver_runtime") != "PYTHON"
        and os.environ.get("TRTLLM_NIXL_KVCACHE_BACKEND", "UCX") == "UCX"
        and config.get("orchestrator_type") != "ray"
        and shape.ranks == shape.pipeline > 1
        and not config.get("enable_attention_dp")
        and os.environ.get("TLLM_LOG_LEVEL", "").upper() in INFO_LEVELS
    ):
        return []
    cancels = os.environ.get("TRTLLM_DISAGG_ENABLE_INFLIGHT_CANCEL") == "1"
    return [
        "[TensorRT-LLM][INFO] Enable asynchronous context-transfer consensus version 1 for PP group "
        f"of size {shape.pipeline}; in-flight cancellation={'enabled' if cancels else 'disabled'}."
    ]


class SimulatedWorker:
    """Serves a worker's routes, and has its ranks print each tick's iterations."""

    def __init__(self, shape: WorkerShape, group: RankGroup, print_iter_log: bool) -> None:
        self.shape = shape
        self.group = group
        self.logs = print_iter_log and os.environ.get("TLLM_LOG_LEVEL", "INFO").upper() in INFO_LEVELS
        self.iteration = 0
        self.had_traffic = False

    def routes(self) -> Routes:
        whole = self.shape._replace(role="agg")  # asked directly, any worker prefills and decodes
        return Driver([whole], [self.perform], self.shape.parameters).routes() | {
            "/health": self.health,
            "/simulator/shape": lambda _: [self.shape],
            "/simulator/work": self.take,
        }

    def health(self, _: Any) -> list[Any]:
        self.group.check()
        return []

    def take(self, body: Any) -> list[Any]:
        prompt_tokens, fetched, iterations = body
        self.perform(TickWork(prompt_tokens, fetched, [Iteration(*values) for values in iterations]))
        return []

    def perform(self, work: TickWork) -> None:
        """Print one tick's work on the ranks."""
        first = work.fetched > 0 and not self.had_traffic
        self.had_traffic |= first
        if first:
            self.group.fail(lambda rank: self.shape.parameters.exceptions(self.shape.role, "traffic", rank))
        leader = [line for iteration in work.iterations for line in self._lines(work, iteration)]

        def lines(rank: int) -> list[str]:
            markers = self.shape.parameters.marker_lines(self.shape.role, "traffic", rank) if first else []
            return markers + leader if rank == 0 else markers

        self.group.collective(lines)

    def _lines(self, work: TickWork, step: Iteration) -> list[str]:
        self.iteration += step.passed
        is_dummy = step.idle and step.gen_requests > 0
        if is_dummy and step.passed:  # the passes of a whole tick
            self.iteration += int(1000 * TICK_S / self.shape.parameters.decode_step_ms)
        scheduled = step.ctx_requests + step.gen_requests
        states = {
            "num_ctx_requests": step.ctx_requests,
            "num_ctx_tokens": step.ctx_requests * work.prompt_tokens,
            "num_generation_tokens": step.gen_requests * (1 + self.shape.draft_tokens),
        }
        device = f"{step.step_ms:.4f}ms" if self.iteration > 1 and not is_dummy else "N/A"
        line = logged(
            f"[_torch][RANK 0] iter = {self.iteration}, global_rank = 0, rank = 0, "
            f"num_scheduled_requests = {scheduled}, kv_cache_util = {step.occupancy:.3f}, "
            f"currank_total_requests = {math.ceil(work.fetched / self.shape.lanes)}/{work.fetched}, "
            f"host_step_time = {step.step_ms:.4f}ms, prev_device_step_time = {device}, "
            f"timestamp = {time.strftime('%Y-%m-%d %H:%M:%S')}, states = {states}"
        )
        lines = [line] if self.logs else []
        if self.shape.role == "ctx" and step.idle and step.occupancy == 1:
            lines.append(f"[TensorRT-LLM][WARNING] {STARVED}")
        return lines

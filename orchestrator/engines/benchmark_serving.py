"""TensorRT-LLM's `benchmark_serving` client. It exits 0 when requests fail, so its figures are checked."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from orchestrator.engines.api import MPI_VARIABLES, Address, Client, Report
from orchestrator.model.metrics import METRICS
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case, Load

_RESULT = "benchmark.json"

_KEYS = {
    "output_tokens_per_s": "output_throughput",
    "total_tokens_per_s": "total_token_throughput",
    "requests_per_s": "request_throughput",
    "user_tokens_per_s": "user_throughput",
    "duration_s": "duration",
    "accepted_length": "mean_avg_decoded_tokens_per_iter",
    **{name: name for name in METRICS if name.endswith("_ms")},
}


def program(case: Case, load: Load, server: Address, folder: str) -> Program:
    chat = ("--backend", "openai-chat", "--endpoint", "/v1/chat/completions")
    command = (
        *("python", "-m", "tensorrt_llm.serve.scripts.benchmark_serving"),
        *("--model", case.model, "--tokenizer", load.tokenizer or case.model),
        *("--num-prompts", str(load.requests), "--max-concurrency", str(load.concurrency)),
        *("--percentile-metrics", "ttft,tpot,itl,e2el", "--ignore-eos"),
        *(() if load.warmup else ("--no-test-input",)),
        *_data(load),
        *(chat if load.endpoint == "chat" else ("--backend", "openai")),
        *(("--request-rate", str(load.request_rate)) if load.request_rate else ()),
        *(("--use-chat-template",) if load.chat_template else ()),
        *(() if load.streaming else ("--non-streaming",)),
        *("--trust-remote-code", "--host", server.host, "--port", server.port),
        *("--save-result", "--result-dir", folder, "--result-filename", _RESULT, *load.args),
    )
    return Program(command, unset=MPI_VARIABLES)


def _data(load: Load) -> tuple[str, ...]:
    if load.dataset:
        return ("--dataset-name", "trtllm_custom", "--dataset-path", load.dataset)
    return (
        *("--dataset-name", "random", "--random-ids", "--tokenize-on-client"),
        *("--random-input-len", str(load.input_tokens), "--random-output-len", str(load.output_tokens)),
        *("--random-range-ratio", str(load.range_ratio)),
    )


def output_tokens(load: Load) -> tuple[int, int]:
    spread = load.output_tokens * load.range_ratio
    return math.floor(load.output_tokens - spread), math.ceil(load.output_tokens + spread)


def read(folder: Path) -> Report:
    path = folder / _RESULT
    data = json.loads(path.read_bytes())
    if not isinstance(data, dict) or not isinstance(data.get("completed"), int):
        raise ValueError("it has no count of completed requests")
    if isinstance(accepted := data.get("avg_decoded_tokens_per_iter"), dict) and accepted.get("mean"):
        data["mean_avg_decoded_tokens_per_iter"] = accepted["mean"]
    metrics = {name: float(data[key]) for name, key in _KEYS.items() if _is_number(data.get(key))}
    tokens = [data.get(key) for key in ("total_input_tokens", "total_output_tokens")]
    read_in, generated = (int(count or 0) if _is_number(count) else None for count in tokens)
    return Report(path, data["completed"], read_in, generated, metrics)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and math.isfinite(value)


CLIENT = Client(
    program,
    read,
    output_tokens,
    done_log=r"Benchmarking:.*\| *(\d+)/\d+",
    failed_log=r"Total failed requests: *[1-9]",
)

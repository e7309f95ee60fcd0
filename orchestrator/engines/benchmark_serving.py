"""TensorRT-LLM's `benchmark_serving` client. It exits 0 when requests fail, so its figures are checked."""

from __future__ import annotations

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from orchestrator.engines import commands
from orchestrator.engines.api import MPI_VARIABLES, Address, Client, Report
from orchestrator.model.metrics import METRICS
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case, Load

RESULT = "benchmark.json"
_WARM_UP = "warm-up.json"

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
        *("--model", commands.served_name(case), "--tokenizer", load.tokenizer or case.model),
        *("--num-prompts", str(load.requests), "--max-concurrency", str(load.concurrency)),
        *("--percentile-metrics", "ttft,tpot,itl,e2el", "--ignore-eos"),
        *(() if load.warmup else ("--no-test-input",)),
        *_data(load),
        *(chat if load.endpoint == "chat" else ("--backend", "openai")),
        *(("--request-rate", str(load.request_rate)) if load.request_rate else ()),
        *(("--use-chat-template",) if load.chat_template else ()),
        *(() if load.streaming else ("--non-streaming",)),
        *("--trust-remote-code", "--host", server.host, "--port", server.port),
        *("--save-result", "--result-dir", folder, "--result-filename", RESULT),
        *(("--save-detailed",) if load.range_ratio else ()),  # a cut stream would hide in the total
        *load.args,
    )
    if load.warmup > 1:  # the measured run sends the last; other prompts keep the prefix cache cold
        command = (*warm_up(load.warmup - 1, "--no-test-input --seed 7919"), *command)
    return Program(command, unset=MPI_VARIABLES)


def warm_up(requests: int, flags: str) -> tuple[str, ...]:
    """Goes before the client's command, and runs it once more beforehand. The last of equal flags wins."""
    first = f'"$@" --num-prompts {requests} {flags} --disable-tqdm --result-filename {_WARM_UP}'
    return ("sh", "-c", f'{first} && exec "$@"', "warm-up")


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
    report = _report(folder / RESULT)
    first = _load(folder / _WARM_UP) if (folder / _WARM_UP).exists() else {}
    if first.get("completed", 0) < first.get("num_prompts", 0):
        flaw = f"only {first['completed']} of {first['num_prompts']} warm-up requests succeeded"
        return dataclasses.replace(report, flaws=(*report.flaws, flaw))
    return report


def _load(path: Path) -> dict[str, Any]:
    data = json.loads(path.read_bytes())
    if not isinstance(data, dict) or not isinstance(data.get("completed"), int):
        raise ValueError("it has no count of completed requests")
    return data


def _report(path: Path) -> Report:
    data = _load(path)
    if isinstance(accepted := data.get("avg_decoded_tokens_per_iter"), dict) and accepted.get("mean"):
        data["mean_avg_decoded_tokens_per_iter"] = accepted["mean"]
    metrics = {name: float(data[key]) for name, key in _KEYS.items() if is_number(data.get(key))}
    tokens = [data.get(key) for key in ("total_input_tokens", "total_output_tokens")]
    read_in, generated = (int(count or 0) if is_number(count) else None for count in tokens)
    errors = [str(error).strip() for error in data.get("errors") or () if error]
    flaws = tuple(f"the first error is {error.splitlines()[-1][:200]!r}" for error in errors[:1] if error)
    shortest = min(filter(is_number, data.get("output_lens") or ()), default=None)
    return Report(path, data["completed"], read_in, generated, metrics, flaws=flaws, shortest=shortest)


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and math.isfinite(value)


CLIENT = Client(
    program,
    read,
    output_tokens,
    done_log=r"Benchmarking:.*\| *(\d+)/\d+",
    failed_log=r"Total failed requests: *[1-9]",
)

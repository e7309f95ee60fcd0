"""NVIDIA's aiperf. It exits 0 when requests fail, and counts a cut stream as a success."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.engines import benchmark_serving, commands
from orchestrator.engines.api import MPI_VARIABLES, NO_TIMEOUT, Address, Client, Report
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case, Load

_LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
_METRICS = {
    "output_tokens_per_s": ("output_token_throughput", "avg"),
    "total_tokens_per_s": ("total_token_throughput", "avg"),
    "requests_per_s": ("request_throughput", "avg"),
    "user_tokens_per_s": ("e2e_output_token_throughput", "avg"),
    **{
        f"{ours}_{short}_ms": (key, theirs)
        for short, key in _LATENCIES.items()
        for ours, theirs in (("mean", "avg"), ("median", "p50"), ("p99", "p99"))
    },
}
_OFFLINE = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")  # with any value, aiperf cannot load a local tokenizer
# Its own limits fail a start on a busy file system, or with long prompts. The stage's decide instead.
_PATIENCE = {
    "AIPERF_SERVICE_REGISTRATION_TIMEOUT": "600",
    "AIPERF_SERVICE_START_TIMEOUT": "600",
    "AIPERF_SERVICE_PROFILE_CONFIGURE_TIMEOUT": "7200",
    "AIPERF_DATASET_CONFIGURATION_TIMEOUT": "7200",
}


def _program(case: Case, load: Load, server: Address, folder: str) -> Program:
    tokenizer = load.tokenizer or case.model
    flags = {
        "model": commands.served_name(case),
        "tokenizer": tokenizer,
        "tokenizer-trust-remote-code": True,
        "url": f"http://{server}",
        "endpoint-type": load.endpoint,
        "streaming": load.streaming,
        **_data(load),
        "osl": load.output_tokens,
        "extra-inputs": "ignore_eos:true",
        "use-legacy-max-tokens": load.endpoint == "chat",
        "use-server-token-count": True,  # a cut stream then has no count, which shows it
        "concurrency": load.concurrency,
        "request-count": load.requests,
        "request-rate": load.request_rate,
        "warmup-request-count": load.warmup or None,
        "request-timeout-seconds": NO_TIMEOUT,
        "random-seed": load.concurrency,  # the loads of a sweep must not find their prompts in the cache
        "ui": "none",
        "stats-interval": 10,
        **dict.fromkeys(("no-gpu-telemetry", "no-server-metrics"), True),
        "artifact-dir": folder,
    }
    unset = (*MPI_VARIABLES, *(_OFFLINE if tokenizer.startswith("/") else ()))
    env = {**_PATIENCE, "AIPERF_UI_REALTIME_METRICS_ENABLED": "true"}  # logs how many requests are done
    return Program(("aiperf", "profile", *commands.flags(flags), *load.args), env=env, unset=unset)


def _data(load: Load) -> dict[str, object]:
    if load.dataset:
        return {"input-file": load.dataset}
    return {
        "isl": load.input_tokens,
        "random-range-ratio": load.range_ratio or None,
        "num-dataset-entries": load.requests + load.warmup,  # no prompt twice, for the same reason
    }


def _refusals(load: Load) -> Iterator[str]:
    if load.chat_template and load.endpoint != "chat":
        yield "benchmark.chat_template (aiperf sends prompts as they are; use endpoint: chat)"


def _read(folder: Path) -> Report:
    path = folder / "profile_export_aiperf.json"
    data = json.loads(path.read_bytes())
    answered = _figure(data, "request_count", "avg")
    if answered is None:
        raise ValueError("it has no count of requests")
    metrics = {name: _figure(data, *place) for name, place in _METRICS.items()}
    if rate := metrics["requests_per_s"]:  # its rates are over a slightly longer time than benchmark_duration
        metrics["duration_s"] = answered / rate
    whole, read_in, generated, shortest = (
        None if (value := _figure(data, f"{side}_sequence_length", key)) is None else int(value)
        for side, key in (("output", "count"), ("input", "sum"), ("output", "sum"), ("output", "min"))
    )
    succeeded = min(int(answered), whole or 0)
    found = {name: value for name, value in metrics.items() if value is not None}
    flaws = tuple(_flaws(data, int(answered) - succeeded))
    return Report(path, succeeded, read_in, generated, found, flaws=flaws, shortest=shortest)


def _figure(data: Any, key: str, statistic: str) -> float | None:
    entry = data.get(key) if isinstance(data, dict) else None
    value = entry.get(statistic) if isinstance(entry, dict) else None
    return float(value or 0) if benchmark_serving.is_number(value) else None


def _flaws(data: dict[str, Any], cut: int) -> Iterator[str]:
    if data.get("was_cancelled") or data.get("is_complete") is False:
        yield "aiperf was stopped before its end"
    if errors := _figure(data, "error_request_count", "avg"):
        yield f"{errors:.0f} got an error"
    if cut:
        yield f"{cut} that aiperf counts as successes ended without the server's count of tokens"


CLIENT = Client(
    _program,
    _read,
    benchmark_serving.output_tokens,
    done_log=r"(?:Phase profiling .*?completed=|/s +done=)(\d+(?:,\d{3})*)",
    failed_log=r"Phase \w+ .* complete \|.* errors=[1-9]",
    refusals=_refusals,
)

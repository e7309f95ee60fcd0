"""TensorRT-LLM's `benchmark_serving` client. It exits 0 when requests fail, so its figures are checked."""

from __future__ import annotations

import json
import math
import mmap
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.engines import arguments
from orchestrator.engines.api import CLIENT_UNSET, Address, Client, Report, count, figure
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


def _program(case: Case, load: Load, server: Address, folder: str) -> Program:
    chat = load.endpoint == "chat"
    flags = {
        "model": arguments.served_name(case),
        "tokenizer": load.tokenizer or case.model,
        "num-prompts": load.requests,
        "max-concurrency": load.concurrency,
        "percentile-metrics": "ttft,tpot,itl,e2el",
        "ignore-eos": True,
        "no-test-input": not load.warmup,
        **_data(case, load),
        "seed": case.loads.index(load) or None,  # a sweep's later loads must not find their prompts cached
        "backend": "openai-chat" if chat else "openai",
        "endpoint": "/v1/chat/completions" if chat else None,
        "request-rate": load.request_rate,
        "non-streaming": not load.streaming,
        "trust-remote-code": True,
        "host": server.host,
        "port": server.port,
        "save-result": True,
        "result-dir": folder,
        "result-filename": RESULT,
        "save-detailed": bool(load.range_ratio),  # a cut stream would hide in the total
    }
    module = ("python", "-m", "tensorrt_llm.serve.scripts.benchmark_serving")
    # The measured run sends the last warm-up request. Other prompts keep the prefix cache cold.
    first = warm_up(load.warmup - 1, "--no-test-input --seed 7919") if load.warmup > 1 else ()
    return Program((*first, *module, *arguments.flags(flags), *load.args), unset=CLIENT_UNSET)


def warm_up(requests: int, flags: str) -> tuple[str, ...]:
    """Goes before the client's command, and runs it once more beforehand. The last of equal flags wins."""
    first = f'"$@" --num-prompts {requests} {flags} --disable-tqdm --result-filename {_WARM_UP}'
    return ("sh", "-c", f'{first} && exec "$@"', "warm-up")


def _data(case: Case, load: Load) -> dict[str, object]:
    if load.dataset:
        return {"dataset-name": "trtllm_custom", "dataset-path": load.dataset}
    # Only trtllm-serve takes token ids in a chat request.
    takes_ids = load.endpoint != "chat" or (case.engine, case.frontend.kind) == ("trtllm", "engine")
    return {
        "dataset-name": "random",
        "random-ids": True,
        "tokenize-on-client": takes_ids,
        "random-input-len": load.input_tokens,
        "random-output-len": load.output_tokens,
        "random-range-ratio": load.range_ratio,
    }


def chat_template_refusals(load: Load) -> Iterator[str]:
    if load.chat_template and load.endpoint != "chat":
        yield f"benchmark.chat_template ({load.client} sends prompts as they are; use endpoint: chat)"


def output_tokens(load: Load) -> tuple[int, int]:
    spread = load.output_tokens * load.range_ratio
    return math.floor(load.output_tokens - spread), math.ceil(load.output_tokens + spread)


def read(folder: Path) -> Report:
    data = _load(folder / RESULT)
    if isinstance(accepted := data.get("avg_decoded_tokens_per_iter"), dict) and accepted.get("mean"):
        data["mean_avg_decoded_tokens_per_iter"] = accepted["mean"]
    metrics = usable({name: data[key] for name, key in _KEYS.items() if key in data})
    read_in, generated = count(data.get("total_input_tokens")), count(data.get("total_output_tokens"))
    shortest = min((count(length) or 0 for length in _each_request(data, "output_lens")), default=None)
    flaws = (*_first_error(data), *_failed_warm_up(folder / _WARM_UP))
    return Report(folder / RESULT, data["completed"], read_in, generated, metrics, None, flaws, shortest)


def usable(stated: Mapping[str, object]) -> dict[str, float]:
    """Without streaming the client gives a TTFT of -1 s, and computes its TPOT from that."""
    metrics = {name: number for name, value in stated.items() if (number := figure(value)) is not None}
    if "mean_ttft_ms" in stated and "mean_ttft_ms" not in metrics:
        return {name: value for name, value in metrics.items() if not re.search("_(tpot|itl)_", name)}
    return metrics


def _load(path: Path) -> dict[str, Any]:
    """Without every token's latency and text, which take gigabytes in a large run."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        start = text.find(b'"itls": [')
        end = text.rfind(b'"errors": [', start) if start >= 0 else -1
        data = json.loads(text[:start] + text[end:] if end >= 0 else text[:])
    if not isinstance(data, dict) or (completed := count(data.get("completed"))) is None:
        raise ValueError("it has no count of completed requests")
    return {**data, "completed": completed}


def _each_request(data: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(values := data.get(key, []), list):
        raise ValueError(f"its {key} are no list")
    return values


def _first_error(data: dict[str, Any]) -> Iterator[str]:
    if error := next(filter(None, _each_request(data, "errors")), None):
        last_line = str(error).strip().rpartition("\n")[2]
        yield f"the first error is {last_line[:200]!r}"


def _failed_warm_up(path: Path) -> Iterator[str]:
    if path.exists() and (data := _load(path))["completed"] != data.get("num_prompts"):
        yield f"{data['completed']} of {count(data.get('num_prompts')) or 'the'} warm-up requests succeeded"


CLIENT = Client(
    _program,
    read,
    output_tokens,
    done_log=r"Benchmarking:.*\| *(\d+)/\d+",
    failed_log=r"Total failed requests: *[1-9]",
    counts=(RESULT, r'"completed": (\d+),', r'"total_output_tokens": (\d+),'),
    refusals=chat_template_refusals,
)

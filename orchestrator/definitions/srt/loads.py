"""The `benchmark` section of an srt-slurm recipe as native loads."""

from __future__ import annotations

from orchestrator.definitions.foreign_settings import COUNT, FLAG, FROM_ZERO, NUMBER, POSITIVE, TEXT, Settings
from orchestrator.definitions.native.schemas import check
from orchestrator.definitions.native.tree import Map, listed, merge
from orchestrator.spelling import nearest

_OTHER_TYPES = (
    *("manual", "custom", "sglang-bench", "trace-replay", "mooncake-router", "router"),
    *("gpqa", "gsm8k", "mmlu", "longbenchv2", "lm-eval"),
)


def loads(benchmark: Settings, client_folder: str | None) -> list[Map]:
    kind = benchmark.get("type", TEXT, "manual")
    load = Map({"client": "sa-bench", "input_tokens": 1024, "output_tokens": 1024})
    load["env"] = merge({"SA_BENCH_DIR": client_folder}, benchmark.mapping("env"))
    if kind != "sa-bench":
        guess = "".join(f"; did you mean {near}?" for near in nearest(kind, ("sa-bench", *_OTHER_TYPES)))
        why = (
            "stagectl runs only sa-bench" if kind in _OTHER_TYPES else f"no such benchmark type exists{guess}"
        )
        benchmark.refuse(
            "type", f"{why if benchmark.get('type') else 'none is given'}; the plan shows one request"
        )
        benchmark.ignore(*benchmark.data)
        return [merge(load, {"concurrency": 1})]
    if benchmark.get("dataset_name", TEXT, "random") == "custom":
        load["dataset"] = benchmark.require("dataset_path", TEXT, "unknown")
        benchmark.copy(load, input_tokens="isl", output_tokens="osl")
        if not benchmark.get("osl"):
            benchmark.refuse("dataset_name", "without osl, the generated tokens cannot be checked")
    else:
        load["input_tokens"], load["output_tokens"] = (
            benchmark.require(k, POSITIVE, 1) for k in ("isl", "osl")
        )
        if benchmark.get("dataset_name", TEXT, "random") != "random":
            benchmark.refuse("dataset_name", "it may be random or custom")
    load |= {"rounds": 10, "range_ratio": 0.8, "chat_template": True, "args": _args(benchmark) or None}
    benchmark.copy(load, rounds="num_prompts_mult", range_ratio="random_range_ratio", request_rate="req_rate")
    benchmark.copy(load, chat_template="use_chat_template")
    benchmark.refuse_if_set(
        "stagectl does not slow the workers down", "slow_down_sleep_time", "slow_down_wait_time"
    )
    if benchmark.get("random_range_ratio", NUMBER) == 0:
        benchmark.refuse("random_range_ratio", FROM_ZERO)
    benchmark.ignore("stream_output", "ttft_threshold_ms", "itl_threshold_ms")
    warm = benchmark.get("num_warmup_mult", COUNT, 2)
    return [
        merge(load, {"concurrency": level, "warmup": level * warm}) for level in _concurrencies(benchmark)
    ]


def _args(benchmark: Settings) -> list[str]:
    tokenizer = benchmark.get("custom_tokenizer", TEXT)
    reuse = benchmark.get("reuse_http_connections", FLAG)
    return [
        *(["--custom-tokenizer", tokenizer] if tokenizer else []),
        *(["--reuse-http-connections"] if reuse else []),
    ]


def _concurrencies(benchmark: Settings) -> list[int]:
    """4, "4x8", "4,8" from a sweep, or a list."""
    written = benchmark.require("concurrencies", {}, 1)
    words = [word for item in listed(written) for word in str(item).lower().replace(",", "x").split("x")]
    schema = {"type": "array", "items": POSITIVE, "minItems": 1}
    levels, problems, _ = check(words, schema, "benchmark.concurrencies", benchmark.place("concurrencies"))
    benchmark.notes.problems += problems
    return [1] if problems else list(levels)

"""The `benchmark` section of an srt-slurm recipe as native loads."""

from __future__ import annotations

from orchestrator.definitions.foreign_settings import (
    COUNT,
    FLAG,
    NUMBER,
    POSITIVE,
    TEXT,
    ZERO_RATIO,
    ForeignSection,
)
from orchestrator.definitions.native import schemas
from orchestrator.definitions.native.compose import MAX_LOADS
from orchestrator.definitions.native.tree import Map, listed, merge
from orchestrator.spelling import nearest

_OTHER_TYPES = (
    *("manual", "custom", "sglang-bench", "trace-replay", "mooncake-router", "router"),
    *("gpqa", "gsm8k", "mmlu", "longbenchv2", "lm-eval"),
)


def loads(benchmark: ForeignSection, client_folder: str | None) -> list[Map]:
    """One load for each concurrency, with srt-slurm's defaults. `client_folder` holds sa-bench."""
    load = Map({"client": "sa-bench", "input_tokens": 1024, "output_tokens": 1024})
    kind = benchmark.get("type", TEXT, "manual")
    load["env"] = merge({"SA_BENCH_DIR": client_folder}, benchmark.mapping("env"))
    if kind != "sa-bench":
        _refuse_type(benchmark, kind)
        return [merge(load, {"concurrency": 1})]
    _add_prompts(benchmark, load)
    load["reuse_prompts"] = True  # srt-slurm gives every run of sa-bench the same seed
    load |= {"rounds": 10, "range_ratio": 0.8, "chat_template": True, "args": _args(benchmark) or None}
    benchmark.copy(load, rounds="num_prompts_mult", range_ratio="random_range_ratio", request_rate="req_rate")
    benchmark.copy(load, chat_template="use_chat_template")
    why = "stagectl does not slow the workers down"
    benchmark.refuse_if_set(why, "slow_down_sleep_time", "slow_down_wait_time")
    if benchmark.get("random_range_ratio", NUMBER) == 0:
        benchmark.refuse("random_range_ratio", ZERO_RATIO)
    benchmark.ignore("stream_output", "ttft_threshold_ms", "itl_threshold_ms")
    warmup_rounds = benchmark.get("num_warmup_mult", COUNT, 2)
    return [
        merge(load, {"concurrency": concurrency, "warmup": concurrency * warmup_rounds})
        for concurrency in _concurrencies(benchmark)
    ]


def _refuse_type(benchmark: ForeignSection, kind: str) -> None:
    if not benchmark.get("type"):
        why = "none is given"
    elif kind in _OTHER_TYPES:
        why = "stagectl runs only sa-bench"
    else:
        why = "no such benchmark type exists"
        if near := nearest(kind, ("sa-bench", *_OTHER_TYPES)):
            why += f"; did you mean {near[0]}?"
    benchmark.refuse("type", f"{why}; the plan shows one request")
    benchmark.ignore(*benchmark.data)


def _add_prompts(benchmark: ForeignSection, load: Map) -> None:
    dataset = benchmark.get("dataset_name", TEXT, "random")
    if dataset == "custom":
        load["dataset"] = benchmark.require("dataset_path", TEXT, "unknown")
        benchmark.copy(load, input_tokens="isl", output_tokens="osl")
        if not benchmark.get("osl"):
            benchmark.refuse("dataset_name", "without osl, the generated tokens cannot be checked")
        return
    load["input_tokens"] = benchmark.require("isl", POSITIVE, 1)
    load["output_tokens"] = benchmark.require("osl", POSITIVE, 1)
    if dataset != "random":
        benchmark.refuse("dataset_name", "it may be random or custom")


def _args(benchmark: ForeignSection) -> list[str]:
    args = []
    if tokenizer := benchmark.get("custom_tokenizer", TEXT):
        args += ["--custom-tokenizer", tokenizer]
    if benchmark.get("reuse_http_connections", FLAG):
        args.append("--reuse-http-connections")
    return args


def _concurrencies(benchmark: ForeignSection) -> list[int]:
    """The concurrencies, which are written as 4, as "4x8", as "4,8" by a sweep, or as a list."""
    written = benchmark.require("concurrencies", {}, 1)
    words = [word for item in listed(written) for word in str(item).lower().replace(",", "x").split("x")]
    if len(words) > MAX_LOADS:
        message = f"benchmark.concurrencies gives {len(words):,} loads, and the limit is {MAX_LOADS:,}"
        benchmark.report("concurrencies", message, "drop some, or split the recipe")
        return [1]
    schema = {"type": "array", "items": POSITIVE, "minItems": 1}
    checked = schemas.check(words, schema, "benchmark.concurrencies", benchmark.place("concurrencies"))
    benchmark.notes.problems += checked.problems
    return [1] if checked.problems else list(checked.data)

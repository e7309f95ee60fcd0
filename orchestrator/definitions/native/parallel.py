"""How many GPUs an engine's parallel sizes take, and which sizes cannot work."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

# For each engine and kind of parallelism, the names of its size, with _ for -.
SIZE_KEYS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "trtllm": {
        "tensor": ("tensor_parallel_size",),
        "pipeline": ("pipeline_parallel_size",),
        "context": ("context_parallel_size",),
        "expert": ("moe_expert_parallel_size",),
        "world": ("world_size",),
        "expert_tensor": ("moe_tensor_parallel_size",),
    },
    "sglang": {
        "tensor": ("tensor_parallel_size", "tp_size", "tp"),
        "pipeline": ("pipeline_parallel_size", "pp_size"),
        "data": ("data_parallel_size", "dp_size", "dp"),
        "expert": ("expert_parallel_size", "ep_size", "ep"),
        "attention": ("attention_data_parallel_size", "attn_dp_size"),
    },
    "vllm": {
        "tensor": ("tensor_parallel_size",),
        "pipeline": ("pipeline_parallel_size",),
        "context": ("prefill_context_parallel_size",),
        "data": ("data_parallel_size",),
    },
}
_KIND_OF = {
    engine: {key: kind for kind in kinds for name in kinds[kind] for key in (name, name.replace("_", "-"))}
    for engine, kinds in SIZE_KEYS.items()
}


class Size(NamedTuple):
    key: str
    ranks: int

    def __str__(self) -> str:
        return f"{self.key} {self.ranks}"


def sizes(engine: str, config: Mapping[str, Any]) -> dict[str, Size]:
    """The sizes that `config` states. An expert size of -1 leaves the choice to the engine."""
    stated = ((kind, key, config[key]) for key, kind in _KIND_OF.get(engine, {}).items() if key in config)
    return {kind: Size(key, ranks) for kind, key, ranks in stated if isinstance(ranks, int) and ranks > 0}


def _attention_dp(config: Mapping[str, Any]) -> bool:
    """SGLang also turns it on by itself, for context-parallel prefill."""
    keys = ("enable-dp-attention", "enable-nsa-prefill-context-parallel")
    return any(config.get(key) or config.get(key.replace("-", "_")) for key in keys)


def factors(engine: str, config: Mapping[str, Any]) -> list[Size]:
    """The sizes whose product is a worker's GPUs. Experts and SGLang's attention replicas reuse ranks."""
    stated = sizes(engine, config)
    kinds = ("tensor", "pipeline", "context") + (() if _attention_dp(config) else ("data",))
    return [stated["world"]] if "world" in stated else [stated[kind] for kind in kinds if kind in stated]


def gpus(engine: str, config: Mapping[str, Any]) -> int:
    return math.prod(size.ranks for size in factors(engine, config))


def arithmetic(engine: str, config: Mapping[str, Any]) -> str:
    terms = [size for size in factors(engine, config) if size.ranks > 1]
    product = " x ".join(map(str, terms)) or "no parallel size above 1"
    return f"{product} = {gpus(engine, config)}" if len(terms) > 1 else product


def impossible(engine: str, config: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """The key, the arithmetic and the fix of each size that the engine would refuse."""
    stated = sizes(engine, config)
    split = [stated[kind] for kind in ("tensor", "context") if kind in stated]
    ranks = math.prod(size.ranks for size in split)
    whole = " x ".join(str(size) for size in split if size.ranks > 1) or "tensor_parallel_size 1"
    inner = ["expert", "expert_tensor", "attention", *(["data"] if _attention_dp(config) else [])]
    uneven = [stated[kind] for kind in inner if kind in stated and ranks % stated[kind].ranks]
    for size in uneven:
        yield size.key, f"{size} does not divide {whole}", f"make it a divisor of {ranks}"
    if not uneven and "expert" in stated and "expert_tensor" in stated:
        expert, tensor = stated["expert"], stated["expert_tensor"]
        if expert.ranks * tensor.ranks != ranks:
            message = f"{expert} x {tensor} = {expert.ranks * tensor.ranks}, which is not {whole}"
            yield tensor.key, message, f"set {tensor.key} to {ranks // expert.ranks}, or remove it"

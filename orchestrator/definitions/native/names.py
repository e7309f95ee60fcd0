"""Names: patterns over them, and what a stage's name spells."""

from __future__ import annotations

import re

_TOKENS = (
    r"(?P<gpus>\d{1,9})_GPUs",
    r"(?P<nodes>\d{1,9})_Nodes",
    r"CTX(?P<ctx_workers>\d{1,9})-NODE(?P<ctx_nodes>\d{1,9})-GPU(?P<ctx_gpus>\d{1,9})",
    r"GEN(?P<gen_workers>\d{1,9})-NODE(?P<gen_nodes>\d{1,9})-GPU(?P<gen_gpus>\d{1,9})",
    r"Node(?P<agg_nodes>\d{1,9})-GPU(?P<agg_gpus>\d{1,9})",
)
_SPELLED = re.compile(rf"(?<![^-])(?:{'|'.join(_TOKENS)})(?![^-])")
_BACKENDS = {"pytorch", "cpp", "tensorrt", "triton", "autodeploy"}


def spelled(name: str) -> dict[str, int]:
    """The counts in a name of TensorRT-LLM's form, such as `gpus`, `nodes` and `gen_workers`."""
    groups = (found.groupdict() for found in _SPELLED.finditer(name))
    return {key: int(count) for group in groups for key, count in group.items() if count}


def backends(name: str) -> set[str]:
    """The backends in a name of TensorRT-LLM's form, in lower case."""
    return _BACKENDS & set(name.lower().split("-"))


def matches(pattern: str, name: str) -> bool:
    """Whether the whole name fits a pattern in which `*` is the only wildcard.

    No regular expression is used, since patterns come from comments and could make one run for ever.
    """
    first, *middle = pattern.split("*")
    if not middle:
        return pattern == name
    last = middle.pop()
    position = len(first)
    end = len(name) - len(last)
    for part in middle:
        position = name.find(part, position, max(end, 0))
        if position < 0:
            return False
        position += len(part)
    return position <= end and name.startswith(first) and name.endswith(last)

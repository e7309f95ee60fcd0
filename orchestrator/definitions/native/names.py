"""Names: patterns over them, the nearest to a wrong one, and what a stage's name spells."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable

_TOKENS = (
    r"(?P<gpus>\d{1,9})_GPUs",
    r"(?P<nodes>\d{1,9})_Nodes",
    r"CTX(?P<ctx_workers>\d{1,9})-NODE(?P<ctx_nodes>\d{1,9})-GPU(?P<ctx_gpus>\d{1,9})",
    r"GEN(?P<gen_workers>\d{1,9})-NODE(?P<gen_nodes>\d{1,9})-GPU(?P<gen_gpus>\d{1,9})",
    r"Node(?P<agg_nodes>\d{1,9})-GPU(?P<agg_gpus>\d{1,9})",
)
_SPELLED = re.compile(rf"(?<![^-])(?:{'|'.join(_TOKENS)})(?![^-])")
_BACKENDS = {"pytorch", "cpp", "tensorrt", "triton", "autodeploy"}
_SHORTLIST = 50


def spelled(name: str) -> dict[str, int]:
    """The counts in a name of TensorRT-LLM's form, such as `gpus`, `nodes` and `gen_workers`."""
    groups = (found.groupdict() for found in _SPELLED.finditer(name))
    return {key: int(count) for group in groups for key, count in group.items() if count}


def backends(name: str) -> set[str]:
    """The backends in a name of TensorRT-LLM's form, in lower case."""
    return _BACKENDS & set(name.lower().split("-"))


def nearest(word: str, choices: Iterable[str], count: int = 1, cutoff: float = 0.6) -> list[str]:
    """difflib takes a millisecond for a long name, so it sees only those that share most with the word."""
    import difflib

    word, folded = word.lower()[:300], {choice.lower(): choice for choice in choices}
    pieces = {word[start : start + 3] for start in range(len(word))}
    shortlist = heapq.nlargest(
        _SHORTLIST, folded, key=lambda choice: (sum(map(choice.__contains__, pieces)), -len(choice))
    )
    return [folded[near] for near in difflib.get_close_matches(word, shortlist, count, cutoff)]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Empty where nothing is near."""
    return "".join(f"did you mean {near!r}?" for near in nearest(word, choices))


def matches(pattern: str, name: str) -> bool:
    """`*` is the only wildcard. No regular expression is used, since patterns come from comments."""
    first, *middle = pattern.split("*")
    if not middle:
        return pattern == name
    last = middle.pop()
    position, end = len(first), len(name) - len(last)
    for part in middle:
        position = name.find(part, position, max(end, 0))
        if position < 0:
            return False
        position += len(part)
    return position <= end and name.startswith(first) and name.endswith(last)

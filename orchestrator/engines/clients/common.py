"""What holds for every client that times streamed requests."""

from __future__ import annotations

import math
from collections.abc import Iterator

from orchestrator.engines.api import Provided
from orchestrator.engines.objections import Refusal
from orchestrator.model.stage import Load

LATENCIES = ("ttft", "tpot", "itl", "e2el")
STATISTICS = ("mean", "median", "p99")


def latency_metrics(*latencies: str) -> list[str]:
    """The names of all statistics of these latencies."""
    return [f"{statistic}_{latency}_ms" for latency in latencies for statistic in STATISTICS]


def without_untimed(provided: Provided, *, streaming: bool, most_tokens: int) -> Provided:
    """Take out the latencies of which a load yields no sample."""
    if not streaming:
        why = "without streaming the client cannot time single tokens"
        return provided.without(latency_metrics("ttft", "tpot", "itl"), why)
    if most_tokens < 2:
        why = "a request generates one token, so there is no time between tokens"
        return provided.without(latency_metrics("tpot", "itl"), why)
    return provided


def lengths_around_stated(load: Load) -> tuple[int, int]:
    """The least and the most output tokens, where `range_ratio` spreads them to both sides."""
    spread = load.output_tokens * load.range_ratio
    return math.floor(load.output_tokens - spread), math.ceil(load.output_tokens + spread)


def refuse_chat_template(load: Load) -> Iterator[Refusal]:
    """The refusal of a client that cannot apply a chat template itself."""
    if load.chat_template and load.endpoint != "chat":
        why = f"{load.client} sends prompts as they are; use endpoint: chat"
        yield Refusal("benchmark.chat_template", why)

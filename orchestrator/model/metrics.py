"""The metrics that a measurement can hold and a gate can name."""

from __future__ import annotations

from typing import NamedTuple


class Metric(NamedTuple):
    """How a metric is shown, and which way is better."""

    label: str
    unit: str
    higher_is_better: bool


_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "end-to-end latency"}

METRICS = {
    "output_tokens_per_s": Metric("output throughput", "tok/s", True),
    "total_tokens_per_s": Metric("total throughput", "tok/s", True),
    "requests_per_s": Metric("request throughput", "req/s", True),
    "user_tokens_per_s": Metric("speed per user", "tok/s", True),
    "output_tokens_per_s_per_gpu": Metric("output throughput per GPU", "tok/s", True),
    "accepted_length": Metric("tokens decoded per iteration", "tok", True),
    "duration_s": Metric("duration", "s", False),
    **{
        f"{statistic}_{key}_ms": Metric(f"{statistic} {label}", "ms", False)
        for key, label in _LATENCIES.items()
        for statistic in ("mean", "median", "p99")
    },
    **{
        f"{statistic}_device_step_ms": Metric(f"{statistic} device step time", "ms", False)
        for statistic in ("mean", "median", "std", "p75", "p99")
    },
}


def main_metric(mode: str) -> str:
    """The metric that every load of a benchmark mode must give, and that its default gate looks at."""
    if mode.startswith("gen_only"):
        return "mean_device_step_ms"
    return "total_tokens_per_s" if mode == "ctx_only" else "output_tokens_per_s"

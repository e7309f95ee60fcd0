"""The client's result, as its JSON file and as its table."""

import math
import time
from argparse import Namespace
from typing import Any

from .model import Load, Outcome

TOTALS = {
    "Benchmark duration (s)": "duration",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Request throughput (req/s)": "request_throughput",
    "Output token throughput (tok/s)": "output_throughput",
    "Total Token throughput (tok/s)": "total_token_throughput",
    "User throughput (tok/s)": "user_throughput",
}
LATENCIES = {
    "ttft": "Time to First Token",
    "tpot": "Time per Output Token (excl. 1st token)",
    "itl": "Inter-token Latency",
    "e2el": "End-to-end Latency",
}
STATISTICS = {"mean": "Mean", "median": "Median", "std": "Std Dev", "min": "Min", "max": "Max"}
DECODED = "avg_decoded_tokens_per_iter"


def figures(load: Load, duration: float, outcomes: list[Outcome], options: Namespace) -> dict[str, Any]:
    good = [outcome for outcome in outcomes if not outcome.error]
    if options.non_streaming:
        good = [outcome._replace(first_token=outcome.ended) for outcome in good]
    percentiles = [float(text) for text in options.metric_percentiles.split(",")]
    decoded = statistics([outcome.tokens_per_step for outcome in good], percentiles, extremes=True)
    speeds = [load.output_tokens / max(outcome.ended - outcome.sent, 1e-6) for outcome in good]
    result = {
        "simulated": True,
        "date": time.strftime("%Y%m%d-%H%M%S"),
        "backend": options.backend,
        "model_id": options.model,
        "tokenizer_id": options.tokenizer or options.model,
        "num_prompts": load.requests,
        "duration": duration,
        "completed": len(good),
        "total_input_tokens": len(good) * load.input_tokens,
        "total_output_tokens": len(good) * load.output_tokens,
        "request_throughput": len(good) / duration,
        "request_goodput:": None,
        "output_throughput": len(good) * load.output_tokens / duration,
        "total_token_throughput": len(good) * (load.input_tokens + load.output_tokens) / duration,
        "user_throughput": sum(speeds) / max(len(speeds), 1),
        DECODED: {name: decoded[name] for name in STATISTICS}
        | {"percentiles": [[p, decoded[f"p{p:g}"]] for p in percentiles]},
        "request_rate": load.rate if load.rate < math.inf else "inf",
        "burstiness": load.burstiness,
        "max_concurrency": options.max_concurrency or None,
    }
    if good:
        result |= {f"{name}_{DECODED}": value for name, value in decoded.items()}
    for metric, samples in latencies_ms(good, load.output_tokens).items():
        if metric in options.percentile_metrics.split(","):
            result |= {f"{name}_{metric}_ms": v for name, v in statistics(samples, percentiles).items()}
    return result


def latencies_ms(good: list[Outcome], tokens: int) -> dict[str, list[float]]:
    per_token = [1000 * (outcome.ended - outcome.first_token) / max(tokens - 1, 1) for outcome in good]
    return {
        "ttft": [1000 * (outcome.first_token - outcome.sent) for outcome in good],
        "tpot": per_token,
        "itl": [each * outcome.tokens_per_step for each, outcome in zip(per_token, good, strict=True)],
        "e2el": [1000 * (outcome.ended - outcome.sent) for outcome in good],
    }


def statistics(samples: list[float], percentiles: list[float], extremes: bool = False) -> dict[str, float]:
    ordered = sorted(samples) or [0.0]

    def percentile(p: float) -> float:
        position = (len(ordered) - 1) * p / 100
        low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
        return low + (high - low) * (position % 1)

    mean = math.fsum(ordered) / len(ordered)
    deviation = math.sqrt(math.fsum((sample - mean) ** 2 for sample in ordered) / len(ordered))
    return (
        {"mean": mean, "median": percentile(50), "std": deviation}
        | ({"min": ordered[0], "max": ordered[-1]} if extremes else {})
        | {f"p{p:g}": percentile(p) for p in percentiles}
    )


def table(result: dict[str, Any]) -> list[str]:
    failed = result["num_prompts"] - result["completed"]
    lines = [
        f"{' Serving Benchmark Result ':=^50}",
        _row("Total requests", result["num_prompts"]),
        _row("Successful requests", result["completed"]),
        _row("Failed requests", failed),
        *(_row(label, result[key]) for label, key in TOTALS.items()),
    ]
    if failed:
        lines += [f"{'!FAILED REQUESTS!':=^63}", f"Total failed requests: {failed}"]
        lines += [f"{'!CHECK LOG FOR ERRORS!':=^63}"]
    lines += _section(result, "Avg Decoded Tokens per Iter", DECODED, "Avg Decoded Tokens per Iter")
    for metric, title in LATENCIES.items():
        lines += _section(result, title, f"{metric}_ms", f"{metric.upper()} (ms)")
    return [*lines, "=" * 50]


def _section(result: dict[str, Any], title: str, suffix: str, label: str) -> list[str]:
    values = {key.partition("_")[0]: value for key, value in result.items() if key.endswith(f"_{suffix}")}
    rows = [_row(f"{STATISTICS.get(name, name.upper())} {label}", value) for name, value in values.items()]
    return [f"{title:-^50}", *rows] if rows else []


def _row(label: str, value: float) -> str:
    return f"{label + ':':<40} {value:<10{'.2f' if isinstance(value, float) else ''}}"

"""Whether a client's figures may be believed: requests, tokens and rates against the plan and each other."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Mapping

from orchestrator.engines.api import Report
from orchestrator.model.plan import LoadPlan
from orchestrator.model.result import Proof
from orchestrator.verdicts.checks.findings import Finding, failed, passed, unknown

_ROUNDING = 0.005  # clients print two decimals
_SLACK = 1e-4


def check(load: LoadPlan, report: Report, source: Proof, suffix: str = "") -> list[Finding]:
    """`suffix` tells the loads of a sweep apart."""
    requests = _requests(f"requests{suffix}", load, report, source)
    if requests.reason:
        return [requests, unknown(f"tokens and rates{suffix}", "not meaningful, since requests failed")]
    return [
        requests,
        _tokens(f"tokens{suffix}", load, report, source),
        _rates(f"rates{suffix}", report, source),
    ]


def _requests(name: str, load: LoadPlan, report: Report, source: Proof) -> Finding:
    count = f"{report.succeeded} of {load.requests} requests succeeded"
    if report.succeeded > load.requests:
        return failed(name, "invalid_metric", f"{count}: the client did not run the plan", [source])
    if report.succeeded < load.requests or report.flaws:
        return failed(name, "failed_requests", "; ".join((count, *report.flaws)), [source])
    return passed(name, count, [source])


def _tokens(name: str, load: LoadPlan, report: Report, source: Proof) -> Finding:
    least, most = (load.requests * tokens for tokens in load.output_tokens)
    planned = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    if report.output_tokens is None:
        return failed(name, "invalid_metric", "the client gives no count of generated tokens", [source])
    if report.shortest is not None and report.shortest < load.output_tokens[0]:
        message = (
            f"a request generated {report.shortest:,} tokens, of at least {load.output_tokens[0]:,} planned"
        )
        return failed(
            name, "invalid_metric", message, [source], advice="look for streams that were cut short"
        )
    detail = f"{report.output_tokens:,} tokens were generated, and {planned} planned"
    if least <= report.output_tokens <= most:
        return passed(name, detail, [source])
    advice = (
        "look for streams that were cut short; with a dataset, output_tokens and range_ratio must describe it"
    )
    return failed(name, "invalid_metric", detail, [source], advice=advice)


def _rates(name: str, report: Report, source: Proof) -> Finding:
    duration = report.metrics.get("duration_s", 0)
    if duration <= _ROUNDING or "output_tokens_per_s" not in report.metrics:
        return failed(name, "invalid_metric", "the client gives no duration or no output rate", [source])
    tokens = (report.input_tokens, report.output_tokens)
    counts = {
        "output_tokens_per_s": report.output_tokens,
        "total_tokens_per_s": None if None in tokens else sum(filter(None, tokens)),
        "requests_per_s": report.succeeded,
    }
    for metric, count in counts.items():
        if (rate := report.metrics.get(metric)) is None:
            continue
        if count is None:
            return failed(name, "invalid_metric", f"the client gives no counts for its {metric}", [source])
        if not _follows(rate, count, duration):
            message = f"{metric} is {rate:.2f}, but {count:,} / {duration:.2f} s = {count / duration:.2f}"
            return failed(name, "invalid_metric", message, [source])
    return passed(name, f"the rates follow from the counts and {duration:,.2f} s", [source])


def _follows(rate: float, count: int, duration: float) -> bool:
    lowest = count / (duration + _ROUNDING) * (1 - _SLACK) - _ROUNDING
    highest = count / (duration - _ROUNDING) * (1 + _SLACK) + _ROUNDING
    return lowest <= rate <= highest


def metrics(report: Report, gpus: int) -> dict[str, float]:
    """The client's metrics, and those that follow from them."""
    found = dict(report.metrics)
    if found.get("duration_s", 0) > _ROUNDING:  # two decimals would turn 0.0975 into 0.10
        found["requests_per_s"] = report.succeeded / found["duration_s"]
    if "output_tokens_per_s" in found and gpus:
        found["output_tokens_per_s_per_gpu"] = found["output_tokens_per_s"] / gpus
    return found


def step_metrics(workers: Iterable[Mapping[float, int]]) -> dict[str, float]:
    """Each worker's statistics of device step time, averaged. Nothing, if a worker shows no step."""
    each = [_statistics(collections.Counter(times)) if times else {} for times in workers]
    if not each or not all(each):
        return {}
    return {f"{key}_device_step_ms": sum(one[key] for one in each) / len(each) for key in each[0]}


def _statistics(times: collections.Counter[float]) -> dict[str, float]:
    """From counts, because a long run has millions of steps and few distinct times."""
    count, values = times.total(), sorted(times)
    reached = list(zip(itertools.accumulate(times[value] for value in values), values, strict=True))

    def quantile(share: float) -> float:
        position = share * (count - 1)
        low, high = (
            next(v for n, v in reached if n > i) for i in (math.floor(position), math.ceil(position))
        )
        return low + (high - low) * (position % 1)

    mean = sum(value * n for value, n in times.items()) / count
    std = math.sqrt(sum(n * (value - mean) ** 2 for value, n in times.items()) / max(count - 1, 1))
    return {"mean": mean, "median": quantile(0.5), "std": std, "p75": quantile(0.75), "p99": quantile(0.99)}

"""What the clients compute from their requests' outcomes."""

import math

from .model import Outcome


def latencies_ms(good: list[Outcome], tokens: int) -> dict[str, dict[str, float]]:
    per_token = [(outcome.ended - outcome.first_token) / max(tokens - 1, 1) for outcome in good]
    seconds = {
        "ttft": [outcome.first_token - outcome.sent for outcome in good],
        "tpot": per_token,
        "itl": [each * outcome.tokens_per_step for each, outcome in zip(per_token, good, strict=True)],
        "e2el": [outcome.ended - outcome.sent for outcome in good],
    }
    return {name: _statistics([1000 * sample for sample in samples]) for name, samples in seconds.items()}


def user_speed(good: list[Outcome], tokens: int) -> float:
    return mean([tokens / max(outcome.ended - outcome.sent, 1e-6) for outcome in good])


def mean(samples: list[float]) -> float:
    return math.fsum(samples) / max(len(samples), 1)


def _statistics(samples: list[float]) -> dict[str, float]:
    ordered = sorted(samples) or [0.0]

    def quantile(share: float) -> float:
        position = (len(ordered) - 1) * share
        low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
        return low + (high - low) * (position % 1)

    return {"mean": mean(ordered), "median": quantile(0.5), "p99": quantile(0.99)}

"""Student's t quantile, so that a verdict need not wait for SciPy to load."""

from __future__ import annotations

import functools
import math

_HALVINGS = 55  # more than a float has bits


@functools.cache
def quantile(probability: float, freedom: int) -> float:
    """The value that t stays below with `probability`, which is at least one half.

    It bisects on the angle whose tangent is t / sqrt(freedom), because that lies in a finite range.
    """
    low, high = 0.0, math.pi / 2
    for _ in range(_HALVINGS):
        angle = (low + high) / 2
        if _central_probability(angle, freedom) < 2 * probability - 1:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _central_probability(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) tan(angle)), which is a finite series for whole degrees of freedom."""
    cosine = math.cos(angle)
    first_power = freedom % 2
    term = cosine**first_power
    total = 0.0
    for power in range(first_power, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    if freedom % 2 == 0:
        return math.sin(angle) * total
    return (angle + math.sin(angle) * total) * 2 / math.pi

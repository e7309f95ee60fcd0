"""Student's t distribution, so that a verdict need not wait for SciPy to load."""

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


def below(value: float, freedom: int) -> float:
    """The probability that t is below `value`."""
    return (1 + _central_probability(math.atan(value / math.sqrt(freedom)), freedom)) / 2


def density(value: float, freedom: int) -> float:
    """The probability density of t at `value`."""
    return _peak(freedom) * math.pow(1 + value * value / freedom, -(freedom + 1) / 2)


@functools.cache
def _peak(freedom: int) -> float:
    return math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)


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

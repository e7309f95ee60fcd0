"""The scatter between runs of the same code, and the intervals that it leaves around a figure."""

from __future__ import annotations

import math
from dataclasses import dataclass

QUIETEST = 0.005  # runs that seem quieter are not trusted to stay so
FROM_ZERO = 1e8  # percent: it stands for a change from zero, which has no size


def percent_of(log_ratio: float) -> float:
    """The change in percent that the logarithm of a ratio stands for."""
    return min(100 * math.expm1(min(log_ratio, 700)), FROM_ZERO)


@dataclass(frozen=True)
class Noise:
    """The standard deviation between runs. The default is a guess, which a few runs outweigh."""

    sigma: float = 0.03  # of the figures' logarithms
    dof: int = 2
    known: bool = False  # from history

    def pooled(self, squares: float, dof: int) -> tuple[float, int]:
        """Sigma and its degrees of freedom, after further runs that left this sum of squared residuals."""
        total_dof = self.dof + dof
        return math.sqrt((self.dof * self.sigma**2 + squares) / total_dof), total_dof


@dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval."""

    value: float
    low: float
    high: float

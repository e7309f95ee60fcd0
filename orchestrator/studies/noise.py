"""The scatter between runs of the same code, and the intervals that it leaves around a figure."""

from __future__ import annotations

import math
from dataclasses import dataclass

from orchestrator.reports import text

QUIETEST = 0.005  # runs that seem quieter are not trusted to stay so


@dataclass(frozen=True)
class Noise:
    """The default is a guess, which a few runs outweigh."""

    sigma: float = 0.03  # of logs
    dof: int = 2
    known: bool = False  # from history

    def pooled(self, squares: float, dof: int) -> tuple[float, int]:
        """Sigma and its degrees of freedom, after runs that left this sum of squared residuals."""
        return math.sqrt((self.dof * self.sigma**2 + squares) / (self.dof + dof)), self.dof + dof

    def __str__(self) -> str:
        if self.known:
            return f"{self.sigma:.1%} between runs, from {text.count(self.dof + 1, 'run')} in history"
        return "not in history, so assumed until runs are repeated"


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @classmethod
    def percent(cls, log_ratio: float, reach: float) -> Interval:
        return cls(*(100 * math.expm1(log_ratio + side * reach) for side in (0, -1, 1)))

    def as_change(self) -> str:
        return f"{text.percent(self.value)} (95% interval {self.low:+.1f}% to {self.high:+.1f}%)"

"""Made-up machines, and seeded searches on them, for the tests and benchmarks/hunts.py."""

import math
import random
from dataclasses import dataclass, replace
from statistics import stdev
from typing import NamedTuple

from orchestrator.statistics.noise import Noise
from orchestrator.statistics.scale import TOLERANCE
from orchestrator.studies.bisection.hypotheses import Reading
from orchestrator.studies.bisection.search import Search, SearchState, smallest_loss

MOST_RUNS = 50  # the default of --max-runs


@dataclass(frozen=True)
class Machine:
    """What a machine does to the logarithm of a figure."""

    sigma: float = 0.01
    strays: float = 0  # the share of runs
    stray_sizes: tuple[float, ...] = (0.15,)
    slows_by: tuple[float, ...] = (0,)  # one of these, from any of the first runs on
    slows_within: int = 14  # runs
    drifts_by: float = 0  # up to this much with each run, in either direction
    wanders_by: float = 0  # the step of a random walk

    def runs(self, rng):
        """Yields what it adds to each run."""
        slows_at = rng.randint(1, self.slows_within)
        slowing = math.log1p(-rng.choice(self.slows_by))
        slope = rng.uniform(-self.drifts_by, self.drifts_by)
        level = 0
        for number in range(10**6):
            level += slope + rng.gauss(0, self.wanders_by) + (slowing if number == slows_at else 0)
            stray = math.log1p(-rng.choice(self.stray_sizes)) if rng.random() < self.strays else 0
            yield rng.gauss(level + stray, self.sigma)


MACHINES = {
    "steady": Machine(),
    "one run in ten 15% slow": Machine(strays=0.1),
    "slows by 3% to 50%": Machine(slows_by=(0.03, 0.05, 0.15, 0.2, 0.3, 0.5)),
    "slows by 10%": Machine(slows_by=(0.1,)),
    "drifts by up to 1% a run": Machine(drifts_by=0.01),
    "wanders by 1% a run": Machine(wanders_by=0.01),
    "strays, slows and drifts": Machine(strays=0.1, slows_by=(0.05, 0.1, 0.2), drifts_by=0.005),
}


class Outcome(NamedTuple):
    state: SearchState
    rounds: list[tuple[int, ...]]  # the probes that led to it
    runs: int

    @property
    def culprits(self):
        return [loss.culprit for loss in self.state.losses]


def search_with(search, measure, most=MOST_RUNS):
    """Take a search to its end or its budget. `measure(position)` gives a reading, or None."""
    rounds = []
    while (state := search.state()).probes and len(search.readings) + len(state.probes) <= most:
        rounds.append(state.probes)
        for position in state.probes:
            value = measure(position)
            if value is None:
                search = replace(search, failures=(*search.failures, position))
            else:
                time = len(search.readings) + len(search.failures)
                reading = Reading(position, value, time, str(len(rounds)) if state.paired else None)
                search = replace(search, readings=(*search.readings, reading))
    return Outcome(state, rounds, len(search.readings))


def history_noise(rng, sigma, runs=20):
    """Noise as history would know it: estimated from earlier runs."""
    return Noise(stdev(rng.gauss(0, sigma) for _ in range(runs)), runs - 1, known=True)


def seeded_search(seed, machine, loss, known, size=64, **options):
    """The right culprits, and the outcome, of a search among `size` commits after the good one."""
    rng = random.Random(seed)
    culprit = rng.randint(1, size)
    noise = history_noise(rng, machine.sigma) if known else Noise()
    search = Search(size + 1, noise, smallest_loss(-math.log1p(-TOLERANCE), noise), **options)
    runs = machine.runs(rng)
    outcome = search_with(search, lambda position: next(runs) + math.log1p(-loss) * (position >= culprit))
    return [culprit] if loss else [], outcome

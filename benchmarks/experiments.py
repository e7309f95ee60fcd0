"""How often experiments are right, and what they cost, on made-up figures.

python -m benchmarks.experiments [FIRST_SEED]

The seeds are drawn anew each time, beyond those of the tests, so no constant can have been tuned on them.
"""

import random
import sys
import tempfile
from pathlib import Path

from tests.studies.pairs import design_with, noisy_experiments

TRIALS = 2000
MOST_FALSE = 0.05

first = int(sys.argv[1]) if sys.argv[1:] else random.SystemRandom().randrange(10**6, 10**9)
with tempfile.TemporaryDirectory() as scratch:
    design = design_with(Path(scratch))
print(f"{TRIALS} experiments of each kind, with seeds from {first}")
missed = False
for known in (True, False):
    for effect, sigma, disturbance in (
        *((0, sigma, {}) for sigma in (0.005, 0.02, 0.05, 0.1, 0.2)),
        (0, 0.01, {"strays": 0.1}),
        (0, 0.02, {"between_jobs": 0.1}),
        (-0.1, 0.02, {}),
        (-0.1, 0.01, {"between_jobs": 0.1}),
        (-0.48, 0.02, {}),
    ):
        seeds = range(first, first + TRIALS)
        shares, pairs = noisy_experiments(design, seeds, effect, sigma, known, **disturbance)
        first += TRIALS
        missed |= not effect and shares["worse"] + shares["better"] > MOST_FALSE
        conclusions = ", ".join(f"{share:.1%} {conclusion}" for conclusion, share in shares.most_common())
        noise = " ".join([f"{sigma:.1%} noise", *(f"{key}={value}" for key, value in disturbance.items())])
        print(
            f"{effect:+.0%} at {noise}, {'with' if known else 'no'} history: {conclusions}; {pairs:.1f} pairs"
        )
sys.exit(missed)

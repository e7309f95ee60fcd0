"""How often hunts and A/B tests are right, and how many runs they take, on seeded, made-up figures.

python benchmarks/hunts.py [TRIALS]
"""

import sys
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.experiments.simulation import ab_trials, halvings, noisy_hunts

trials = int(sys.argv[1]) if len(sys.argv) > 1 else 200
print(f"{trials} trials each; the noise is 2% unless stated")
for label, arguments in {
    "64 commits, step of 3x the noise, known from 20 runs": {"step": 0.06},
    "64 commits, no regression, noise known": {"step": 0},
}.items():
    right, runs = noisy_hunts(trials, **arguments)
    print(f"{label}: {right:.1%} right, {runs:.1f} runs on average")

rights, counts = zip(*halvings(trials), strict=True)
label = "512 commits, 51 unbuildable, 1550 to 800, 1% noise, no history"
print(f"{label}: {fmean(rights):.1%} right, {fmean(counts):.1f} runs on average, {max(counts)} at most")

for effect, sigma, known in (
    *((effect, 0.02, known) for known in (True, False) for effect in (0, -0.05, -0.1, -0.48)),
    *((0, sigma, False) for sigma in (0.05, 0.1)),
):
    shares, pairs = ab_trials(10 * trials, effect, sigma, known)
    verdicts = ", ".join(f"{share:.1%} {verdict}" for verdict, share in shares.items())
    noise = f"{sigma:.0%} noise, {'known' if known else 'unknown'}"
    print(f"A/B of {effect:+.0%} at {noise}: {verdicts}; {pairs:.1f} pairs")

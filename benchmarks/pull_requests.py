"""1,000 pull requests against a main that gains, loses and reverts: python -m benchmarks pull_requests

All figures are simulated. `_pull_requests.py` describes the project. The history is a real one, and starts
empty. Targets: no pull request that is 10% below both its base and the last recorded commit is green, at most
0.2% of the harmless ones are red, and the base is run at most 0.3 times for each, alone or in a pair.
"""

import sys
import tempfile
from collections import Counter

from benchmarks._pull_requests import Project

DAYS = 50
SEEDS = range(1, 4)


def show(name, score):
    count = score["pull requests"]
    print(
        f"{name}: green {score['below both green']} of {score['below both']} that are 10% below both, "
        f"and {score['below base green']} of {score['below base']} below the base alone; "
        f"red {score['harmless red']} of {score['harmless']} harmless; "
        f"undecided {score['undecided']}, {score['harmless undecided']} of them harmless; "
        f"for each, {score['base jobs'] / count:.3f} base jobs and {score['pairs'] / count:.3f} pairs",
        flush=True,
    )


def meets_targets(score):
    return (
        score["below both green"] == 0
        and score["harmless red"] <= 0.002 * score["harmless"]
        and score["base jobs"] + score["pairs"] <= 0.3 * score["pull requests"]
    )


missed = []
for noise in (0.01, 0.02):
    total = Counter()
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            score = Project(f"{folder}/history.sqlite", seed, noise, DAYS).play()
        name = f"{noise:.0%} noise, seed {seed}"
        show(name, score)
        total.update(score)
        if not meets_targets(score):
            missed.append(name)
    show(f"{noise:.0%} noise, all seeds", total)
sys.exit(f"missed a target: {'; '.join(missed)}" if missed else 0)

"""How often hunts and A/B tests are right, and what they cost, on made-up figures.

python -m benchmarks.hunts [FIRST_SEED]

The seeds are drawn anew each time, beyond those of the tests, so no constant can have been tuned on them.
"""

import os
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from orchestrator.reports.write import write_document
from orchestrator.studies.bisection import report
from orchestrator.studies.bisection.design import HuntRequest, freeze, read_patches
from orchestrator.studies.stage_under_test import StageOptions
from tests.studies.engine import history, write_stage
from tests.studies.simulation import ab_trials, halvings, noisy_hunts, play


def accuracy(first):
    def seeds(count):
        return range(first, first + count)

    print(f"Seeds from {first}; the noise is 2% unless stated")
    for label, count, arguments in (
        ("step of 3x the noise, known from 20 runs", 600, {"step": 0.06}),
        ("no regression, noise known", 300, {"step": 0}),
        ("no regression, noise unknown", 300, {"step": 0, "known": False}),
    ):
        right, runs = noisy_hunts(seeds(count), **arguments)
        print(f"{count} hunts of 64 commits, {label}: {right:.1%} right, {runs:.1f} runs on average")
    rights, counts = zip(*halvings(seeds(100)), strict=True)
    label = "100 hunts of 512 commits, 51 unbuildable, 1550 to 800, 1% noise, no history"
    print(f"{label}: {fmean(rights):.1%} right, {fmean(counts):.1f} runs on average, {max(counts)} at most")
    for effect, sigma, known in (
        *((effect, 0.02, known) for known in (True, False) for effect in (0, -0.05, -0.1, -0.48)),
        *((0, sigma, False) for sigma in (0.05, 0.1, 0.15, 0.2)),
    ):
        shares, pairs = ab_trials(seeds(4000), effect, sigma, known)
        verdicts = ", ".join(f"{share:.1%} {verdict}" for verdict, share in shares.items())
        noise = f"{sigma:.0%} noise, {'known' if known else 'unknown'}"
        print(f"4000 A/B of {effect:+.0%} at {noise}: {verdicts}; {pairs:.1f} pairs")


def own_cost(folder, size):
    """The runs of a hunt in a real repository, and its CPU time with git's, where runs cost nothing."""
    repo, commits = history(folder / f"repo{size}", {}, size)
    patches, culprit = read_patches([repo.patch({"src/fix": "x\n"})]), size * 3 // 7
    started = sum(os.times()[:4])
    request = HuntRequest(str(folder / "stage.yaml"), "main", patches, (), (), 1, commits[0])
    hunt = freeze(request, repo.path, StageOptions())

    def each_round(log, answer):
        write_document(folder / "out", report.document(hunt, log, answer, simulated=True))

    log, answer = play(hunt, lambda position, _: 800 if position >= culprit else 1550, each_round)
    assert [one.candidates for one in answer.regressions] == [(commits[culprit],)]
    return log.runs, sum(os.times()[:4]) - started


accuracy(int(sys.argv[1]) if sys.argv[1:] else random.SystemRandom().randrange(10**6, 10**9))
with tempfile.TemporaryDirectory() as scratch:
    write_stage(Path(scratch))
    _, usual, tenfold = (own_cost(Path(scratch), size) for size in (5, 500, 5000))  # the first loads modules
    figures = "; ".join(f"{runs} runs and {cpu:.2f} s of CPU" for runs, cpu in (usual, tenfold))
    print(f"A hunt of 500 and 5,000 commits: {figures} ({tenfold[1] / usual[1]:.1f} times the CPU)")

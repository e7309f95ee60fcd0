"""Seeded hunts and A/B trials on made-up figures, for the tests and benchmarks/hunts.py."""

import math
import random
from statistics import fmean, stdev

from orchestrator.model.result import Reason
from orchestrator.studies.bisection.answer import sum_up
from orchestrator.studies.bisection.design import FIXED, passes
from orchestrator.studies.bisection.search import Search
from orchestrator.studies.experiments import statistics
from orchestrator.studies.noise import Noise
from orchestrator.studies.trials import Trial, TrialLog

BROKEN = (Reason("setup_failed", "product", "it does not compile"),)


def hunt(search, measure, most=50):
    """The last advice, and the rounds of probes that led to it."""
    rounds = []
    while (advice := search.advise()).probes and len(search.readings) < most:
        rounds.append(advice.probes)
        for position in advice.probes:
            search = search.told(position, measure(position))
    return advice, rounds, len(search.readings)


def play(hunt, figure, each_round=None):
    """The trials and the answer of a hunt, where `figure(position, fixed)` is what a probe measures."""
    log, positions = TrialLog(), {commit.sha: position for position, commit in enumerate(hunt.line)}
    while True:
        state = passes(hunt, log)
        answer = sum_up(hunt, log, state)
        if each_round:
            each_round(log, answer)
        if not (names := [state[-1].names[position] for position in state[-1].advice.probes]):
            return log, answer
        values = {name: figure(positions[name.removesuffix(FIXED)], name.endswith(FIXED)) for name in names}
        log = log.after([Trial(n, "", v, () if v else BROKEN, runs=1) for n, v in values.items()])


def culprits(advice):
    return [step.culprit for step in advice.steps]


def history_noise(rng, sigma, runs=20):
    """Noise as history would know it: estimated from earlier runs."""
    return Noise(stdev(rng.gauss(0, sigma) for _ in range(runs)), runs - 1, known=True)


def noisy_hunts(seeds, step, sigma=0.02, known=True, size=64, width=1):
    """The share of hunts that name the right commit and no other, and their mean number of runs."""
    outcomes = []
    for seed in seeds:
        rng = random.Random(seed)
        culprit = rng.randint(1, size)
        search = Search(size + 1, history_noise(rng, sigma) if known else Noise(), width=width)
        advice, _, runs = hunt(search, lambda p, r=rng, c=culprit: r.gauss(-step * (p >= c), sigma))
        outcomes.append((culprits(advice) == ([culprit] if step else []), runs))
    return fmean(right for right, _ in outcomes), fmean(runs for _, runs in outcomes)


def halvings(seeds, sigma=0.01):
    """(right, runs) for hunts without history over 512 commits, of which a tenth do not build."""
    for seed in seeds:
        rng = random.Random(seed)
        culprit = rng.randint(1, 511)
        broken = set(rng.sample(sorted(set(range(1, 511)) - {culprit - 1, culprit}), 51))

        def measure(position, rng=rng, culprit=culprit, broken=broken):
            figure = 800 if position >= culprit else 1550
            return None if position in broken else rng.gauss(math.log(figure), sigma)

        advice, _, runs = hunt(Search(512), measure)
        yield [(step.parent, step.culprit) for step in advice.steps] == [(culprit - 1, culprit)], runs


def ab_trials(seeds, effect, sigma=0.02, known=True):
    """The share of trials with each verdict, and their mean number of pairs."""
    verdicts, counts = [], []
    for seed in seeds:
        rng = random.Random(seed)
        noise = history_noise(rng, sigma) if known else Noise()
        pairs, verdict = [], "inconclusive"
        while verdict == "inconclusive" and len(pairs) < statistics.MOST_PAIRS:
            pairs.append((rng.lognormvariate(0, sigma), rng.lognormvariate(math.log1p(effect), sigma)))
            verdict = statistics.verdict(statistics.change(pairs, noise), 0.05, True)
        verdicts.append(verdict)
        counts.append(len(pairs))
    kinds = ("worse", "better", "equivalent", "inconclusive")
    return {kind: verdicts.count(kind) / len(seeds) for kind in kinds}, fmean(counts)

"""Seeded hunts and A/B trials on made-up figures, for the tests and benchmarks/hunts.py."""

import math
import random
from statistics import fmean, stdev

from orchestrator.model.result import Reason
from orchestrator.statistics.noise import Noise
from orchestrator.studies.bisection.answer import evaluate
from orchestrator.studies.bisection.design import FIXED
from orchestrator.studies.bisection.passes import passes_so_far
from orchestrator.studies.bisection.search import Search
from orchestrator.studies.experiments import statistics
from orchestrator.studies.trials import Trial, TrialLog

BROKEN = (Reason("setup_failed", "product", "it does not compile"),)


def hunt(search, measure, most=50):
    """The last state, and the rounds of probes that led to it."""
    rounds = []
    while (state := search.state()).probes and len(search.readings) < most:
        rounds.append(state.probes)
        for position in state.probes:
            search = search.with_run(position, measure(position))
    return state, rounds, len(search.readings)


def play(hunt, figure, each_round=None):
    """The trials and the answer of a hunt, where `figure(position, fixed)` is what a probe measures."""
    log, positions = TrialLog(), {commit.sha: position for position, commit in enumerate(hunt.line)}
    while True:
        passes = passes_so_far(hunt, log)
        answer = evaluate(hunt, log, passes)
        if each_round:
            each_round(log, answer)
        if not (names := passes[-1].next_probes):
            return log, answer
        values = {name: figure(positions[name.removesuffix(FIXED)], name.endswith(FIXED)) for name in names}
        log = log.with_round([Trial(n, "", v, () if v else BROKEN, runs=1) for n, v in values.items()])


def culprits(state):
    return [loss.culprit for loss in state.losses]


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
        state, _, runs = hunt(search, lambda p, r=rng, c=culprit: r.gauss(-step * (p >= c), sigma))
        outcomes.append((culprits(state) == ([culprit] if step else []), runs))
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

        state, _, runs = hunt(Search(512), measure)
        yield [(loss.parent, loss.culprit) for loss in state.losses] == [(culprit - 1, culprit)], runs


def ab_trials(seeds, effect, sigma=0.02, known=True):
    """The share of trials with each verdict, and their mean number of pairs."""
    verdicts, counts = [], []
    for seed in seeds:
        rng = random.Random(seed)
        noise = history_noise(rng, sigma) if known else Noise()
        pairs, verdict = [], "inconclusive"
        while verdict == "inconclusive" and len(pairs) < statistics.MOST_PAIRS:
            pairs.append((rng.lognormvariate(0, sigma), rng.lognormvariate(math.log1p(effect), sigma)))
            verdict = statistics.rank(statistics.change(pairs, noise), 0.05, True)
        verdicts.append(verdict)
        counts.append(len(pairs))
    kinds = ("worse", "better", "equivalent", "inconclusive")
    return {kind: verdicts.count(kind) / len(seeds) for kind in kinds}, fmean(counts)

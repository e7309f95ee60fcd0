"""Seeded experiments on made-up figures, for the tests and benchmarks/experiments.py."""

import json
import math
import random
from collections import Counter
from statistics import fmean, stdev

from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.definitions.native.experiments import read_experiment
from orchestrator.statistics.noise import Noise
from orchestrator.studies.experiments.answer import evaluate
from orchestrator.studies.experiments.design import freeze
from orchestrator.studies.stage_under_test import StageOptions
from orchestrator.studies.trials import Trial, TrialLog
from tests.studies.engine import write_stage


def design_with(folder, **keys):
    """An experiment whose treatment is a variable, with these further keys."""
    write_stage(folder)
    data = {"version": 1, "name": "x", "stage": "stage.yaml", "treatment": {"set": {"agg.env.X": "1"}}}
    (folder / "x.yaml").write_text(json.dumps(data | keys))
    return freeze(*read_experiment(folder / "x.yaml"), folder, StageOptions(), load_cluster("local"))


def play(design, figure, noise=None):
    """The answer, where `figure(arm, job)` is what a run measures. Jobs count from 1."""
    log = TrialLog(noise or Noise())
    while (answer := evaluate(design, log)).next_arms:
        job = log.rounds + 1
        log = log.with_round([Trial(arm, str(job), figure(arm, job), runs=1) for arm in answer.next_arms])
    return answer


def noisy_experiments(design, seeds, effect, sigma, known, strays=0.0, between_jobs=0.0):
    """The share of experiments with each conclusion, and their mean number of pairs.

    `strays` is the share of runs that are 15% slow. `between_jobs` is noise that both arms of a job share.
    """
    answers = []
    for seed in seeds:
        rng = random.Random(seed)
        in_history = stdev(rng.gauss(0, math.hypot(sigma, between_jobs)) for _ in range(20))
        jobs = [rng.gauss(0, between_jobs) for _ in range(9)]

        def figure(arm, job, rng=rng, jobs=jobs):
            level = 1000 * (1 + effect) if arm == "treatment" else 1000
            return level * rng.lognormvariate(jobs[job], sigma) * (0.85 if rng.random() < strays else 1)

        answers.append(play(design, figure, Noise(in_history, 19, known=True) if known else None))
    counts = Counter(answer.conclusion or answer.status for answer in answers)
    shares = Counter({conclusion: count / len(answers) for conclusion, count in counts.items()})
    return shares, fmean(len(answer.pairs) for answer in answers)

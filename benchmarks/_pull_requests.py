"""A made-up project whose pull requests go through the real history and the real gate. No job is run."""

import bisect
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, replace

from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.definitions.selection import Selection, select
from orchestrator.history import service
from orchestrator.model.result import CaseResult, Measurement, Origin, Requests, RunResult, StageResult
from orchestrator.model.stage import Gate, Source
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.verdicts.gates.pull_request import Pair, SideResults, gate_pull_request, next_job
from tests.support.command import REFERENCE

METRIC = "output_tokens_per_s"
DAY = 86400
START = 1_780_000_000  # of the first day, on which the history is empty
PULL_REQUESTS_A_DAY = 20
COMMITS_A_DAY = 20
DAYS_BEFORE = 30  # main had commits before anything was measured
JOB_S = 60  # pull requests are played one after another, so a job takes next to no time


@dataclass(frozen=True)
class Commit:
    time: int
    speed: float  # the truth, which only the score may know

    @property
    def id(self):
        return f"{self.time:040x}"


def main_branch(draw, days):
    """Commits that each move the speed by about 0.1%, with a gain every 10 days and a loss every 7.

    A gain is 3% to 15%, and a loss 3% to 30%. Two losses in three are reverted, after half a day to four.
    """
    count = (DAYS_BEFORE + days) * COMMITS_A_DAY
    times = sorted(draw.sample(range(START - DAYS_BEFORE * DAY, START + days * DAY), count))
    factors = [draw.lognormvariate(0, 0.001) for _ in times]
    for number in range(count):
        if draw.random() < 1 / (10 * COMMITS_A_DAY):
            factors[number] *= draw.uniform(1.03, 1.15)
        if draw.random() < 1 / (7 * COMMITS_A_DAY):
            loss = draw.uniform(0.70, 0.97)
            factors[number] *= loss
            revert = number + round(draw.uniform(0.5, 4) * COMMITS_A_DAY)
            if draw.random() < 2 / 3 and revert < count:
                factors[revert] /= loss
    speeds = itertools.accumulate(factors, lambda speed, factor: speed * factor, initial=1000)
    return [Commit(time, speed) for time, speed in zip(times, list(speeds)[1:], strict=True)]


def effect_of_a_pull_request(draw):
    """What it does to the speed. Half of the large losses are the hardest kind, at 10% to 11%."""
    kinds = {(1, 1): 84, (1.02, 1.20): 4, (0.90, 0.98): 4, (0.89, 0.90): 4, (0.50, 0.89): 4}
    (bounds,) = draw.choices(list(kinds), list(kinds.values()))
    return draw.uniform(*bounds)


def age_of_a_base(draw):
    """Half of the bases are under a day old, and a tenth are over six days."""
    return min(draw.lognormvariate(math.log(DAY), 1.4), (DAYS_BEFORE - 1) * DAY)


def plan_with(*gates):
    """The reference stage's plan, with one case that has these gates."""
    (stage,) = select(Selection([REFERENCE]), None, (), None).stages
    plan = planner.plan(stage, load_cluster("slurm"), Host.here())
    return replace(plan, cases=(replace(plan.cases[0], selector="case", gates=gates),))


class Project:
    """Plays the days in turn, and keeps the score."""

    def __init__(self, history, seed, noise, days):
        self.history = history
        self.noise = noise
        self.days = days
        # Apart, so that the same project is played whatever the gate decides to measure
        self.events = random.Random(f"events {seed}")
        self.scatter = random.Random(f"scatter {seed}")
        self.commits = main_branch(self.events, days)
        self.plan = plan_with(Gate(METRIC))
        self.now = START
        self.recorded = []  # the commits of main that the history has
        self.base_jobs = {}  # by commit, as the watcher shares them
        self.score = Counter()

    def play(self):
        for day in range(self.days):
            morning = START + day * DAY
            for hour in sorted(self.events.uniform(6, 22) for _ in range(PULL_REQUESTS_A_DAY)):
                self.now = max(self.now, morning + hour * 3600)
                base = self.tip_at(morning + hour * 3600 - age_of_a_base(self.events))
                self.pull_request(base, effect_of_a_pull_request(self.events))
            self.now = morning + DAY
            self.measure_main(self.tip_at(self.now))
        return self.score

    def tip_at(self, time):
        return self.commits[max(bisect.bisect(self.commits, time, key=lambda commit: commit.time) - 1, 0)]

    def measure(self, speed, **source):
        self.now += JOB_S
        metrics = {METRIC: speed * self.scatter.lognormvariate(0, self.noise)}
        measurement = Measurement("case", "load", 1, Requests(1, 1, 0), metrics, fingerprint="f")
        case = CaseResult("case", True, **source)
        return StageResult("stage", "passed", measurements=(measurement,), cases=(case,), ended=self.now)

    def record(self, stage, origin):
        service.record(self.history, RunResult(stage.outcome, (stage,), f"run-{self.now}", origin))

    def measure_main(self, commit, base_job=False):
        stage = self.measure(commit.speed, commit=commit.id, commit_order=commit.time)
        self.record(stage, Origin("main", base_job=base_job))
        self.recorded.append(commit)
        return stage

    def pull_request(self, base, effect):
        self.score["pull requests"] += 1
        number = str(self.score["pull requests"])
        origin = Origin(pull_request=number)
        speed = base.speed * effect
        earlier = [commit for commit in self.recorded if commit.time <= base.time]
        recorded_level = max(earlier, key=lambda commit: commit.time, default=base).speed

        head = self.measure(speed, commit=f"head{number}", tree=f"tree{number}")
        source = Source(commit=base.id, commit_order=base.time)
        sides = SideResults(base.id)
        while True:
            records = service.read_base_records(self.history, head, self.plan, origin, source)
            stage = gate_pull_request(head, self.plan, records, sides)
            job = next_job(stage)
            if job == "base":
                if base not in self.base_jobs:
                    self.base_jobs[base] = self.measure_main(base, base_job=True)
                    self.score["base jobs"] += 1
                sides = replace(sides, base=self.base_jobs[base])
            elif job == "pair":
                self.score["pairs"] += 1
                pair = Pair(self.measure(base.speed), self.measure(speed))
                sides = replace(sides, pairs=[*sides.pairs, pair])
            else:
                break
        self.record(stage, origin)

        self.score["undecided"] += stage.outcome == "undecided"
        if effect >= 1:
            self.score["harmless"] += 1
            self.score["harmless red"] += stage.outcome == "regressed"
            self.score["harmless undecided"] += stage.outcome == "undecided"
        elif speed <= 0.9 * min(base.speed, recorded_level):
            self.score["below both"] += 1
            self.score["below both green"] += stage.outcome == "passed"
        elif effect <= 0.9:  # main has gained since it was last measured, which hides the loss
            self.score["below base"] += 1
            self.score["below base green"] += stage.outcome == "passed"

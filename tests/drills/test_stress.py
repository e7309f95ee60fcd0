"""Many stages, each with a seeded fault of its own, while the cluster and the watcher fail around them."""

import contextlib
import os
import random
import signal
import time
from typing import NamedTuple

import pytest

from tests.drills.test_endings import preempt
from tests.drills.test_submission import TIMED_OUT
from tests.runs.scene import FAST, REGRESSES, SLOW, processes_in, read, summary

STAGES = int(os.environ.get("STRESS_STAGES", 200))
SEED = int(os.environ.get("STRESS_SEED", 9))


class Fault(NamedTuple):
    verdict: tuple
    stage: dict
    strike: object = None  # done to each attempt once its benchmark is under way


def send(number, step):
    return lambda scene, slurm, name, attempt: os.kill(scene.pid(name, step, 0, attempt), number)


def scancel(scene, slurm, name, attempt):
    slurm.ask("scancel", scene.job(name, attempt))


def censored(code, blame="product"):
    return ("censored", code, blame)


def rule(ranks):
    return {"evidence": [{"name": "marker", "role": "agg", "ranks": ranks, "log": "THE MARKER"}]}


MARKED = {"simulator": FAST | {"markers": [{"role": "agg", "line": "THE MARKER"}]}}
ENDLESS = {"simulator": SLOW}
FAULTS = {
    "healthy": Fault(("passed",), {}),
    "marked": Fault(("passed",), MARKED | rule("all")),
    "slow": Fault(("regressed",), REGRESSES),
    "setup": Fault(censored("setup_failed"), {"setup": "exit 1"}),
    "unmarked": Fault(censored("missing_marker"), rule("all")),
    "forbidden": Fault(censored("protocol_mismatch"), MARKED | rule("none")),
    "loading": Fault(censored("timeout"), {"simulator": {"load_s": 1000}, "limits": {"startup": "3s"}}),
    "killed": Fault(censored("worker_died"), ENDLESS, send(signal.SIGKILL, "agg0")),
    "frozen": Fault(
        censored("deadlock"),
        ENDLESS | {"limits": {"stall": "5s", "shutdown": "1s"}},
        send(signal.SIGSTOP, "agg0"),
    ),
    "scancel": Fault(censored("cancelled", "user"), ENDLESS, scancel),
}


class Storm:
    def __init__(self, slurm, scene, faults, dice):
        self.slurm, self.scene, self.faults, self.dice = slurm, scene, faults, dice
        self.struck = set()
        self.watcher = scene.start("*", "--disable-fail-fast")
        self.events = [self.kill_watcher] * 8 + [lambda: preempt(slurm)] * 3 + [self.lose_node, self.outage]
        dice.shuffle(self.events)

    def kill_watcher(self):
        self.watcher.kill()
        self.watcher = self.scene.start("*", "--disable-fail-fast")

    def lose_node(self):
        node = f"node{self.dice.randint(1, 3)}"
        self.slurm("kill-node", node)
        self.slurm("start-node", node)

    def outage(self):
        self.slurm("restart-controller", "--downtime", 5)

    def strike(self, name):
        number = len(list(self.scene.attempt(name).parent.glob("attempt-*")))
        attempt = self.scene.attempt(name, number)
        under_way = (attempt / "case-1" / "state" / "client-1.0.pid").exists()
        if under_way and (name, number) not in self.struck and not read(attempt / "end.json"):
            self.struck.add((name, number))
            with contextlib.suppress(ProcessLookupError):  # the storm came first
                self.faults[name].strike(self.scene, self.slurm, name, number)

    def blow(self):
        waiting, total, deadline = set(self.faults), len(self.events), time.monotonic() + 300 + 15 * STAGES
        while self.watcher.poll() is None:
            assert time.monotonic() < deadline, sorted(waiting)
            waiting = {
                name for name in waiting if not (self.scene.attempt(name).parent / "result.json").exists()
            }
            for name in (name for name in waiting if self.faults[name].strike):
                self.strike(name)
            if waiting and len(waiting) / STAGES < len(self.events) / (total + 1):
                self.events.pop()()
            time.sleep(0.3)


@pytest.mark.soak
def test_each_verdict_names_the_fault_that_was_injected(own_cluster):
    slurm, scene = own_cluster()
    dice = random.Random(SEED)
    kinds = dice.choices(["healthy"] * 5 + list(FAULTS), k=STAGES)
    faults = {f"s{number:03}-{kind}": FAULTS[kind] for number, kind in enumerate(kinds)}
    for name, fault in faults.items():
        scene.stage(name, dice.choice([1, 1, 2]), **{"simulator": FAST} | fault.stage)
    scene.simulate()
    scene.profile(limits={"jobs": 6, "retries": 6, "avoid_node": "30s"})
    lost_answer = f'"$real" "$@" >/dev/null; {TIMED_OUT}; exit 1'
    scene.wrap(
        "sbatch", f'case $call in *17) {lost_answer} ;; *42) {TIMED_OUT}; exit 1 ;; esac; exec "$real" "$@"'
    )
    scene.wrap("squeue", 'case $call in *7) exit 1 ;; esac; exec "$real" "$@"')

    storm = Storm(slurm, scene, faults, dice)
    storm.blow()

    stages = scene.results()
    assert {name: summary(stage) for name, stage in stages.items()} == {
        n: f.verdict for n, f in faults.items()
    }
    retried = [attempt for stage in stages.values() for attempt in stage["attempt_list"][:-1]]
    assert {attempt["blame"] for attempt in retried} == {"infrastructure"}
    scene.unwrap()
    assert not slurm.jobs()
    assert not processes_in(scene.out)
    assert "Traceback" not in scene.progress()

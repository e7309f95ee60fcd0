"""Drills that wait for Slurm's timers, each on a cluster of its own."""

import random
import subprocess
import time

import pytest

from tests.drills.test_endings import preempt
from tests.runs.scene import FAST, SLOW, processes_in, read, summary
from tests.support.command import until

pytestmark = pytest.mark.soak


def lose_node(slurm, scene, gpus, position):
    scene.stage("a", gpus)
    scene.simulate(**SLOW)
    watcher = scene.start("a")
    scene.reaches("a", "benchmark")
    scene.simulate(**FAST)
    node = scene.nodes("a")[position]
    slurm("kill-node", node)
    return watcher, node


def codes(stage):
    return [attempt.get("code") for attempt in stage["attempt_list"]]


@pytest.mark.parametrize("position", [0, 1], ids=["the supervisor's", "a worker's"])
def test_a_lost_node_is_avoided_by_the_retry_and_by_the_next_run(own_cluster, position):
    slurm, scene = own_cluster()
    watcher, node = lose_node(slurm, scene, 8, position)
    stage = scene.finish(watcher, timeout=240)["a"]
    assert codes(stage) == ["node_failure", None]
    assert node not in stage["nodes"]
    assert read(scene.attempt("a", 2) / "job.json")["exclude"] == [node]
    slurm("start-node", node)
    scene.out = scene.folder / "next"
    assert node not in scene.run()["a"]["nodes"]
    scene.out = scene.folder / "later"
    scene.profile(limits={"avoid_node": "1s"})
    scene.run()
    assert read(scene.attempt("a") / "job.json")["exclude"] == []
    assert not slurm.jobs()


def test_without_a_spare_node_the_retry_waits_for_the_lost_one(own_cluster):
    slurm, scene = own_cluster()
    watcher, node = lose_node(slurm, scene, 12, 2)
    scene.job("a", 2)
    until(lambda: read(scene.attempt("a", 2) / "job.json").get("detail"), what="Slurm's reason")
    slurm("start-node", node)
    assert codes(scene.finish(watcher, timeout=240)["a"]) == ["node_failure", None]
    assert not slurm.jobs()


def test_slurms_time_limit_is_not_retried(own_cluster):
    slurm, scene = own_cluster()
    scene.stage("a")
    scene.simulate(**SLOW)
    watcher = scene.start()
    scene.reaches("a", "benchmark")
    slurm.ask("scontrol", "update", f"job={scene.job('a')}", "TimeLimit=1")
    stage = scene.finish(watcher, 3, timeout=240)["a"]
    assert (summary(stage), stage["attempts"]) == (("censored", "timeout", "product"), 1)
    assert not slurm.jobs()


def test_a_controller_outage_of_40_seconds_only_delays(own_cluster):
    """One job ends during it, one is queued through it, and one is submitted into it."""
    slurm, scene = own_cluster()
    scene.profile(limits={"jobs": 2})
    scene.stage(
        "a", gpus=4, benchmark={"concurrency": 4, "rounds": 1, "input_tokens": 128, "output_tokens": 1024}
    )
    scene.stage("b", gpus=12)
    scene.stage("c")
    scene.simulate(speedup=1, load_s=0)
    watcher = scene.start()
    scene.reaches("a", "benchmark")
    until((scene.attempt("a") / "case-1" / "state" / "client-1.0.pid").exists)
    scene.simulate(**FAST)
    outage = subprocess.Popen(slurm.command("restart-controller", "--downtime", 40))
    until((scene.out / "stages" / "a" / "result.json").exists)
    assert outage.poll() is None
    outage.wait()
    stages = scene.finish(watcher, timeout=240)
    assert [(stage["outcome"], stage["attempts"]) for stage in stages.values()] == [("passed", 1)] * 3
    assert "waiting for the scheduler" in scene.progress()
    assert (len(slurm.jobs("all")), slurm.jobs()) == (3, [])


def test_a_step_that_must_start_during_an_outage_costs_no_attempt(own_cluster):
    slurm, scene = own_cluster()
    scene.stage("a", held=True)
    watcher = scene.start()
    scene.reaches("a", "setup")
    until((scene.attempt("a") / "case-1" / "state" / "setup.0.pid").exists)
    outage = subprocess.Popen(slurm.command("restart-controller", "--downtime", 40))
    until(lambda: subprocess.run(slurm.command("status"), capture_output=True).returncode)
    scene.release()
    outage.wait()
    stage = scene.finish(watcher, timeout=240)["a"]
    assert (stage["outcome"], stage["attempts"]) == ("passed", 1)
    assert slurm.jobs() == slurm.jobs("COMPLETING")  # a controller that is just back takes its time


@pytest.mark.parametrize("accounting", ["up", "down", "absent"])
def test_a_preemption_that_the_controller_has_forgotten_is_still_known(own_cluster, accounting):
    slurm, scene = own_cluster("--set", "MinJobAge=2", *["--no-accounting"] * (accounting == "absent"))
    if accounting == "down":
        scene.wrap("sacct", "echo 'sacct: error: Problem talking to the database' >&2; exit 1")
    scene.stage("a", held=True)
    watcher = scene.start()
    scene.reaches("a", "setup")
    watcher.kill()
    preempt(slurm)
    until(lambda: not slurm.jobs("all"), 180, "the controller to forget")
    scene.release()
    assert codes(scene.run()["a"]) == ["preempted", None]


def test_a_cancel_during_an_outage_says_what_it_left_and_can_be_repeated(own_cluster):
    slurm, scene = own_cluster()
    scene.stage("a")
    scene.profile(sbatch={"hold": True})
    watcher = scene.start()
    job = scene.job("a")
    for command in ("squeue", "scancel"):
        scene.wrap(command, "echo 'Unable to contact slurm controller' >&2; exit 1")
    watcher.terminate()
    assert f"job {job}" in scene.finish(watcher, 130, timeout=30)["a"]["notices"][-1]
    assert "may still be in its queue" in scene.stagectl("cancel", code=4).stderr
    for command in ("squeue", "scancel"):
        scene.wrap(command)
    assert scene.stagectl.json("cancel")["cancelled"]
    assert not slurm.jobs()


def test_a_watcher_killed_at_100_random_instants_measures_each_stage_once(own_cluster):
    """The instants are counted from a watcher's first sign of life, so that they fall into its work."""
    slurm, scene = own_cluster("--set", "MinJobAge=3600")
    for name in "abcd":
        scene.stage(name)
    scene.profile(limits={"jobs": 3})
    scene.wrap("sbatch", 'sleep 0.1; "$real" "$@"; sleep 0.1')
    dice, kills, runs = random.Random(4), 0, 0
    while kills < 100:
        runs += 1
        scene.out = scene.folder / f"out-{runs}"
        while kills < 100 and not (scene.out / "result.json").exists():
            watcher = scene.start(stderr=subprocess.PIPE)
            if dice.random() < 0.8:
                watcher.stderr.readline()
            time.sleep(dice.uniform(0, 1) * dice.choice([0.1, 0.5, 1, 4]))
            kills += watcher.poll() is None
            watcher.kill()
            assert b"Traceback" not in watcher.communicate()[1]
        for name, stage in scene.run().items():
            assert (stage["outcome"], stage["attempts"], len(stage["measurements"])) == ("passed", 1, 1)
            assert len(list(scene.attempt(name).parent.glob("*/*/*/benchmark.json"))) == 1
        assert not slurm.jobs()
        assert not processes_in(scene.out)
    assert len(slurm.jobs("all")) == 4 * runs

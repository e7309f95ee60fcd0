"""What a site does to a running job is never the fault of the code under test."""

import time

import pytest

from tests.runs.scene import FAST, SLOW, summary

pytestmark = pytest.mark.soak

PREEMPTED_THEN_PASSED = [("censored", "preempted"), ("passed", None)]


def attempts(stage):
    return [(attempt["outcome"], attempt.get("code")) for attempt in stage["attempt_list"]]


def test_a_time_limit_that_the_site_lowers(scene):
    scene.stage("a", limits={"total": "10m"})
    scene.simulate(**SLOW)
    scene.wrap("sbatch", '"$real" --time=1 "$@"')
    stage = scene.finish(scene.start(), 4, timeout=240)["a"]
    assert (summary(stage), stage["attempts"]) == (("censored", "timeout", "infrastructure"), 1)
    assert "60 s" in stage["reasons"][0]["message"]


def test_an_administrators_requeue_in_the_load(scene, slurm):
    scene.stage("a")
    scene.simulate(**SLOW)
    watcher = scene.start()
    scene.reaches("a", "benchmark")
    scene.simulate(**FAST)
    slurm.ask("scontrol", "update", f"jobid={scene.job('a')}", "requeue=1")
    slurm.ask("scontrol", "requeue", scene.job("a"))
    assert attempts(scene.finish(watcher)["a"]) == PREEMPTED_THEN_PASSED


def test_a_suspension_that_outlasts_the_limit_of_the_start_up(scene, slurm):
    scene.stage("a", limits={"startup": "20s"})
    scene.simulate(**{**FAST, "speedup": 1, "load_s": 1000})
    watcher = scene.start()
    scene.pid("a")
    scene.simulate(**FAST)
    slurm.ask("scontrol", "suspend", scene.job("a"))
    time.sleep(25)
    slurm.ask("scontrol", "resume", scene.job("a"))
    assert attempts(scene.finish(watcher)["a"]) == PREEMPTED_THEN_PASSED

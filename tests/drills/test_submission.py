"""Exactly once, whatever sbatch does."""

import os
import shlex
import signal

import pytest

from tests.runs.scene import summary
from tests.support.command import COMMAND, until

TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2"
REAL = 'exec "$real" "$@"'


def ever(scene, slurm):
    """How many jobs the run has ever had."""
    run = scene.stagectl.json("status", scene.out)["id"]
    return sum(run in name for name in slurm.ask("squeue", "-h", "-t", "all", "-o", "%j").split())


@pytest.mark.soak
@pytest.mark.parametrize(
    ("first_call", "calls"),
    [
        pytest.param(f'"$real" "$@" >/dev/null; {TIMED_OUT}; exit 1', 1, id="timed out, and the job exists"),
        pytest.param(f"{TIMED_OUT}; exit 1", 2, id="timed out, and there is no job"),
        pytest.param('"$real" "$@" >/dev/null; sleep 1000', 1, id="hangs, and the job exists"),
    ],
)
def test_an_unclear_submission_is_looked_up_before_it_is_repeated(scene, slurm, first_call, calls):
    scene.stage("a")
    scene.wrap("sbatch", f'if [ "$call" = 1 ]; then {first_call}; fi; {REAL}')
    stage = scene.run()["a"]
    assert (stage["outcome"], stage["attempts"]) == ("passed", 1)
    assert (scene.calls("sbatch"), ever(scene, slurm)) == (calls, 1)


def test_a_failed_lookup_is_not_an_empty_queue(scene, slurm):
    scene.stage("a")
    scene.profile(sbatch={"hold": True})
    scene.wrap("sbatch", f'"$real" "$@" >/dev/null; {TIMED_OUT}; exit 1')
    scene.wrap("squeue", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    watcher = scene.start()
    until(lambda: scene.calls("squeue") >= 5)
    assert "waiting for the scheduler" in scene.stagectl("status").stdout
    scene.wrap("squeue")
    slurm.ask("scontrol", "release", scene.job("a"))
    assert scene.finish(watcher)["a"]["outcome"] == "passed"
    assert scene.calls("sbatch") == 1
    assert scene.progress().count("waiting for the scheduler") == 1


@pytest.mark.soak
def test_the_next_watcher_waits_for_an_sbatch_that_a_killed_one_left(scene, slurm):
    scene.stage("a")
    scene.wrap("sbatch", f"until [ -e {scene.folder}/released ]; do sleep 0.1; done; {REAL} >/dev/null")
    scene.wrap("squeue")
    first = scene.start()
    until(lambda: scene.calls("sbatch"))
    first.kill()
    second = scene.start()
    until(lambda: scene.calls("squeue") >= 3)
    scene.release()
    assert scene.finish(second)["a"]["outcome"] == "passed"
    assert (scene.calls("sbatch"), ever(scene, slurm)) == (1, 1)


def test_two_watchers_submit_once_and_a_hang_up_leaves_the_jobs(scene, slurm):
    scene.stage("a", held=True)
    scene.wrap("sbatch")
    watchers = [scene.start(), scene.start()]
    scene.reaches("a", "setup")
    for watcher in watchers:
        watcher.send_signal(signal.SIGHUP)
        watcher.wait(30)
    assert slurm.jobs("RUNNING") == [scene.job("a")]
    scene.release()
    until(lambda: not slurm.jobs())
    for watcher in (scene.start(), scene.start()):
        assert scene.finish(watcher)["a"]["outcome"] == "passed"
    assert scene.calls("sbatch") == 1


def test_a_refused_job_is_not_submitted_again(scene):
    scene.stage("a")
    scene.profile(partition="nowhere")
    scene.wrap("sbatch")
    stage = scene.run(code=3)["a"]
    assert (summary(stage), scene.calls("sbatch")) == (("censored", "submit_failed", "definition"), 1)
    assert "nowhere" in stage["reasons"][0]["message"]


def test_a_controller_that_never_answers_costs_one_queue_limit_for_all_stages(scene):
    for name in "abc":
        scene.stage(name)
    scene.profile(limits={"queue": "1s"})
    scene.wrap("sbatch", f"{TIMED_OUT}; exit 1")
    for stage in scene.run(code=4).values():
        assert summary(stage) == ("censored", "submit_failed", "infrastructure")
        assert "Socket timed out" in stage["reasons"][0]["message"]


def test_a_run_from_inside_a_job_step_with_sbatch_variables_gets_its_own_shape(scene, slurm):
    scene.stage("a", gpus=8)
    scene.profile(partition="batch")
    variables = "SBATCH_PARTITION=urgent SBATCH_JOB_NAME=x SBATCH_TIMELIMIT=1 SBATCH_WAIT=1 SBATCH_GRES=gpu:1"
    variables += " SBATCH_ARRAY_INX=0-3 SBATCH_EXPORT=NONE SBATCH_REQUEUE=1 SQUEUE_PARTITION=urgent"
    outer = ("srun", f"--chdir={scene.folder}", "--mem-per-cpu=100", "--gpus-per-node=1", "--cpus-per-task=2")
    slurm.ask(*outer, "env", *shlex.split(variables), *COMMAND, *map(os.fspath, scene.arguments()))
    stage = scene.results()["a"]
    assert stage["outcome"] == "passed"
    shown = slurm.ask("scontrol", "show", "job", stage["job_id"]).split()
    assert {"Partition=batch", "NumNodes=2", "NumTasks=8", "TimeLimit=04:00:00", "Requeue=0"} <= set(shown)


@pytest.mark.soak
def test_an_sbatch_that_hangs_with_no_job_is_ended_and_repeated(scene, slurm):
    scene.stage("a")
    scene.wrap("sbatch", f'if [ "$call" = 1 ]; then sleep 1000; fi; {REAL}')
    assert scene.run()["a"]["attempts"] == ever(scene, slurm) == 1


@pytest.mark.soak
def test_an_sbatch_that_always_fails_without_a_word_is_given_up_and_the_outage_ends(scene):
    scene.stage("a", held=True)
    scene.stage("b")
    scene.wrap("sbatch", f'[ "$call" = 1 ] || exit 1; {REAL}')
    watcher = scene.start()
    until((scene.out / "stages" / "b" / "result.json").exists, 120)
    until(lambda: "outage" not in scene.stagectl.json("status"))
    scene.release()
    assert summary(scene.finish(watcher, 4)["b"]) == ("censored", "submit_failed", "infrastructure")

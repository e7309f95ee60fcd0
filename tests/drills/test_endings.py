"""Jobs that are ended from outside, or never start."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.runs.scene import FAST, SLOW, read, summary
from tests.sources.repos import Repo
from tests.support.command import until
from tests.support.needs import missing


def preempt(slurm):
    slurm.ask("sbatch", "-p", "urgent", "-N3", "--exclusive", "-o", "/dev/null", "--wrap", "true")


def terminate_twice(scene, slurm):
    """Seconds from the first signal until the queue is empty."""
    for name in "abc":
        scene.stage(name, gpus=8)
    scene.simulate(**SLOW)
    watcher = scene.start()
    scene.reaches("a", "benchmark")
    scene.job("c")
    began = time.monotonic()
    watcher.terminate()
    time.sleep(0.1)
    watcher.terminate()
    until(lambda: not slurm.jobs())
    took = time.monotonic() - began
    assert {summary(stage) for stage in scene.finish(watcher, 130).values()} == {
        ("censored", "cancelled", "user")
    }
    return took


def test_sigterm_twice_cancels_running_and_pending_jobs_and_writes_the_reports(scene, slurm):
    terminate_twice(scene, slurm)


@pytest.mark.soak
@pytest.mark.parametrize("squeue", ['exec "$real" "$@"', "sleep 1000"], ids=["answers", "hangs"])
def test_sigterm_empties_the_queue_within_five_seconds(scene, slurm, monkeypatch, squeue):
    real = shutil.which("squeue")
    monkeypatch.setattr(slurm, "jobs", lambda states="PD,R,CG": slurm.ask(real, "-h", "-t", states).split())
    scene.wrap("squeue", squeue)
    assert terminate_twice(scene, slurm) < 5


def test_removing_the_run_folder_cancels_the_running_job_and_the_queued_one(scene, slurm):
    for name in "ab":
        scene.stage(name, gpus=8, held=True)
    watcher = scene.start()
    scene.reaches("a", "setup")
    scene.job("b")
    shutil.rmtree(scene.out, ignore_errors=True)
    assert watcher.wait(60) == 2
    assert "was removed" in scene.progress()
    until(lambda: not slurm.jobs())


def test_a_background_watcher_whose_folder_is_removed_cancels_the_build_too(scene, slurm):
    repo = Repo(scene.folder / "repo")
    repo.commit({"code": "x"})
    scene.stage("a", build="sleep 1000")
    source = ("--repo", repo.path, "--commit", "main")
    scene.stagectl(
        "run", "a", "--simulate", "--cluster=cluster.yaml", *source, "--out", scene.out, "--detach"
    )
    until(lambda: slurm.jobs("RUNNING"), 120)
    shutil.rmtree(scene.out, ignore_errors=True)
    until(lambda: not slurm.jobs(), 60)


def test_cancel_works_while_the_watcher_is_frozen(scene, slurm):
    scene.stage("a")
    scene.profile(sbatch={"hold": True})
    watcher = scene.start()
    scene.job("a")
    watcher.send_signal(signal.SIGSTOP)
    canceller = scene.stagectl.start("cancel", scene.out)
    until(lambda: not slurm.jobs())
    watcher.send_signal(signal.SIGCONT)
    assert summary(scene.finish(watcher, 130)["a"]) == ("censored", "cancelled", "user")
    assert canceller.wait(60) == 0


def test_a_recorded_end_is_reported_though_no_query_is_ever_answered(scene):
    scene.stage("a")
    scene.wrap("squeue", "sleep 1000")
    scene.wrap("sacct", "sleep 1000")
    assert scene.run(timeout=28)["a"]["outcome"] == "passed"


@pytest.mark.soak
def test_an_outside_scancel_is_not_retried_and_spares_the_other_stages(scene, slurm):
    scene.stage("a", held=True)
    scene.stage("b", held=True)
    watcher = scene.start()
    scene.reaches("a", "setup")
    slurm.ask("scancel", scene.job("a"))
    until((scene.out / "stages" / "a" / "result.json").exists)
    scene.release()
    stages = scene.finish(watcher, 130)
    assert (summary(stages["a"]), stages["a"]["attempts"]) == (("censored", "cancelled", "user"), 1)
    assert stages["b"]["outcome"] == "passed"


def test_a_preempted_job_is_retried_in_a_new_attempt_and_no_node_is_blamed(scene, slurm):
    scene.stage("a", gpus=2)
    scene.simulate(**SLOW)
    watcher = scene.start()
    scene.reaches("a", "benchmark")
    scene.simulate(**FAST)
    preempt(slurm)
    stage = scene.finish(watcher)["a"]
    assert [(a["outcome"], a.get("code")) for a in stage["attempt_list"]] == [
        ("censored", "preempted"),
        ("passed", None),
    ]
    assert len(stage["measurements"]) == 1
    assert not read(scene.attempt("a", 2) / "job.json")["exclude"]
    assert "attempt 2" in scene.progress()


@pytest.mark.soak
def test_a_spent_retry_budget_exits_4_and_does_not_trigger_fail_fast(scene, slurm):
    scene.profile(limits={"retries": 0, "jobs": 1})
    scene.stage("a", held=True)
    scene.stage("b")
    watcher = scene.start()
    scene.reaches("a", "setup")
    preempt(slurm)
    stages = scene.finish(watcher, 4)
    assert [summary(stage) for stage in stages.values()] == [
        ("censored", "preempted", "infrastructure"),
        ("passed",),
    ]


def test_a_job_that_can_never_start_is_ended_with_slurms_reason(scene):
    scene.stage("a", gpus=16)
    stage = scene.run(code=3)["a"]
    assert (summary(stage), stage["attempts"]) == (("censored", "submit_failed", "definition"), 1)
    # Which of the two Slurm gives depends on which of its schedulers looked at the job last.
    assert stage["reasons"][0]["message"].endswith(("PartitionNodeLimit", "PartitionConfig"))


def test_a_job_that_waits_past_the_queue_limit_is_ended_with_slurms_reason(scene):
    scene.stage("a")
    scene.profile(sbatch={"hold": True}, limits={"queue": "1s"})
    stage = scene.run(code=4)["a"]
    assert (summary(stage), stage["attempts"]) == (("censored", "timeout", "infrastructure"), 1)
    assert "JobHeldUser" in stage["reasons"][0]["message"]


def test_a_job_that_cannot_start_python_says_so_in_its_logs(scene):
    scene.stage("a")
    scene.profile(python="/nowhere/python3", limits={"log_lag": "0.1s"})
    assert summary(scene.run(code=3)["a"]) == ("censored", "setup_failed", "definition")
    assert "/nowhere/python3" in scene.stagectl("logs").stdout


@pytest.fixture
def small_disk(tmp_path):
    """A sandbox sees only the mounts that are older than itself."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        missing("the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk, leave=0):
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)
    subprocess.run(["truncate", f"--size=-{leave}", disk / "filler"], check=True)


@pytest.mark.soak
def test_a_full_disk_releases_the_jobs_and_the_same_command_resumes(small_disk, own_cluster):
    slurm, scene = own_cluster("--no-accounting")
    scene.out = small_disk / "out"
    scene.profile(limits={"retries": 0})
    scene.stage("a", gpus=2)
    scene.stage("b", gpus=12)
    scene.simulate(**SLOW)
    fill(small_disk, leave=100_000)
    assert "the disk is full" in scene.stagectl(*scene.arguments(), code=4).stderr
    (small_disk / "filler").unlink()

    watcher = scene.start()
    scene.reaches("a", "benchmark")
    scene.job("b")
    fill(small_disk)
    assert watcher.wait(60) == 4
    assert "the disk is full" in scene.progress()
    assert "Traceback" not in scene.progress()
    assert not slurm.jobs("PENDING,RUNNING")

    (small_disk / "filler").unlink()
    scene.simulate(**FAST)
    for stage in scene.run().values():
        assert [attempt["outcome"] for attempt in stage["attempt_list"]] == ["censored", "passed"]
        assert "was full" in stage["attempt_list"][0]["message"]

"""Reading what Slurm's commands say, and surviving what they do."""

import json
import threading
import time

import pytest

from orchestrator.model.attempt import AttemptFolder, JobRecord
from orchestrator.runs.schedulers import commands, slurm, slurm_output
from orchestrator.runs.schedulers.api import GONE, JobHandle, Refused, Unexplained, Unreachable
from tests.runs.scene import Scene
from tests.support.command import until

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("said", "meaning"),
    [
        (FAILED + "Socket timed out on send/recv operation", Unreachable),
        (FAILED + "Rate limit exceeded, please retry later", Unreachable),
        (FAILED + "System submissions disabled", Unreachable),
        (FAILED + "Slurm backup controller in standby mode", Unreachable),
        (FAILED + "Unable to contact slurm controller (connect failure)", Unreachable),
        ("sbatch: error: QOSMaxSubmitJobPerUserLimit; " + POLICY, Unreachable),
        ("sbatch: error: QOSMaxWallDurationPerJobLimit; " + POLICY, Refused),
        (FAILED + "Invalid account or account/partition combination specified", Refused),
        ("sbatch: unrecognized option '--segment=3'", Refused),
        (FAILED + "I/O error writing script/environment to file", Unexplained),
        ("sbatch exited 1", Unexplained),
    ],
)
def test_sbatch_errors_are_told_apart(said, meaning):
    assert type(slurm_output.classify_sbatch_error(said)) is meaning


@pytest.mark.parametrize(
    ("row", "ended", "unsatisfiable", "held"),
    [
        ("PENDING||j|p|Resources", False, False, False),
        ("PENDING||j|p|ReqNodeNotAvail, UnavailableNodes:node[1-2]", False, False, False),
        ("PENDING||j|p|QOSMaxJobsPerUserLimit", False, False, False),
        ("PENDING||j|p|QOSMaxWallDurationPerJobLimit", False, True, False),
        ("PENDING||j|p|PartitionTimeLimit", False, True, False),
        ("PENDING||j|short,long|PartitionTimeLimit", False, False, False),
        ("PENDING||j|p|MaxMemPerLimit", False, True, False),
        ("PENDING||j|p|launch failed requeued held", False, False, True),
        ("SOME_NEW_STATE|node1|j|p|None", False, False, False),
        ("COMPLETING|node1|j|p|None", False, False, False),
        ("PREEMPTED|node1|j|p|None", True, False, False),
    ],
)
def test_queue_rows(row, ended, unsatisfiable, held):
    (seen,) = slurm_output.parse_queue(f"CLUSTER: other\n7|{row}\n8|RUNNING|node2|another job|p|None\n")["j"]
    assert (seen.id, seen.ended, seen.unsatisfiable, seen.held) == ("7", ended, unsatisfiable, held)


NOTICE = "slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2026-01-01T10:00:00 "
DOWN = "echo 'sacct: error: Problem talking to the database: Connection refused' >&2; exit 1"
DISABLED = "echo 'Slurm accounting storage is disabled' >&2; exit 1"


@pytest.mark.parametrize(
    ("sacct", "log", "states"),
    [
        ("echo '7|NODE_FAIL|node1|ours'", "", ["NODE_FAIL"]),
        ("echo '7|COMPLETED|node1|an older job'", "", [GONE]),
        ("echo '7|RUNNING|node1|ours'", "", []),
        (DOWN, "", []),
        (DOWN, NOTICE + "DUE TO PREEMPTION ***", ["PREEMPTED"]),
        (DISABLED, "", [GONE]),
        (DISABLED, NOTICE + "DUE TO TIME LIMIT ***", ["TIMEOUT"]),
        (DISABLED, NOTICE + "***", ["CANCELLED"]),
        (DISABLED, NOTICE + "DUE to SIGNAL Terminated ***", ["CANCELLED"]),
    ],
)
def test_the_fate_of_a_job_that_the_controller_has_forgotten(stagectl, monkeypatch, sacct, log, states):
    scene = Scene(stagectl, monkeypatch, "slurm")
    scene.wrap("squeue", "true")
    scene.wrap("sacct", sacct)
    (scene.folder / "job.log").write_text(log)
    handle = JobHandle(AttemptFolder(scene.folder), JobRecord("ours", 0, id="7"))
    assert [seen.state for seen in slurm.Slurm("python").query([handle])["ours"]] == states


def test_a_command_that_hangs_is_ended_and_gets_longer_next_time(monkeypatch):
    monkeypatch.setattr(commands, "_FIRST_TIMEOUT", 0.1)
    runner = commands.CommandRunner()
    for patience in ("0.1", "0.2"):
        with pytest.raises(Unreachable, match=f"no answer in {patience} s"):
            runner.run("sh", "-c", "sleep 100; true")


def test_interrupt_ends_a_wrapper_with_its_children(tmp_path):
    runner, began = commands.CommandRunner(), time.monotonic()
    threading.Thread(target=lambda: until((tmp_path / "up").exists) and runner.interrupt()).start()
    with pytest.raises(Unreachable, match="interrupted"):
        runner.run("sh", "-c", 'sleep 0.2; touch "$0"; sleep 100; true', str(tmp_path / "up"))
    assert time.monotonic() - began < 25


def test_awkward_names_tags_and_flags_stay_text(stagectl, slurm, standins, tmp_path):
    name = "a b 'c' \"d\" $HOME $(touch gotcha) `x` %j %x ; # | zwölf 十二"
    profile = standins.profile(sbatch={"comment": name})
    stage = standins.stage()
    stage.write_text(stage.read_text().replace("name: small", f"name: {json.dumps(name)}"))
    options = ("--cluster", profile, "--tag", f"{name}\n", "--out", name.replace("%j", "%J"))
    (result,) = stagectl.json("run", stage, *options)["stages"]
    assert (result["name"], result["outcome"]) == (name, "passed")
    assert slurm.ask("squeue", "-h", "-t", "all", "-j", result["job_id"], "-o", "%k") == name
    assert not list(tmp_path.rglob("gotcha"))


@pytest.mark.parametrize("folder", ["a\nb", "a\\b", "%j"])
def test_a_run_folder_that_sbatch_would_change_is_refused(stagectl, slurm, standins, folder):
    assert "choose another --out" in stagectl("run", standins.stage(), "--out", folder, code=2).stderr

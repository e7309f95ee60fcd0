"""Reading what Slurm's commands say, and surviving what they do."""

import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.attempt import AttemptFolder, Job
from orchestrator.schedulers import commands, slurm
from orchestrator.schedulers.api import GONE, Refused, Ticket, Unexplained, Unreachable
from tests.runs.scene import Scene
from tests.support.command import until

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("said", "meaning"),
    [
        (FAILED + "Socket timed out on send/recv operation", Unreachable),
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
    assert type(slurm.classify(said)) is meaning


@pytest.mark.parametrize(
    ("row", "ended", "hopeless", "held"),
    [
        ("PENDING||j|Resources", False, False, False),
        ("PENDING||j|ReqNodeNotAvail, UnavailableNodes:node[1-2]", False, False, False),
        ("PENDING||j|QOSMaxJobsPerUserLimit", False, False, False),
        ("PENDING||j|QOSMaxWallDurationPerJobLimit", False, True, False),
        ("PENDING||j|PartitionTimeLimit", False, True, False),
        ("PENDING||j|launch failed requeued held", False, False, True),
        ("SOME_NEW_STATE|node1|j|None", False, False, False),
        ("COMPLETING|node1|j|None", False, False, False),
        ("PREEMPTED|node1|j|None", True, False, False),
    ],
)
def test_queue_rows(row, ended, hopeless, held):
    (seen,) = slurm.parse_queue(f"CLUSTER: other\n7|{row}\n8|RUNNING|node2|another job|None\n")["j"]
    assert (seen.id, seen.ended, seen.hopeless, seen.held) == ("7", ended, hopeless, held)


@given(st.text("0123456789|\n\r abjPENDIG[]_"))
def test_noise_around_a_row_does_not_hide_it(noise):
    text = f"{noise}\n7|CANCELLED|node1|ours|None\n{noise}"
    assert [seen.state for seen in slurm.parse_queue(text)["ours"]] == ["CANCELLED"]
    text = f"{noise}\n7|CANCELLED by 1000|node1|ours\n{noise}"
    assert slurm.parse_accounting(text)["7", "ours"].state == "CANCELLED"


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
    ],
)
def test_the_fate_of_a_job_that_the_controller_has_forgotten(stagectl, monkeypatch, sacct, log, states):
    scene = Scene(stagectl, monkeypatch, "slurm")
    scene.wrap("squeue", "true")
    scene.wrap("sacct", sacct)
    (scene.folder / "job.log").write_text(log)
    ticket = Ticket(AttemptFolder(scene.folder), Job("ours", 0, id="7"))
    assert [seen.state for seen in slurm.Slurm("python").query([ticket])["ours"]] == states


def test_a_command_that_hangs_is_ended_and_gets_longer_next_time(monkeypatch):
    monkeypatch.setattr(commands, "_FIRST_PATIENCE", 0.1)
    runner = commands.Commands()
    for patience in ("0.1", "0.2"):
        with pytest.raises(Unreachable, match=f"no answer in {patience} s"):
            runner.run("sh", "-c", "sleep 100; true")


def test_interrupt_ends_a_wrapper_with_its_children(tmp_path):
    runner, began = commands.Commands(), time.monotonic()
    threading.Thread(target=lambda: until((tmp_path / "up").exists) and runner.interrupt()).start()
    with pytest.raises(Unreachable, match="interrupted"):
        runner.run("sh", "-c", 'sleep 0.2; touch "$0"; sleep 100; true', str(tmp_path / "up"))
    assert time.monotonic() - began < 25

"""A rank that raises after MPI_Init stays, and so does its worker: with real MPI and without."""

import json
import subprocess
import time

import pytest

from tests.simulator.deployment import SMALL
from tests.support.command import until

ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def has_traceback(log):
    return "Traceback (most recent call last):\n  File " in log and log.endswith(f"\n{ERROR}\n")


def stay(processes):
    time.sleep(0.5)  # long enough for one that was going to end
    return all(process.poll() is None for process in processes)


def test_a_rank_that_raises_at_startup_keeps_its_worker_from_getting_ready(site):
    site.parameters["rank_errors"] = [{"role": "gen", "ranks": [1], "line": ERROR}]
    site.worker("gen0", SMALL)
    until(lambda: has_traceback(site.log("gen0", 1)))
    assert stay(site.steps["gen0"])
    assert "Traceback" not in site.log("gen0", 0)
    assert site.health("gen0") is None


def test_a_rank_that_raises_under_traffic_hangs_a_healthy_worker(site):
    site.parameters["rank_errors"] = [{"role": "agg", "at": "traffic", "ranks": [1], "line": ERROR}]
    site.worker("agg0", SMALL)
    site.ready("agg0")
    client = site.client(2, 2, "--no-test-input", server="agg0")
    until(lambda: has_traceback(site.log("agg0", 1)))
    assert stay([client, *site.steps["agg0"]])
    assert site.health("agg0") == 200


def test_a_server_without_a_launcher_raises_for_its_ranks(site):
    site.parameters["rank_errors"] = [{"role": "agg", "line": ERROR}]
    server = site.start("agg0", ["trtllm-serve", "MODEL", "--host", "127.0.0.1", "--port", "0"])
    until(lambda: has_traceback(site.log("agg0")))
    assert stay([server])


@pytest.fixture
def worker(user, image):
    """Starts a worker of four ranks on two nodes, in the image, which has Open MPI."""
    started = []

    def start(*, raising):
        simulator = user.folder.parent / "stagectl/orchestrator/simulator"
        errors = [{"role": "gen", "ranks": raising, "line": ERROR}]
        user.env |= {
            "STAGECTL_STEP": "gen0",
            "STAGECTL_SIMULATOR": json.dumps({"mpi": True, "load_s": 0, "rank_errors": errors}),
        }
        srun = (
            f"srun -w node1,node2 -n4 --mpi=pmix --kill-on-bad-exit --output=%t.log "
            f"--container-image={image.file} "
            f"--container-mounts={user.folder}:/case,{simulator}:/sim:ro --container-workdir=/case "
            "/sim/bin/trtllm-llmapi-launch /sim/bin/trtllm-serve MODEL --host node1 --port 0"
        )
        started.append(subprocess.Popen(user.command(*srun.split()), stdin=subprocess.DEVNULL))
        logs = [user.folder / f"{rank}.log" for rank in range(4)]
        until(lambda: all(log.exists() for log in logs))
        return started[-1], logs

    yield start
    for srun in started:
        srun.terminate()
        srun.wait(30)


def test_under_real_mpi_it_waits_in_finalize(worker):
    srun, logs = worker(raising=[1])
    until(lambda: has_traceback(logs[1].read_text()))
    until(lambda: all(f"MPI rank {rank} of 4\n" in log.read_text() for rank, log in enumerate(logs)))
    assert stay([srun])
    assert has_traceback(logs[1].read_text())
    assert "Application startup complete" not in logs[0].read_text()


def test_it_exits_once_no_other_rank_of_its_node_holds_it_in_finalize(worker):
    srun, logs = worker(raising=[2, 3])
    assert srun.wait(60) != 0
    assert [ERROR in log.read_text() for log in logs] == [False, False, True, True]

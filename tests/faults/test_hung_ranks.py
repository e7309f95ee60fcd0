"""A rank that dies of an error and does not exit, and a job that is stopped for a while."""

import os
import signal
import time

import pytest

from tests.faults.drills import HANG, gist, prints

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
AFTER_IT = {"client-1@traffic": "while not Path('.raised').exists(): time.sleep(0.02)"}


def traceback(error):
    return prints("Traceback (most recent call last):", '  File "model.py", line 1, in load', error)


@pytest.mark.soak
def test_it_ends_the_start_up(on_slurm):
    stage = on_slurm({"gen0.1@start": f"{traceback(ECC)}; {HANG}", "gen0.server@start": HANG}, code=4)
    assert gist(stage, "worker", "rank") == ("worker_died", "infrastructure", "gen0", 1)


@pytest.mark.soak
def test_a_silent_load_after_a_traceback_that_was_survived_goes_on(local):
    faults = {
        "gen0.1@start": traceback("ImportError: no fast kernels"),
        "gen0.server@start": "time.sleep(25)",
    }
    assert local(faults, code=0)["outcome"] == "passed"


def test_a_server_that_did_without_the_rank_gives_no_result(local):
    stage = local({"gen0.1@start": f"{traceback(ECC)}; Path('.raised').touch(); {HANG}", **AFTER_IT}, code=4)
    assert gist(stage, "worker", "rank") == ("worker_died", "infrastructure", "gen0", 1)
    assert not stage["measurements"][0]["valid"]


def exits_through(finalize, text):
    """sys.exit in a rank whose exit runs `finalize`, as mpi4py runs MPI_Finalize."""
    function = f"def finalize():\n Path('.raised').touch()\n {finalize}"
    return f"{function}\nimport atexit; atexit.register(finalize); sys.exit({text!r})"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("finalize", "text"),
    [
        ("while not Path('.gen0.over').exists(): time.sleep(0.02)", "this build has no such layer"),
        pytest.param(HANG, "KeyError: 'layer'"),
    ],
    ids=["released by its leader", "never released"],
)
def test_nor_does_one_whose_rank_gave_up_with_other_words(on_slurm, finalize, text):
    stage = on_slurm({"gen0.1@start": exits_through(finalize, text), **AFTER_IT})
    assert gist(stage, "worker", "rank") == ("worker_died", "product", "gen0", 1)
    assert text in "\n".join(stage["reasons"][0]["excerpt"])


@pytest.mark.parametrize("at_exit", ["time.sleep(1.5)", "print('cannot free it') or os._exit(1)"])
def test_a_rank_that_survived_its_traceback_may_end_slowly_or_badly(local, at_exit):
    fault = f"{traceback('ImportError: no fast kernels')}; import atexit; atexit.register(lambda: {at_exit})"
    assert local({"gen0.1@start": fault}, code=0)["outcome"] == "passed"


def test_a_suspended_job_gives_no_figure(on_slurm, slurm):
    run = on_slurm.start({})
    [job] = on_slurm.events("job")
    slurm.ask("scontrol", "suspend", job["data"]["id"])
    time.sleep(3)  # Slurm stops the processes after 2 s
    slurm.ask("scontrol", "resume", job["data"]["id"])
    assert run.wait(120) == 4
    assert gist(on_slurm.result(), "retry") == ("preempted", "infrastructure", True)
    assert on_slurm.events("suspended")


@pytest.mark.soak
def test_a_stop_of_the_supervisor_alone_takes_nothing_from_the_run(local):
    hold = "while not Path('.go').exists(): time.sleep(0.02)"
    run = local.start({"client-1@traffic": hold})
    supervisor = int(local.events("job")[0]["data"]["id"])
    os.kill(supervisor, signal.SIGSTOP)
    time.sleep(1)
    os.kill(supervisor, signal.SIGCONT)
    next(local.out.glob("stages/*/*/case-1")).joinpath(".go").touch()
    assert run.wait(120) == 0

"""A process that ends early stops the run, and the first reason names it."""

import os
import shutil
import sys

import pytest

from tests.faults.catalogue import HARMLESS
from tests.faults.drills import HANG, KILL, dies_of, gist, is_running, prints

BUSY = {"client-1@traffic": HANG}


def test_a_rank_that_is_killed_in_silence(anywhere):
    stage = anywhere({**BUSY, "gen0.?@start": prints(*HARMLESS), "gen0.1@traffic": KILL})
    node = anywhere.standins.seen("gen0.1")["env"]["SLURMD_NODENAME"]
    assert gist(stage, "role", "worker", "rank", "signature") == (
        "worker_died",
        "product",
        "gen",
        "gen0",
        1,
        None,
    )
    assert stage["reasons"][0]["node"] in (node, "127.0.0.1")
    assert "SIGKILL" in stage["reasons"][0]["message"]
    assert len(stage["reasons"]) == 1
    assert anywhere.stagectl.json("judge", anywhere.out, code=3)["stages"][0] == stage


def test_a_rank_that_exits_0_while_srun_carries_on(on_slurm):
    stage = on_slurm({**BUSY, "ctx0.1@traffic": "os._exit(0)"})
    assert gist(stage, "worker", "rank") == ("worker_died", "product", "ctx0", 1)


def test_a_rank_that_is_killed_with_its_wrappers(local):
    stage = local({**BUSY, "gen0.1@traffic": "os.killpg(0, 9)"})
    assert gist(stage, "worker", "rank") == ("worker_died", "product", "gen0", 1)


@pytest.mark.soak
@pytest.mark.parametrize("kill", ["os.killpg(0, 9)", "os.kill(int(os.environ['SLURM_TASK_PID']), 9)"])
def test_a_slurm_task_that_is_killed_before_it_can_tell(on_slurm, kill):
    stage = on_slurm(
        {**BUSY, "gen0.1@traffic": kill},
        hardware={"gpu": "GB300", "gpus_per_node": 1},
        ctx={"workers": 1, "gpus": 1},
    )
    assert gist(stage, "worker", "rank", "node") == ("worker_died", "product", "gen0", 1, "node2")


def test_a_server_that_crashes_behind_its_launcher_before_it_binds(on_slurm):
    line = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
    stage = on_slurm({"gen0.server@start": dies_of(line, "goodbye")})
    assert gist(stage, "worker", "signature") == ("worker_died", "product", "gen0", "gpu-out-of-memory")
    assert on_slurm.cited(stage["reasons"][0]) == line
    assert "startup" in stage["reasons"][0]["message"]


def test_a_dead_engine_behind_a_living_server_outranks_the_requests_that_it_failed(local):
    faults = {
        "gen0.server@traffic": "Handler.health = 503; Path('.sick').touch()",
        "frontend.server@traffic": "Handler.health = 503",
        "client-1@traffic": "while not Path('.sick').exists(): time.sleep(0.01)",
        "client-1@result": "result['completed'] = 0; print('Total failed requests: 8')",
    }
    stage = local(faults)
    assert gist(stage, "worker") == ("worker_died", "product", "gen0")
    assert "503" in stage["reasons"][0]["message"]


def test_the_cause_outranks_an_echo_that_ended_first(local):
    echo = dies_of("NCCL WARN NET/IB : Got completion from peer 192.0.2.1 with status=12")
    cause = prints("CUDA error: an illegal memory access was encountered") + "; Path('.hit').touch()"
    stage = local(
        {
            **BUSY,
            "gen0.1@traffic": cause,
            "ctx0.0@traffic": f"while not Path('.hit').exists(): time.sleep(0.01)\n{echo}",
        }
    )
    assert gist(stage, "worker", "rank", "signature") == (
        "worker_died",
        "product",
        "gen0",
        1,
        "illegal-memory-access",
    )


def test_a_broken_gpu_is_retried_on_other_nodes(on_slurm):
    on_slurm.profile = {}
    fault = f"if 'attempt-1' in os.getcwd(): {dies_of('CUDA error: uncorrectable ECC error encountered')}"
    stage = on_slurm({"gen0.1@start": fault}, code=0)
    assert [attempt.get("blame") for attempt in stage["attempt_list"]] == ["infrastructure", None]
    assert "node1" not in stage["nodes"]


def test_a_failed_import(on_slurm):
    stage = on_slurm({"*.server@start": "import a_kernel_library"})
    assert gist(stage, "signature") == ("setup_failed", "product", "python-import")


def test_a_failed_install(on_slurm):
    stage = on_slurm({}, setup="echo no wheel fits; exit 7")
    assert gist(stage, "role") == ("setup_failed", "product", "setup")
    assert "status 7" in stage["reasons"][0]["message"]
    assert on_slurm.cited(stage["reasons"][0]) == "no wheel fits"


def test_an_engine_that_is_not_installed(local):
    local.profile["env"] = {"PATH": "/usr/bin:/bin"}
    assert gist(local({}), "signature") == ("setup_failed", "definition", "program-missing")


def test_a_step_that_slurm_does_not_launch(on_slurm):
    on_slurm.profile["srun"] = {"gres": "gpu:no-such-kind:1"}
    assert gist(on_slurm({}, code=4), "signature", "retry") == (
        "setup_failed",
        "infrastructure",
        "step-not-launched",
        True,
    )


@pytest.mark.soak
def test_a_step_that_waits_for_another_steps_resources(on_slurm):
    on_slurm.profile["srun"] = {"overlap": False}
    assert gist(on_slurm({}), "signature")[1:] == ("definition", "step-waits")


@pytest.mark.soak
def test_a_step_is_started_again_after_an_outage_and_sruns_chatter_is_no_report(on_slurm, monkeypatch):
    script = f"""
    echo 'srun: Step created for StepId=7.1'; echo 'srun: Step created for StepId=7.1' >&2
    case $1 in *=agent | *=client-1) mkdir ".tried$1" 2>/dev/null &&
        echo 'srun: error: Unable to confirm allocation: Unable to contact slurm controller' >&2 && exit 1 ;;
    esac
    exec {shutil.which("srun")} "$@"
    """
    on_slurm.put_on_path(monkeypatch, "srun", script)
    assert on_slurm({}, code=0)["attempts"] == 1
    assert len(list(on_slurm.out.glob("stages/*/*/case-1/**/.tried*"))) == 2


@pytest.mark.soak
def test_a_sites_wait_time_does_not_end_a_setup_that_is_slower_on_one_node(on_slurm, monkeypatch):
    on_slurm.put_on_path(monkeypatch, "srun", f'SLURM_WAIT=1 exec {shutil.which("srun")} "$@"')
    on_slurm({}, code=0, setup='[ "$STAGECTL_RANK" = 0 ] || sleep 3')


@pytest.mark.soak
def test_a_finished_setup_whose_srun_never_ends_holds_nothing_up(on_slurm, monkeypatch):
    srun = shutil.which("srun")
    script = f'case $1 in *=setup) {srun} "$@"; exec sleep 600 ;; esac; exec {srun} "$@"'
    on_slurm.put_on_path(monkeypatch, "srun", script)
    on_slurm({}, code=0, setup="true")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_step_ends_though_a_stray_process_holds_its_pipe(local):
    local({}, code=0, setup="exec 5>/proc/$STAGECTL_WRAPPER/fd/3; sleep 600 &")
    (startup,) = (event for event in local.events("phase") if event["text"] == "startup")
    assert next(e for e in local.events("step-ended") if e["step"] == "setup")["time"] < startup["time"]


@pytest.mark.parametrize("failure", ["exit 2", "kill -9 $$"])
def test_a_node_on_which_nothing_can_start(on_slurm, monkeypatch, failure):
    script = f'[ "$SLURMD_NODENAME" = node2 ] && {failure}; exec {sys.executable} "$@"'
    on_slurm.put_on_path(monkeypatch, "site-python", script)
    on_slurm.profile["python"] = shutil.which("site-python")
    assert gist(on_slurm({}, code=4), "node") == ("node_failure", "infrastructure", "node2")


@pytest.mark.soak
def test_a_lost_node_spoils_a_benchmark_that_finished_without_it(on_slurm, slurm):
    on_slurm.profile["limits"]["node_silence"] = "4s"
    go = on_slurm.standins.folder / "go"
    wait = f"while not Path({str(go)!r}).exists(): time.sleep(0.05)"
    one_gpu = {"hardware": {"gpu": "GB300", "gpus_per_node": 1}, "ctx": {"workers": 1, "gpus": 1}}
    process = on_slurm.start({"client-1@traffic": wait}, **one_gpu)
    slurm("kill-node", "node2")  # it holds only gen0's second rank, which no probe asks
    go.touch()
    assert process.wait(90) == 4
    assert gist(on_slurm.result(), "node", "blames_node") == ("node_failure", "infrastructure", "node2", True)


def test_a_cancel_is_not_taken_for_the_deaths_that_it_causes(on_slurm, slurm):
    process = on_slurm.start({})
    slurm.ask("scancel", *slurm.jobs())
    assert process.wait(60) == 130
    assert [reason["code"] for reason in on_slurm.result()["reasons"]] == ["cancelled"]


@pytest.mark.skipif(not shutil.which("setsid"), reason="only Linux can find such a process")
def test_a_daemon_that_hides_is_ended_too(local):
    file = local.standins.folder / "daemon"
    daemon = "__import__('subprocess').Popen(['/bin/sleep', '600'], env={}, start_new_session=True)"
    hide = f"Path({str(file)!r}).write_text(str({daemon}.pid))"
    local({"gen0.1@start": hide}, code=0)
    assert not is_running(int(file.read_text()))


def test_nothing_outlives_a_supervisor_that_is_killed(local):
    process = local.start({})
    os.kill(int(local.events("job")[0]["data"]["id"]), 9)
    assert process.wait(60) == 4
    assert gist(local.result()) == ("node_failure", "infrastructure")

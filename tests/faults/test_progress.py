"""Deadlocks are stopped, and slow runs are not."""

import re
import sys
from pathlib import Path

import pytest

from tests.faults.drills import HANG, WORK, gist, prints
from tests.support.command import REFERENCE
from tests.support.needs import program

LOGGING = {
    "ctx": {"workers": 1, "config": {"pipeline_parallel_size": 2, "print_iter_log": True}},
    "gen": {"workers": 1, "config": {"tensor_parallel_size": 2, "print_iter_log": True}},
}
GEN_ONLY = REFERENCE[:-1] + "2"


def repeats(line):
    """Prints an iteration line again and again, with the next number each time."""
    numbered = f"{line!r}.replace('iter = 7', f'iter = {{(n := n + 1)}}')"
    return f"n = 7\nwhile not Path('.ctx0.over').exists(): print({numbered}); time.sleep(0.05)"


def test_idle_iterations_are_no_progress(on_slurm, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    program("py-spy")
    monkeypatch.setenv("PATH", str(Path(__file__).parents[1] / "support/programs/bin"), prepend=":")
    faults = {
        "ctx0.0@traffic": f"{prints(WORK.format(1, 4096))}\n{repeats(WORK.format(0, 4096))}",
        "gen0.0@traffic": repeats(WORK.format(0, 0)),
        "gen0.1@traffic": f"def stuck_in_fill(): {HANG}\nstuck_in_fill()",
        "client-1@traffic": HANG,
    }
    stage = on_slurm(faults, **LOGGING, limits={"stall": "4s"})
    assert gist(stage) == ("deadlock", "product")
    excerpt = "\n".join(stage["reasons"][0]["excerpt"])
    assert "ctx at 4,096 tokens" in excerpt
    assert "gen at 0 tokens" in excerpt
    assert "stack: stuck_in_fill (<string>:1) on gen0 rank 1" in excerpt


@pytest.mark.soak
def test_prefill_alone_is_progress(local):
    faults = {"ctx0.0@traffic": repeats(WORK.format(1, 4096)), "client-1@traffic": "time.sleep(7)"}
    faults["gen0.0@traffic"] = prints(WORK.format(1, 0))  # once, or it would be an idle worker
    assert local(faults, code=0, **LOGGING, limits={"stall": "3s"})["outcome"] == "passed"


@pytest.mark.soak
def test_a_client_may_take_its_time_before_between_and_after_its_requests(local):
    local.profile["limits"]["log_lag"] = 0
    bar = "print(f'Benchmarking: 100%|#| {args.num_prompts}/{args.num_prompts} [')"
    faults = {"client-1@prepare": "time.sleep(1.5)", "client-1@traffic": f"{bar}; time.sleep(1.5)"}
    load = {"concurrency": 2, "input_tokens": 8, "output_tokens": 16, "warmup": 3}
    assert local(faults, code=0, benchmark=load, limits={"stall": "1s"})["outcome"] == "passed"


@pytest.mark.soak
def test_a_client_that_prints_nothing_is_timed_only_while_it_is_connected(local, monkeypatch):
    monkeypatch.setenv("STANDIN_QUIET", "1")
    local.profile["limits"]["log_lag"] = 0
    connects = "import socket; waiting = socket.create_connection((args.host, args.port))"
    faults = {"client-1@traffic": f"time.sleep(3); print('connects'); {connects}; {HANG}"}
    assert gist(local(faults, limits={"stall": "1s"})) == ("deadlock", "product")
    assert "connects" in next(local.out.glob("stages/*/*/*/logs/client-1.0.log")).read_text()


@pytest.mark.soak
def test_a_run_that_is_cut_off_gives_its_course_and_no_figure(on_slurm):
    bar = "for n in range(999): sys.stderr.write(f'\\rBenchmarking: 1%|#| {n}/4000 ['); time.sleep(0.1)"
    load = {"concurrency": 4, "rounds": 1000, "input_tokens": 8, "output_tokens": 16, "warmup": 0}
    stage = on_slurm({"client-1@traffic": bar}, benchmark=load, limits={"total": "12s", "stall": "6s"})
    assert gist(stage) == ("timeout", "product")
    projection = stage["cases"][0]["projection"]
    assert 0 < projection["requests_done"] < projection["requests_planned"] == 4000
    assert 2 < projection["steady_requests_per_s"] < 20
    assert projection["projected_duration_s"] > 200
    assert stage["measurements"] == []


def test_a_server_that_never_becomes_ready(local):
    stage = local({"gen0.server@start": HANG}, limits={"startup": "3s"})
    assert gist(stage, "role", "worker") == ("timeout", "product", "gen", "gen0")


@pytest.mark.soak
def test_the_blocking_fill_deadlocks_on_a_small_ctx_cache_and_the_gate_does_not(stagectl, slurm):
    def run(fill, stall, code):
        settings = (f"simulator.fill={fill}", "simulator.ctx_cache_tokens=262144", f"limits.stall={stall}")
        sets = [word for setting in settings for word in ("--set", setting)]
        return stagectl.json("run", GEN_ONLY, "--simulate", "--cluster", "slurm", *sets, code=code)["stages"][
            0
        ]

    assert gist(run("blocking", "3s", 3), "role", "signature") == (
        "deadlock",
        "product",
        "ctx",
        "kv-starvation",
    )
    assert run("gate", "20s", 0)["measurements"][0]["gates"][0]["metric"] == "mean_device_step_ms"


@pytest.mark.parametrize(
    ("mode", "simulator", "repeated"),
    [
        ("gen_only", {"fill": "blocking", "ctx_cache_tokens": 2000}, r"iter = 0,"),
        ("e2e", {"transfer_tokens_per_s": 1e-9}, r"iter = \d\d+,"),
    ],
    ids=["the number stands still", "dummy requests"],
)
def test_an_engine_that_logs_iterations_while_it_hangs(stagectl, standins, mode, simulator, repeated):
    config = {"tensor_parallel_size": 2, "enable_attention_dp": True, "print_iter_log": True}
    stage = standins.stage(
        ctx={"config": {"print_iter_log": True}},
        gen={"config": config},
        benchmark={"mode": mode, "concurrency": 8, "input_tokens": 1000, "output_tokens": 10, "warmup": 0},
        simulator=simulator,
        limits={"stall": "1s", "total": "2m"},
    )
    profile = standins.profile(scheduler="local", limits={"log_lag": 0})
    out = standins.folder / "out"
    result = stagectl.json("run", stage, "--simulate", "--cluster", profile, "--out", out, code=3)
    assert gist(result["stages"][0]) == ("deadlock", "product")
    log = next(out.glob("stages/*/*/*/logs/gen0.0.log")).read_text()
    assert len(re.findall(rf"{repeated}.*num_scheduled_requests = 1,", log)) > 2

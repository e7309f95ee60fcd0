"""Real vLLM on the CPU, with a CTX and a GEN worker, Dynamo and NIXL, on Slurm. Each run takes minutes."""

import json
import os
import re
import signal

import pytest

from tests.engines.test_real import processes
from tests.support import needs
from tests.support.command import until

pytestmark = pytest.mark.soak

STAGE = "CPU-SmolLM2-vllm-disaggregated"
LONG_LOAD = ("--set", "benchmark.rounds=50", "--set", "benchmark.output_tokens=64")
MINUTES = 60


@pytest.fixture
def run(slurm, smollm2, tmp_path, monkeypatch):
    """The folder for a run of the shipped stage. Afterwards no process and no job may be left."""
    monkeypatch.setenv("PATH", str(needs.installed("vllm/bin")), prepend=os.pathsep)
    (tmp_path / "SmolLM2-135M-Instruct").symlink_to(smollm2)
    yield tmp_path / "run"
    until(lambda: not slurm.jobs(), what="the job to end")
    until(lambda: not list(processes(tmp_path / "run")), what="the run's processes to end")


def signal_gen_while_it_decodes(stagectl, run, number):
    """Start a long load, and signal the GEN worker's server. Gives the exit code and the stage's result."""
    process = stagectl.start("run", STAGE, "--out", run, *LONG_LOAD)

    def measuring():
        assert process.poll() is None, (run / "summary.md").read_text()
        return any("Phase profiling" in log.read_text() for log in run.rglob("client-1.0.log"))

    until(measuring, 20 * MINUTES)
    [pid] = run.rglob("state/gen0.0.pid")
    os.kill(int(pid.read_text()), number)
    code = process.wait(5 * MINUTES)
    return code, json.loads((run / "result.json").read_text())["stages"][0]


def test_a_healthy_run_passes_and_gen_computes_no_prompt(stagectl, run):
    on_two_nodes = ("--set", "placement=spread")
    [stage] = stagectl.json("run", STAGE, "--out", run, *on_two_nodes, timeout=25 * MINUTES)["stages"]
    assert (stage["outcome"], stage["simulated"], stage["gpu_hours"]) == ("passed", False, 0)
    [case], [measured] = stage["cases"], stage["measurements"]
    nodes = {rank["worker"]: rank["node"] for rank in case["ranks"]}
    assert nodes["ctx0"] != nodes["gen0"]
    assert measured["requests"] == {"planned": 8, "succeeded": 8, "failed": 0}
    statuses = {check["name"]: check["status"] for check in stage["checks"]}
    assert {statuses[name] for name in ("prompts", "load", "workers", "answers")} == {"passed"}
    assert "warned" not in statuses.values()
    events = map(json.loads, next(run.rglob("events.jsonl")).read_text().splitlines())
    sizes = next(event["data"] for event in events if event["kind"] == "questions")
    gen = next(run.rglob("gen0.0.log")).read_bytes()[: sizes["logs/gen0.0.log"]].decode()  # they are shorter
    # vLLM leaves some transfers out of its log. Each is two blocks of 128 tokens, at 45 KiB a token.
    assert set(re.findall(r"Avg MB per transfer=([\d.]+)", gen)) == {"11.25"}
    assert set(re.findall(r"External prefix cache hit rate: ([\d.]+)%", gen)) == {"100.0"}


def test_a_killed_worker_is_named(stagectl, run):
    code, stage = signal_gen_while_it_decodes(stagectl, run, signal.SIGKILL)
    cause = stage["reasons"][0]
    assert (stage["outcome"], code) == ("censored", 3)
    assert (cause["code"], cause["worker"], cause["blame"]) == ("worker_died", "gen0", "product")


def test_a_stopped_worker_is_named(stagectl, run):
    code, stage = signal_gen_while_it_decodes(stagectl, run, signal.SIGSTOP)
    cause = stage["reasons"][0]
    assert (stage["outcome"], code) == ("censored", 3)
    assert (cause["code"], cause["worker"], cause["blame"]) == ("worker_died", "gen0", "product")

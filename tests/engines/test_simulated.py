"""Each engine, frontend and client through the supervisor and the verdict, with the simulator's programs."""

import os

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.engines import metric_sources
from orchestrator.model.metrics import METRICS
from tests.engines import stages

FAST = {"load_s": 0, "speedup": 1_000_000}
TWO_NODES = {"config": {"tensor-parallel-size": 2}}
REPLICAS = {"config": {"data-parallel-size": 2}}
COMBINATIONS = [
    ("trtllm", "dynamo", "aiperf", {"ctx": {}, "gen": {"config": {"tensor_parallel_size": 2}}}),
    ("sglang", "engine", "sa-bench", {"ctx": {}, "gen": TWO_NODES}),
    ("sglang", {"kind": "dynamo", "config": {"replicas": 2}}, "benchmark_serving", {"agg": TWO_NODES}),
    ("vllm", "engine", "aiperf", {"agg": REPLICAS}),
    ("vllm", "dynamo", "sa-bench", {"ctx": {}, "gen": REPLICAS}),
    ("mocker", "engine", "benchmark_serving", {"ctx": {}, "gen": {"config": {"num_workers": 2}}}),
]


@pytest.mark.parametrize(("engine", "frontend", "client", "roles"), COMBINATIONS)
def test_a_combination_passes_and_is_marked_simulated(stagectl, tmp_path, engine, frontend, client, roles):
    load = {"client": client, "warmup": 3}
    stage = stages.write(tmp_path, engine, frontend, load, simulator=FAST, **roles)
    [result] = stagectl.json("run", stage, "--simulate", "--out", "run")["stages"]
    assert (result["outcome"], result["simulated"]) == ("passed", True)
    assert result["cases"][0]["engine_version"] == "simulated"
    [measured] = result["measurements"]
    assert measured["requests"] == {"planned": 4, "succeeded": 4, "failed": 0}
    assert measured["metrics"]["mean_ttft_ms"] > 0
    [case] = select(Selection([str(stage)])).stages[0].cases
    promised = {name for name in METRICS if not metric_sources.why_unavailable(case, case.loads[0], name)}
    assert promised <= measured["metrics"].keys()
    assert len(list((tmp_path / "run").rglob("warm-up.json"))) == (client != "aiperf")


def test_each_load_of_a_dataset_has_its_own_lengths(stagectl, tmp_path):
    loads = [{"dataset": "short.json", "output_tokens": 8}, {"dataset": "long.json", "output_tokens": 24}]
    stage = stages.write(tmp_path, "trtllm", "engine", loads, simulator=FAST, agg={})
    [result] = stagectl.json("run", stage, "--simulate")["stages"]
    rates = [one["metrics"] for one in result["measurements"]]
    assert [round(rate["output_tokens_per_s"] / rate["requests_per_s"]) for rate in rates] == [8, 24]


def test_a_command_cannot_be_simulated(stagectl, tmp_path):
    stage = stages.write(tmp_path, "command", agg={"command": "true"})
    assert "cannot stand in for `engine: command`" in stagectl("run", stage, "--simulate", code=2).stderr


def test_nsys_wraps_the_chosen_ranks_and_may_finish_after_the_server(stagectl, tmp_path, monkeypatch):
    nsys = tmp_path / "bin" / "nsys"
    nsys.parent.mkdir()
    nsys.write_text(
        '#!/bin/sh\nall=$*\nuntil [ "${1%%=*}" = --output ]; do shift; done\n'
        'report=${1#*=}; shift; "$@"; sleep 1.5; echo "$all" >"$report.nsys-rep"\n'
    )
    nsys.chmod(0o755)
    monkeypatch.setenv("PATH", f"{nsys.parent}:{os.environ['PATH']}")
    stage = stages.write(
        tmp_path,
        "trtllm",
        ctx={},
        gen={"config": {"tensor_parallel_size": 3}, "env": {"NSYS_ARGS": "--delay=5 --duration=9"}},
        simulator=FAST,
        gate={"reference": 1e9, "tolerance": "1%"},
    )
    [result] = stagectl.json("run", stage, "--simulate", "--nsys", "gen0:0,2", "--out", "run")["stages"]
    assert (result["outcome"], result["profiled"]) == ("passed", True)
    reports = sorted((tmp_path / "run").rglob("*.nsys-rep"))
    assert [report.name for report in reports] == ["gen0.0.nsys-rep", "gen0.2.nsys-rep"]
    assert "--delay=5 --duration=9" in reports[0].read_text()

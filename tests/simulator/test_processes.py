"""How the programs start, refuse, die and outlive each other."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.simulator.deployment import CTX, SMALL
from tests.support import needs
from tests.support.command import until


def alive(ranks):
    time.sleep(0.5)  # long enough for one that was going to end
    return all(rank.poll() is None for rank in ranks)


def test_launcher_splits_its_command_and_hides_slurm(site):
    (site.folder / "show").write_text('echo "$# $2 [$SLURM_PROCID] $STAGECTL_STEP"')
    site.start("gen0", ["trtllm-llmapi-launch", "sh", "show", "a *"], ranks=3)
    assert [rank.wait(30) for rank in site.steps["gen0"]] == [0] * 3
    assert ["2 * [] gen0" in site.log("gen0", rank) for rank in range(3)] == [True, False, False]


def test_a_killed_worker_fails_requests_while_all_else_lives_on(site):
    site.parameters["speedup"] = 500
    site.disaggregated()
    client = site.client(5000, 4)
    until(lambda: "s/it]" in site.log("client"))
    site.signal("gen0", signal.SIGKILL)
    result = site.result(client)
    assert 0 < result["completed"] < 5000
    assert f"!FAILED REQUESTS!{'=' * 23}\nTotal failed requests: {5000 - result['completed']}" in site.log(
        "client"
    )
    assert (site.health("frontend"), site.health("gen0")) == (200, None)
    assert alive(site.steps["gen0"])
    assert site.client(4, 4).wait(30) == 1
    assert "Initial test run failed" in site.log("client")


def test_a_killed_frontend_fails_requests_and_the_client_exits_0(site):
    site.parameters["speedup"] = 500
    site.disaggregated()
    client = site.client(5000, 4)
    until(lambda: "s/it]" in site.log("client"))
    site.signal("frontend", signal.SIGKILL)
    assert 0 < site.result(client)["completed"] < 5000
    assert site.benchmark(4, 4, "--no-test-input")["output_throughput"] == 0
    assert "Error type: ClientConnectorError, Count: 4 requests" in site.log("client")


def test_a_dead_rank_hangs_the_engine_and_a_dead_leader_fails_its_health(site):
    pgrep = needs.program("pgrep")
    site.worker("agg0", SMALL)
    site.ready("agg0")
    leader, other = site.steps["agg0"]
    os.killpg(other.pid, signal.SIGKILL)
    client = site.client(2, 2, "--no-test-input", server="agg0")
    until(lambda: "Benchmarking" in site.log("client"))
    assert alive([client, leader])
    assert site.health("agg0") == 200
    children = subprocess.check_output([pgrep, "-P", str(leader.pid), "-f", "mgmn_leader_node"])
    os.kill(int(children), signal.SIGKILL)
    until(lambda: site.health("agg0") == 503)
    assert leader.wait(30) != 0


def test_signalling_the_launcher_never_reaches_the_server(site):
    site.worker("agg0", {})
    site.ready("agg0")
    [launcher] = site.steps["agg0"]
    launcher.terminate()
    assert launcher.wait(30) == -signal.SIGTERM
    assert site.health("agg0") == 200


def test_a_loading_worker_refuses_connections_and_the_frontend_gives_up(site):
    site.parameters["load_s"] = 600
    site.worker("ctx0", {})
    site.worker("gen0", {})
    assert site.frontend(start_s=1).wait(30) == 1
    assert "Timeout waiting for context and generation servers" in site.log("frontend")
    assert site.health("ctx0") is None


def test_a_taken_port_is_an_error(site):
    site.worker("agg0", {})
    site.ready("agg0")
    host, port = site.address("agg0").split(":")
    assert site.start("agg1", ["trtllm-serve", "MODEL", "--host", host, "--port", port]).wait(30) == 1
    assert "Address already in use" in site.log("agg1")


def test_too_few_ranks_are_an_error(site):
    site.worker("ctx0", CTX, ranks=2)
    until(lambda: "need 4 ranks, but 2 were launched" in site.log("ctx0"))


@pytest.mark.parametrize(
    ("config", "env", "ending"),
    [
        ({}, {}, "of size 2; in-flight cancellation=disabled."),
        ({}, {"TRTLLM_DISAGG_ENABLE_INFLIGHT_CANCEL": "1"}, "of size 2; in-flight cancellation=enabled."),
        ({}, {"TLLM_LOG_LEVEL": "WARNING"}, None),
        ({"pipeline_parallel_size": 1}, {}, None),
        ({"tensor_parallel_size": 2}, {}, None),
        ({"cache_transceiver_config": None}, {}, "of size 2; in-flight cancellation=disabled."),
        ({"cache_transceiver_config": {"backend": "UCX"}}, {}, None),
        ({"cache_transceiver_config": {"backend": "NIXL", "transceiver_runtime": "PYTHON"}}, {}, None),
    ],
)
def test_consensus_line_has_the_real_conditions(site, config, env, ending):
    site.worker("ctx0", CTX | {"pipeline_parallel_size": 2} | config, **env)
    site.ready("ctx0")
    lines = [line.partition("PP group ")[2] for line in site.log("ctx0").splitlines() if "consensus" in line]
    assert lines == ([ending] if ending else [])


def test_python_falls_back_to_the_path_and_knows_the_engine(site):
    (site.folder / "other bin").mkdir()
    (site.folder / "other bin" / "python3").symlink_to(sys.executable)
    path = site.env["PATH"].replace(":", f":{site.folder / 'other bin'}:", 1)
    code = "import sys, tensorrt_llm; print(tensorrt_llm.__version__, sys.executable)"
    assert site.start("setup", ["python", "-c", code], STAGECTL_PYTHON="/absent", PATH=path).wait(30) == 0
    assert site.log("setup").splitlines()[-1] == f"simulated {site.folder}/other bin/python3"

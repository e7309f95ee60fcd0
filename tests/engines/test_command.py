"""`engine: command`, with a server and a client script of the test's own."""

import json
import sys
from pathlib import Path

import pytest

from tests.engines import stages

SERVER = """
import http.server, os, signal, sys
print("given", sys.argv[1:], os.environ["STAGECTL_MODEL"], os.environ["STAGECTL_RANK"])
if os.environ["STAGECTL_RANK"] != "0":
    signal.pause()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print(os.environ.get("LAST_WORDS"))))
address = os.environ["STAGECTL_HOST"], int(os.environ["STAGECTL_PORT"])
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""
CLIENT = """
import json, sys, urllib.request
flags = dict(zip(sys.argv, sys.argv[1:]))
urllib.request.urlopen(f"http://{flags['--host']}:{flags['--port']}/")
count = int(flags["--num-prompts"])
result = dict(completed=count, duration=1, total_output_tokens=16 * count, output_throughput=16 * count)
result["num_prompts"] = count
json.dump(result, open(flags["--result-dir"] + "/" + flags["--result-filename"], "w"))
"""


def write(folder, hardware, **role):
    (folder / "server.py").write_text(SERVER)
    (folder / "benchmark_serving.py").write_text(CLIENT)
    role |= {"command": f"exec {sys.executable} {folder}/server.py\n", "health": "/", "shutdown_log": "^bye"}
    env = {"SA_BENCH_DIR": str(folder), "PATH": f"{Path(sys.executable).parent}:${{env.PATH}}"}
    return stages.write(
        folder, "command", "engine", {"client": "sa-bench"}, hardware=hardware, agg=role, env=env
    )


def test_it_needs_no_gpu_and_its_settings_stay_text(stagectl, tmp_path):
    role = {"config": {"n": 2}, "args": ["$(id) 'x"], "env": {"LAST_WORDS": "bye"}}
    stage = write(tmp_path, {"gpu": "none", "gpus_per_node": 0}, **role)
    [plan] = stagectl.json("plan", stage)["stages"]
    assert plan["gpu_hours"] == 0 and "gpu" not in json.dumps(plan["sbatch"])
    [result] = stagectl.json("run", stage, "--cluster", "local", "--out", "run")["stages"]
    assert (result["outcome"], result["gpu_hours"]) == ("passed", 0)
    assert f"given {['--n', '2', *role['args']]} org/model 0" in stages.log(tmp_path / "run", "agg0.0")


def test_a_server_that_does_not_confirm_its_shutdown_is_censored(stagectl, tmp_path):
    stage = write(tmp_path, {"gpu": "H100", "gpus_per_node": 1})
    [result] = stagectl.json("run", stage, "--cluster", "local", code=3)["stages"]
    assert [reason["code"] for reason in result["reasons"]] == ["unclean_shutdown"]


@pytest.mark.soak
def test_on_slurm_a_follower_does_not_cut_its_leaders_shutdown_short(stagectl, slurm, tmp_path):
    stage = write(tmp_path, {"gpu": "H100", "gpus_per_node": 1}, gpus=2, env={"LAST_WORDS": "bye"})
    (tmp_path / "server.py").write_text(
        "import time\n" + SERVER.replace("sys.exit(", "sys.exit(time.sleep(1) or ")
    )
    stagectl("run", stage, "--out", "run")
    assert "org/model 1" in stages.log(tmp_path / "run", "agg0.1")

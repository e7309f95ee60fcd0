import json
import os
import subprocess
import sys

from orchestrator import files
from orchestrator.supervisor import agent


def test_a_long_report_comes_in_lines_that_srun_does_not_cut(tmp_path):
    paths = [f"/no such/modèle {number}" for number in range(200)]
    request = {"host": "127.0.0.1", "gpu_memory": False, "paths": paths, "ports": {}, "mark": str(tmp_path)}
    files.write_json(tmp_path / agent.REQUEST, request)
    env = {**os.environ, "SLURM_PROCID": "17"}
    said = subprocess.check_output([sys.executable, agent.__file__], input=b"ping\n", cwd=tmp_path, env=env)
    *parts, end, pong = said.splitlines()
    assert (end, pong) == (b"17 node", b"17 pong")
    assert max(map(len, parts)) < 1024
    assert json.loads(b"".join(part.removeprefix(b"17 part ") for part in parts))["missing"] == paths

import json
import os
import subprocess
import sys

import pytest

from orchestrator import files
from orchestrator.supervisor import agent


def test_a_long_report_comes_in_lines_that_srun_does_not_cut(tmp_path):
    paths = [f"/no such/modèle {number}" for number in range(200)]
    request = {"host": "127.0.0.1", "gpu_memory": False, "paths": paths, "ports": {}, "mark": str(tmp_path)}
    files.write_json(
        tmp_path / agent.REQUEST, request | {"gpus_to_name": {}, "removals": {}, "shared_memory": None}
    )
    env = {**os.environ, "SLURM_PROCID": "17"}
    said = subprocess.check_output([sys.executable, agent.__file__], input=b"ping\n", cwd=tmp_path, env=env)
    *parts, end, pong = said.splitlines()
    assert (end, pong) == (b"17 node", b"17 pong")
    assert max(map(len, parts)) < 1024
    assert json.loads(b"".join(part.removeprefix(b"17 part ") for part in parts))["missing"] == paths


def nvidia_smi(folder, monkeypatch, script):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


@pytest.mark.parametrize("with_memory", [True, False])
@pytest.mark.parametrize(
    "script",
    ["echo '0, 9, NVIDIA H200'; exit 9", "echo No devices were found", r"printf '\377'", "exec sleep 60"],
)
def test_an_nvidia_smi_that_fails_or_hangs_tells_nothing(tmp_path, monkeypatch, script, with_memory):
    nvidia_smi(tmp_path, monkeypatch, script)
    monkeypatch.setattr(agent, "_MEMORY_TIMEOUT", 0.2)
    monkeypatch.setattr(agent, "_NAMES_TIMEOUT", 0.2)
    assert agent.describe_gpus(["0"], [0], with_memory=with_memory) == {"gpu_memory": [], "gpu_names": []}


def test_one_call_gives_the_memory_of_all_the_jobs_gpus_and_the_names_of_those_in_use(tmp_path, monkeypatch):
    rows = "WARNING: infoROM is corrupted\n[N/A], [N/A], NVIDIA GB10\n1, 9, NVIDIA H200"
    nvidia_smi(tmp_path, monkeypatch, f"echo \"$3\" >> {tmp_path}/asked; echo '{rows}'")
    found = agent.describe_gpus(["2", "3"], [0], with_memory=True)
    assert found == {"gpu_memory": [[1, 9]], "gpu_names": ["NVIDIA GB10"]}
    assert (tmp_path / "asked").read_text() == "--id=2,3\n"


@pytest.mark.parametrize(
    ("visible", "order", "names"),
    [
        ([], "FASTEST_FIRST", []),
        (["0", "1"], "FASTEST_FIRST", []),
        ([], "PCI_BUS_ID", ["NVIDIA H200"]),
        (["GPU-0", "GPU-1"], "FASTEST_FIRST", ["NVIDIA H200"]),
    ],
)
def test_a_mixed_machine_tells_only_where_the_numbering_is_certain(
    tmp_path, monkeypatch, visible, order, names
):
    script = "case $3 in --id=1 | --id=GPU-1) ;; *) echo '0, 9, NVIDIA L4' ;; esac; echo '0, 9, NVIDIA H200'"
    nvidia_smi(tmp_path, monkeypatch, script)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert agent.describe_gpus(visible, [1], with_memory=False)["gpu_names"] == names

import json
import os
import subprocess
import sys

import pytest

from orchestrator import files
from orchestrator.supervisor import agent


def test_a_long_report_comes_in_lines_that_srun_does_not_cut(tmp_path):
    paths = [f"/no such/modèle {number}" for number in range(200)]
    request = {"host": "127.0.0.1", "gpus_to_check": 0, "paths": paths, "ports": {}, "mark": str(tmp_path)}
    request |= {"gpus_to_name": {}, "sampler": None, "removals": {}, "shared_memory": None}
    files.write_json(tmp_path / agent.REQUEST, request)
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


@pytest.mark.parametrize("to_check", [1, 0])
@pytest.mark.parametrize(
    "script",
    ["echo '0, 9, NVIDIA H200'; exit 9", "echo No devices were found", r"printf '\377'", "exec sleep 60"],
)
def test_an_nvidia_smi_that_fails_or_hangs_tells_nothing(tmp_path, monkeypatch, script, to_check):
    nvidia_smi(tmp_path, monkeypatch, script)
    monkeypatch.setattr(agent, "_MEMORY_TIMEOUT", 0.2)
    monkeypatch.setattr(agent, "_NAMES_TIMEOUT", 0.2)
    assert agent.describe_gpus(["0"], [0], to_check=to_check) == {"gpus_in_use": [], "gpu_names": []}


def test_one_call_tells_of_clean_gpus_and_asks_only_for_the_planned_ones(tmp_path, monkeypatch):
    rows = "WARNING: infoROM is corrupted\n[N/A], [N/A], NVIDIA GB10\n100, 1000, NVIDIA H200"
    nvidia_smi(tmp_path, monkeypatch, f"echo \"$3\" >> {tmp_path}/asked; echo '{rows}'")
    found = agent.describe_gpus(["2", "3", "4"], [0], to_check=2)
    assert found == {"gpus_in_use": [], "gpu_names": ["NVIDIA GB10"]}
    assert (tmp_path / "asked").read_text() == "--id=2,3\n"


@pytest.mark.parametrize(
    ("processes", "is_cache"),
    [
        ("true", True),
        ("echo 7, 30", True),
        ("echo 7, 60; echo 8, 60", False),
        ("echo '7, [N/A]'", False),
        ("exit 2", False),
    ],
)
def test_memory_that_no_process_holds_is_the_file_cache(tmp_path, monkeypatch, processes, is_cache):
    nvidia_smi(tmp_path, monkeypatch, f"case $1 in *apps*) {processes} ;; *) echo 101, 1000, GB300 ;; esac")
    (gpu,) = agent.describe_gpus(["3"], [], to_check=1)["gpus_in_use"]
    assert gpu == {"id": "3", "used": 101, "total": 1000, "is_cache": is_cache}


def test_an_interface_gives_the_address_to_bind_and_to_announce():
    found = agent.describe_address("node1", "lo")
    assert (found["host"], found["ip"]) == ("127.0.0.1", "127.0.0.1")
    assert agent.describe_address("node1", "absent0")["ip"] is None


def test_a_process_without_the_mark_is_known_by_the_log_that_it_writes(tmp_path, monkeypatch):
    logs = [
        "ours/logs/gen0.1.log",
        "ours/logs/gen0.srun.log",
        "theirs/logs/gen0.1.log",
        "theirs/logs/a.0.log",
    ]
    processes = []
    for log in logs:
        (tmp_path / log).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / log).open("w") as output:
            processes.append(subprocess.Popen(["cat"], env={}, stdin=subprocess.PIPE, stdout=output))
    (tmp_path / "ours/logs/a.0.log").symlink_to(tmp_path / "theirs/logs/a.0.log")
    monkeypatch.chdir(tmp_path / "ours/logs")
    assert list(agent.marked_processes("none")) == [processes[0].pid]
    (tmp_path / "linked/steps").mkdir(parents=True)
    (tmp_path / "linked/logs").symlink_to(tmp_path / "theirs/logs")
    monkeypatch.chdir(tmp_path / "linked/steps")
    assert not list(agent.marked_processes("none"))
    for process in processes:
        process.communicate()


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
    assert agent.describe_gpus(visible, [1], to_check=0)["gpu_names"] == names

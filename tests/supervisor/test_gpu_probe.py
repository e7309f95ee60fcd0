"""The look at a node's GPUs before the first case."""

import threading

import pytest

from orchestrator.supervisor import gpu_probe


def describe(visible, positions, to_check, *, is_late=False):
    has_begun = threading.Event()
    if is_late:
        has_begun.set()
    return gpu_probe.describe(visible, positions, to_check, has_begun)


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
    monkeypatch.setattr("orchestrator.supervisor.nvidia_smi._PATIENCE", 0.2)
    assert describe(["0"], [0], to_check=to_check) == {"gpus_in_use": [], "gpu_names": []}


def test_one_call_tells_of_clean_gpus_and_asks_only_for_the_planned_ones(tmp_path, monkeypatch):
    rows = "WARNING: infoROM is corrupted\n[N/A], [N/A], NVIDIA GB10\n100, 1000, NVIDIA H200"
    nvidia_smi(tmp_path, monkeypatch, f"echo \"$3\" >> {tmp_path}/asked; echo '{rows}'")
    found = describe(["2", "3", "4"], [0], to_check=2)
    assert found == {"gpus_in_use": [], "gpu_names": ["NVIDIA GB10"]}
    assert (tmp_path / "asked").read_text() == "--id=2,3\n"


@pytest.mark.parametrize(
    ("processes", "is_cache"),
    [
        ("true", True),
        ("echo 7, 30", True),
        ("echo 1, 60; echo 99999999, 60", False),
        ("echo '7, [N/A]'", False),
        ("exit 2", False),
    ],
)
def test_memory_that_no_process_holds_is_the_file_cache(tmp_path, monkeypatch, processes, is_cache):
    nvidia_smi(tmp_path, monkeypatch, f"case $1 in *apps*) {processes} ;; *) echo 101, 1000, GB300 ;; esac")
    (gpu,) = describe(["3"], [], to_check=1)["gpus_in_use"]
    assert gpu == {"id": "3", "used": 101, "total": 1000, "is_cache": is_cache}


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
    assert describe(visible, [1], to_check=0)["gpu_names"] == names


@pytest.mark.parametrize(
    ("processes", "used"),
    [("echo $$, 900", []), ("echo 99999999, 900", []), ("exit 2", []), ("echo $$, 600; echo 1, 300", [300])],
)
def test_a_late_answer_counts_only_processes_from_before_the_job(tmp_path, monkeypatch, processes, used):
    nvidia_smi(tmp_path, monkeypatch, f"case $1 in *apps*) {processes} ;; *) echo 900, 1000, GB300 ;; esac")
    in_use = describe(["3"], [], to_check=1, is_late=True)["gpus_in_use"]
    assert [(gpu["used"], gpu["is_cache"]) for gpu in in_use] == [(held, False) for held in used]

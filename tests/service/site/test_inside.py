"""What `doctor` makes of a node, seen from outside its container and from within."""

import pytest

from orchestrator.service.site import inside


def node(*findings, gpu="NVIDIA GB300", **outside):
    report = {"node": "n1", "rank": 0, "cpus": 0, "gpus": 0, "channels": [], "driver": {"lines": [gpu]}}
    return inside.views([report | outside], ["a banner", *(f"inside 0 {line}" for line in findings)])


@pytest.mark.parametrize(
    ("findings", "status"),
    [
        (["gpu GB300", "gpu GB300"], None),
        (["gpu GB300"], "failed"),
        (["driver-error Failed to initialize NVML"], "failed"),
        (["gpu-device /dev/nvidia0", "gpu-device /dev/nvidia1"], "warning"),
    ],
)
def test_gpus(findings, status):
    assert getattr(inside.missing_gpus(node(*findings), 2), "status", None) == status


@pytest.mark.parametrize(
    ("seen", "status"),
    [
        (node("channel channel0", channels=["channel0"]), "ok"),
        (node(channels=["channel0"]), "failed"),
        (node(channels=["channel0"], gpu="NVIDIA H200"), "warning"),
        (node(), "warning"),
        (node(gpu="NVIDIA H200"), "skipped"),
    ],
)
def test_imex(seen, status):
    assert inside.imex(seen).status == status


def test_locked_memory():
    assert inside.locked_memory(node("locked unlimited")).status == "ok"
    assert "8192 KiB on n1" in inside.locked_memory(node("locked 8192")).message


@pytest.mark.parametrize(
    ("seen", "said"),
    [
        (node("cpus 0-143", cpus=1, gpus=1), "has only 1 for"),
        (node("cpus 0-1,7", cpus=144, gpus=1), "has only 3 for"),
        (node("cpus 0-143", cpus=144, gpus=4), "has 36 for"),
        (node("cpus 0-7"), "has 8 for"),
    ],
)
def test_cpus(seen, said):
    assert said in inside.cpus(seen, 1).message


def test_engine():
    broken = "import-error vllm ImportError: libcudart.so.13"
    failed = inside.engine(node(broken), ["vllm"])
    assert (failed.status, failed.message) == (
        "failed",
        "`import vllm` fails on n1: ImportError: libcudart.so.13",
    )
    assert inside.engine(node(broken, "imports sglang 1"), ["vllm"]).status == "warning"
    assert inside.engine(node(), ["vllm"]).status == "warning"

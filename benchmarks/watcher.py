"""What watching costs: CPU, memory and queries with many stages on a private Slurm, 12 of them running.

Needs root, Linux and about a minute. Run from the repository's root: python benchmarks/watcher.py [STAGES]
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.runs.scene import Scene, read
from tests.support.command import Stagectl, until
from tests.support.sandbox import Sandbox

SETTLE, WINDOW = 12, 30


def cpu_seconds(pid):
    """Its own, and those of the commands that it ran."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def steady_state(scene, pid):
    def counts():
        return cpu_seconds(pid), scene.calls("squeue") + scene.calls("sacct")

    time.sleep(SETTLE)
    before = counts()
    time.sleep(WINDOW)
    cpu, queries = (now - then for now, then in zip(counts(), before, strict=True))
    print(f"steady state: {100 * cpu / WINDOW:.1f}% of a core, {queries} queries in {WINDOW} s")


def one_end(scene, pid):
    scene.release()
    until(lambda: "s0000: passed" in scene.progress(), 120)
    seen = time.time() - read(scene.attempt("s0000") / "end.json")["time"]
    print(f"from a supervisor's last word to the progress line: {seen:.2f} s")
    print(f"peak memory: {peak_megabytes(pid):.0f} MB")


def measure(slurm, scene, count):
    scene.stage("s0000", held=True)
    for number in range(1, count):
        scene.stage(f"s{number:04}", setup="sleep 3600")
    for command in ("sbatch", "squeue", "sacct"):
        scene.wrap(command)
    began, watcher = time.monotonic(), scene.start()
    until(lambda: scene.calls("sbatch") == count, 600)
    took, cpu = time.monotonic() - began, cpu_seconds(watcher.pid)
    print(f"{count} stages submitted in {took:.1f} s ({cpu:.1f} s of CPU)")
    steady_state(scene, watcher.pid)
    one_end(scene, watcher.pid)
    scene.unwrap()
    began = time.monotonic()
    watcher.terminate()
    until(lambda: not slurm.jobs())
    print(f"from SIGTERM to an empty queue: {time.monotonic() - began:.1f} s")
    scene.finish(watcher, 130)
    print(f"from SIGTERM to the reports: {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Sandbox() as slurm, pytest.MonkeyPatch.context() as patch:
        for name in ("CONFIG", "DATA", "STATE"):
            patch.setenv(f"XDG_{name}_HOME", f"{folder}/{name}")
        patch.setenv("SLURM_CONF", slurm.conf)
        stagectl = Stagectl(Path(folder))
        try:
            measure(slurm, Scene(stagectl, patch, "slurm"), int(sys.argv[1]) if sys.argv[1:] else 200)
        finally:
            stagectl.stop_started()

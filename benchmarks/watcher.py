"""What a run of many stages costs its watcher, on a private Slurm where 12 of them run at a time.

CPU times include the Slurm commands that the watcher starts. Needs root and Linux.
Run from the repository's root: python -m benchmarks.watcher [STAGES...]
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.runs.scene import Scene, read
from tests.support.command import Stagectl, until
from tests.support.sandbox import Sandbox

SIZES, SETTLE, WINDOW = (200, 1000), 10, 20


def cpu_seconds(pid):
    """Its own, and those of the commands that it ran."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def children_cpu_seconds():
    """Of those that have been waited for."""
    return os.times().children_user + os.times().children_system


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def submit(scene, count):
    began, watcher = time.monotonic(), scene.start()
    until(lambda: scene.calls("sbatch") == count, 1200)
    return watcher, {"submitting, s": time.monotonic() - began, "submitting, CPU s": cpu_seconds(watcher.pid)}


def steady_state(scene, pid):
    def counts():
        return time.monotonic(), cpu_seconds(pid), scene.calls("squeue") + scene.calls("sacct")

    time.sleep(SETTLE)
    before = counts()
    time.sleep(WINDOW)
    took, cpu, queries = (now - then for now, then in zip(counts(), before, strict=True))
    return {"steady state, % of a core": 100 * cpu / took, f"steady state, queries in {WINDOW} s": queries}


def status(scene):
    before = children_cpu_seconds()
    scene.stagectl("status", scene.out)
    return {"status, CPU s": children_cpu_seconds() - before}


def one_end(scene, pid):
    scene.release()
    until(lambda: "s0000: passed" in scene.progress(), 300)
    seen = time.time() - read(scene.attempt("s0000") / "end.json")["time"]
    return {"from a job's last word to its progress line, s": seen, "peak memory, MB": peak_megabytes(pid)}


def attach_again(scene, killed):
    killed.kill()
    killed.wait()
    asked, watcher = scene.calls("squeue"), scene.start()
    until(lambda: scene.calls("squeue") > asked, 300)
    return watcher, {"attaching again, up to the first query, CPU s": cpu_seconds(watcher.pid)}


def cancel(slurm, scene, watcher):
    scene.unwrap()
    began, spent = time.monotonic(), cpu_seconds(watcher.pid)
    watcher.terminate()
    while slurm.jobs():
        time.sleep(0.2)
    emptied, before = time.monotonic() - began, children_cpu_seconds()
    scene.finish(watcher, 130, 600)
    return {
        "from SIGTERM to an empty queue, s": emptied,
        "from SIGTERM to the reports, s": time.monotonic() - began,
        "from SIGTERM to the reports, CPU s": children_cpu_seconds() - before - spent,
    }


def measure(slurm, scene, count):
    scene.stage("s0000", held=True)
    for number in range(1, count):
        scene.stage(f"s{number:04}", setup="sleep 3600")
    for command in ("sbatch", "squeue", "sacct"):
        scene.wrap(command)
    watcher, figures = submit(scene, count)
    figures |= steady_state(scene, watcher.pid) | status(scene) | one_end(scene, watcher.pid)
    watcher, attaching = attach_again(scene, watcher)
    return figures | attaching | cancel(slurm, scene, watcher)


def in_a_new_folder(slurm, count):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in ("CONFIG", "DATA", "STATE"):
            patch.setenv(f"XDG_{name}_HOME", f"{folder}/{name}")
        patch.setenv("SLURM_CONF", slurm.conf)
        stagectl = Stagectl(Path(folder))
        try:
            return measure(slurm, Scene(stagectl, patch, "slurm"), count)
        finally:
            stagectl.stop_started()


def main(sizes):
    with Sandbox() as slurm:
        columns = [{"stages": count} | in_a_new_folder(slurm, count) for count in sizes]
    for name in columns[0]:
        first, last = columns[0][name], columns[-1][name]
        ratio = f"{last / first:8.1f}x" if first else ""
        print(f"{name:<48}", *(f"{column[name]:8.1f}" for column in columns), ratio)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or SIZES)

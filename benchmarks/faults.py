"""How soon a fault frees the allocation, on the Slurm sandbox: python -m benchmarks.faults [REPEATS]

The reference stage runs simulated, with 12 ranks on 3 nodes and with 72 on 18. The allocation counts as
released once squeue no longer lists the job, in any state.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overhead import RUN, SIZES
from tests.support.command import until
from tests.support.sandbox import Sandbox

STALL = 3
DRILLS = {
    "a rank is killed": (signal.SIGKILL, "worker_died"),
    f"a rank hangs, with limits.stall at {STALL} s": (signal.SIGSTOP, "deadlock"),
}


def rank_process(folder: Path) -> int:
    """A rank of GEN other than its leader, in this run."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if b"mgmn_worker_node" in words and b"5" in words and any(bytes(folder) in word for word in words):
            return int(process.name)
    raise LookupError("GEN's rank 5 is not running")


def drill(slurm: Sandbox, nodes: int, out: Path, fault: signal.Signals, code: str) -> float:
    sets = ("--set", "simulator.speedup=50", "--set", f"limits.stall={STALL}s")
    command = [*RUN, *SIZES[nodes], *sets, "--out", out]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    until(lambda: any('"progress"' in path.read_text() for path in out.glob("stages/*/*/events.jsonl")))
    os.kill(rank_process(out), fault)
    began = time.monotonic()
    until(lambda: not slurm.jobs())
    seconds = time.monotonic() - began
    assert json.loads(run.communicate()[0])["stages"][0]["reasons"][0]["code"] == code
    return seconds


def measure(nodes: int, repeats: int) -> list[float]:
    medians = []
    with Sandbox("--nodes", nodes) as slurm, tempfile.TemporaryDirectory() as top:
        os.environ |= {"SLURM_CONF": slurm.conf, "XDG_DATA_HOME": top, "XDG_STATE_HOME": top}
        for label, (fault, code) in DRILLS.items():
            times = [drill(slurm, nodes, Path(top, f"{code}-{n}"), fault, code) for n in range(repeats)]
            medians.append(statistics.median(times))
            print(
                f"{4 * nodes} GPUs, {label}: released after {medians[-1]:.2f} s (at worst {max(times):.2f} s)"
            )
    return medians


def main(repeats: int = 3) -> None:
    for label, usual, large in zip(DRILLS, *(measure(nodes, repeats) for nodes in SIZES), strict=True):
        print(f"6 times the GPUs, {label}: {large / usual:.1f} times as long")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

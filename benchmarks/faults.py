"""How soon a fault frees the allocation, on the Slurm sandbox: python -m benchmarks.faults [REPEATS]

The reference stage runs simulated, with its 12 ranks on 3 nodes. The allocation counts as released
once squeue no longer lists the job, in any state.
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

from tests.support.command import COMMAND, REFERENCE, until
from tests.support.sandbox import Sandbox

STALL = 3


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


def drill(slurm: Sandbox, out: Path, fault: signal.Signals, code: str) -> float:
    sets = ("--set", "simulator.speedup=50", "--set", f"limits.stall={STALL}s")
    command = [*COMMAND, "run", REFERENCE, "--simulate", "--cluster", "slurm", "--out", out, "--json", *sets]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    until(lambda: any('"progress"' in path.read_text() for path in out.glob("stages/*/*/events.jsonl")))
    os.kill(rank_process(out), fault)
    began = time.monotonic()
    until(lambda: not slurm.jobs())
    seconds = time.monotonic() - began
    assert json.loads(run.communicate()[0])["stages"][0]["reasons"][0]["code"] == code
    return seconds


def main(repeats: int) -> None:
    drills = {
        "a rank is killed": (signal.SIGKILL, "worker_died"),
        f"a rank hangs, with limits.stall at {STALL} s": (signal.SIGSTOP, "deadlock"),
    }
    with Sandbox() as slurm, tempfile.TemporaryDirectory() as top:
        os.environ |= {"SLURM_CONF": slurm.conf, "XDG_DATA_HOME": top, "XDG_STATE_HOME": top}
        for label, (fault, code) in drills.items():
            times = [drill(slurm, Path(top, f"{code}-{n}"), fault, code) for n in range(repeats)]
            print(f"{label}: released after {statistics.median(times):.2f} s (at worst {max(times):.2f} s)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)

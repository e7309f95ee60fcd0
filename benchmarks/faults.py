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
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.overhead import SIZES
from tests.support.command import COMMAND, REFERENCE, until
from tests.support.sandbox import Sandbox

STALL = 4
GEN_ONLY = REFERENCE[:-1] + "2"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


class Drill(NamedTuple):
    code: str
    settings: tuple[str, ...]
    strike: Callable[[Path], None]  # returns once the fault has happened in this run folder
    stage: str = REFERENCE
    target: float | None = None  # seconds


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


def holds(out: Path, files: str, text: str) -> None:
    until(lambda: any(text in path.read_text() for path in out.glob(f"stages/*/attempt-1/{files}")), 600)


def signalled(number: signal.Signals) -> Callable[[Path], None]:
    def strike(out: Path) -> None:
        holds(out, "events.jsonl", '"progress"')
        os.kill(rank_process(out), number)

    return strike


SLOW = ("simulator.speedup=50",)
DRILLS = {
    "a rank is killed": Drill("worker_died", SLOW, signalled(signal.SIGKILL)),
    f"a rank hangs, with limits.stall at {STALL} s": Drill("deadlock", SLOW, signalled(signal.SIGSTOP)),
    f"GEN logs iterations in a deadlock, with limits.stall at {STALL} s": Drill(
        "deadlock",
        ("simulator.fill=blocking", "simulator.ctx_cache_tokens=262144", "benchmark.concurrency=48"),
        lambda out: holds(out, "*/logs/ctx0.0.log", "Timed out waiting"),
        GEN_ONLY,
        target=STALL + 10,
    ),
    "a rank hangs in MPI_Finalize after its traceback": Drill(
        "worker_died",
        ("simulator.mpi=true", f"simulator.rank_errors=[{{role: gen, ranks: [5], line: '{ECC}'}}]"),
        lambda out: holds(out, "*/logs/gen0.5.log", ECC),
        target=30,
    ),
}


def time_to_release(slurm: Sandbox, nodes: int, out: Path, drill: Drill) -> float:
    profile = out.with_suffix(".cluster.yaml")
    profile.write_text("version: 1\nname: sandbox\nlimits: {retries: 0, avoid_node: 1s}\n")
    sets = [f"--set={setting}" for setting in (*drill.settings, f"limits.stall={STALL}s")]
    command = [*COMMAND, "run", drill.stage, "--simulate", "--cluster", profile, "--json", "--out", out]
    run = subprocess.Popen(
        [*command, *SIZES[nodes], *sets], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    drill.strike(out)
    began = time.monotonic()
    until(lambda: not slurm.jobs(), 600)
    seconds = time.monotonic() - began
    assert json.loads(run.communicate()[0])["stages"][0]["reasons"][0]["code"] == drill.code
    return seconds


def measure(nodes: int, repeats: int) -> list[float]:
    medians = []
    with Sandbox("--nodes", nodes) as slurm, tempfile.TemporaryDirectory() as top:
        os.environ |= {"SLURM_CONF": slurm.conf, "XDG_DATA_HOME": top, "XDG_STATE_HOME": top}
        for number, (label, drill) in enumerate(DRILLS.items()):
            times = [time_to_release(slurm, nodes, Path(top, f"{number}-{n}"), drill) for n in range(repeats)]
            medians.append(statistics.median(times))
            target = f"; the target is {drill.target} s" if drill.target else ""
            worst = f"at worst {max(times):.2f} s{target}"
            print(f"{4 * nodes} GPUs, {label}: released after {medians[-1]:.2f} s ({worst})", flush=True)
    return medians


def main(repeats: int = 3) -> None:
    for label, usual, large in zip(DRILLS, *(measure(nodes, repeats) for nodes in SIZES), strict=True):
        print(f"6 times the GPUs, {label}: {large / usual:.1f} times as long")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""How long the commands that read definitions take, as whole processes.

usage: python benchmarks/definitions.py [FOLDER_OF_SRT_SLURM_RECIPES]
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = "GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1"


def measure(label: str, target: float, runs: int, *args: str) -> None:
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "orchestrator", *args], cwd=ROOT, check=True, capture_output=True
        )
        times.append(time.perf_counter() - start)
    median, least = statistics.median(times[1:]), min(times[1:])
    print(f"{label:<32} median {median:.3f} s, least {least:.3f} s of {runs} runs; target {target} s")


def main() -> None:
    measure("--help", 0.15, 9, "--help")
    measure("plan --json, by name", 0.3, 9, "plan", "--json", REFERENCE)
    if len(sys.argv) < 2 and "CORPUS_DIR" not in os.environ:
        print("name a folder of srt-slurm's recipes, or set CORPUS_DIR, to time those too")
        return
    folder = Path(sys.argv[1] if sys.argv[1:] else f"{os.environ['CORPUS_DIR']}/srt-slurm/recipes").absolute()
    recipes = sorted(folder.rglob("*.yaml"))
    measure("plan --json, of one recipe", 0.3, 9, "plan", "--json", str(recipes[len(recipes) // 2]))
    measure(f"validate, {len(recipes)} recipes", 2, 5, "validate", str(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # an installed package has its bytecode compiled
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = cache
        main()

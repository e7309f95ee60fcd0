"""How long the commands that read definitions take, as whole processes, at 500 and 5,000 definitions.

usage: python benchmarks/definitions.py [FOLDER_OF_SRT_SLURM_RECIPES]
"""

from __future__ import annotations

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STAGECTL = (sys.executable, "-m", "orchestrator")
REFERENCE = "GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1"
SIZES = (500, 5000)
SETTINGS = "".join(f"setting_{n}: {n}, " for n in range(25))  # about as many as a real engine config has

RECIPE = f"""\
name: NAME
model: {{path: model, container: image, precision: fp8}}
resources: {{gpu_type: gb300, prefill_nodes: 1, prefill_workers: 1, decode_nodes: 2, decode_workers: 1}}
backend:
  sglang_config: {{prefill: {{{SETTINGS}tp-size: 4}}, decode: {{{SETTINGS}tp-size: 8}}}}
benchmark: {{type: sa-bench, isl: 1024, osl: 1024, concurrencies: 4x8}}
"""
WORKLOAD = f"""\
metadata: {{model_name: model, supported_gpus: [GB300]}}
hardware: {{gpus_per_node: 4, num_ctx_servers: 1, num_gen_servers: 1}}
benchmark: {{concurrency_list: '256', multi_round: 2}}
worker_config: {{ctx: {{{SETTINGS}tensor_parallel_size: 4}}, gen: {{{SETTINGS}tensor_parallel_size: 8}}}}
"""
TEST_LIST = """\
l0_gb300_multi_nodes_perf_sanity_ctx1_node1_gpu4_gen1_node2_gpu8:
- condition: {ranges: {system_gpu_count: {gte: 12, lte: 12}}, terms: {stage: post_merge}}
  tests:
"""


def long_name(number: int) -> str:
    return f"GB300-PyTorch-Disagg-PerfSanity-deepseek-r1-fp4-128k8k-eplb0-mtp1-NIXL-{number:04}"


def native(folder: Path, count: int) -> str:
    """Each file extends the reference stage, and half of the stages come from a matrix."""
    shutil.copy(ROOT / "stages/gb300/deepseek-r1-128k8k.yaml", folder / "_base.yaml")
    matrix = "matrix: {benchmark.rounds: [1, 2, 3, 4, 5]}\n"
    for n in range(count // 2 + count // 10):
        text = f"extends: _base.yaml\nname: {long_name(n)}\n" + matrix * (n >= count // 2)
        (folder / f"stage{n}.yaml").write_text(text)
    return long_name(count // 2) + "-rounds3"


def recipes(folder: Path, count: int) -> str:
    for n in range(count):
        (folder / f"recipe{n}.yaml").write_text(RECIPE.replace("NAME", long_name(n)))
    return long_name(count // 2)


def workloads(folder: Path, count: int) -> str:
    """One list names them all, and gives each a shard."""
    for n in range(count):
        (folder / f"gb300_{n:04}.yaml").write_text(WORKLOAD)
    tests = (
        f"  - perf/test_perf_sanity.py::test_e2e[disagg_upload-e2e-gb300_{n:04}]\n" for n in range(count)
    )
    (folder / "list.yml").write_text(TEST_LIST + "".join(tests))
    return REFERENCE


def timed(*command: object, code: int = 0, cwd: Path = ROOT) -> tuple[float, float]:
    """Seconds by the clock, and of CPU."""

    def now() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = now()
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode != code:
        sys.exit(f"{command} exited {done.returncode}:\n{done.stderr.decode()[-2000:]}")
    return now()[0] - start[0], now()[1] - start[1]


def against_target(label: str, target: float, runs: int, ours: list[object], theirs: list[object]) -> None:
    clock, cpu = map(
        statistics.median, zip(*[timed(*STAGECTL, *ours) for _ in range(runs + 1)][1:], strict=True)
    )
    line = f"{label:<28} median of {runs}: {clock:.3f} s, {cpu:.3f} s of CPU; target {target} s"
    if theirs and shutil.which("srtctl"):  # from 2.0 on, it loads only recipes of layout v2
        with tempfile.TemporaryDirectory() as scratch:  # a dry run may write files
            times = [timed("srtctl", *theirs, cwd=Path(scratch))[0] for _ in range(runs // 2 + 2)]
        line += f"; srtctl {theirs[0]}: {statistics.median(times[1:]):.3f} s"
    print(line, flush=True)


def targets(folder: Path | None) -> None:
    against_target("--help", 0.15, 9, ["--help"], ["--help"])
    against_target("plan --json, by name", 0.4, 9, ["plan", "--json", REFERENCE], [])
    if folder is None:
        print("name a folder of srt-slurm's recipes, or set CORPUS_DIR, to time those too")
        return
    files = sorted(folder.rglob("*.yaml"))
    one = files[len(files) // 2]
    against_target("plan --json, of one recipe", 0.4, 9, ["plan", "--json", one], ["dry-run", "-f", one])
    against_target(f"validate, {len(files)} recipes", 4, 3, ["validate", folder], ["dry-run", "-f", folder])
    if not shutil.which("srtctl"):
        print("srtctl is not on PATH, so it was not timed")


def growth(scratch: Path) -> None:
    print(f"\nseconds of CPU, one run each{SIZES[0]:>13}{SIZES[1]:>8}   ratio")
    for write in (native, recipes, workloads):
        rows: dict[str, list[float]] = {}
        for count in SIZES:
            (folder := scratch / f"{write.__name__}{count}").mkdir()
            name = write(folder, count)
            commands = {"validate": ["validate"], "list": ["list"], "plan of one name": ["plan", name]}
            for label, words in (commands | {"a misspelt name": ["plan", f"x{name[1:]}"]}).items():
                code = 0 if label in commands else 2
                rows.setdefault(label, []).append(timed(*STAGECTL, *words, "--stages", folder, code=code)[1])
        for label, (usual, large) in rows.items():
            print(
                f"{write.__name__ + ', ' + label:<33}{usual:8.2f}{large:8.2f}{large / usual:8.1f}", flush=True
            )


def main() -> None:
    corpus = os.environ.get("CORPUS_DIR")
    named = sys.argv[1] if sys.argv[1:] else corpus and f"{corpus}/srt-slurm/recipes"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode compiled
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        targets(Path(named).absolute() if named else None)
        growth(Path(scratch))


if __name__ == "__main__":
    main()

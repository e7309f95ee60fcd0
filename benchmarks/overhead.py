"""GPU time held, and time from submission to verdict, against a hand-written sbatch script.

Both run the reference stage's own commands on the simulator, in turn, on a private Slurm. Needs root.
"""

import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.command import COMMAND, REFERENCE
from tests.support.sandbox import Sandbox

RUN = [*COMMAND, "run", REFERENCE, "--simulate", "--cluster", "slurm", "--json"]
SCRIPT = """#!/bin/bash
#SBATCH --nodes=3 --ntasks=12 --ntasks-per-node=4 --gpus-per-node=4 --time=10 --output=job.log
nodes=($(scontrol show hostnames))
{starts}
until (exec 3<>/dev/tcp/{frontend}) 2>/dev/null; do sleep 0.05; done
{client} || exit
kill -TERM $(cat *.pid)
wait
"""


def by_hand(finished, folder):
    """The least that a script can do: no checks, a tight poll, and no sleeps. Reuses a run's own plan."""
    case = json.loads(next(finished.glob("stages/*/plan.json")).read_text())["cases"][0]
    ports = {}

    def fill(text):
        text = re.sub(r"\$\{port[^}]*\}", lambda m: str(ports.setdefault(m[0], 19000 + len(ports))), text)
        text = re.sub(r"\$\{(?:host|node)\.(\d)\}", lambda m: f"node{int(m[1]) + 1}", text)
        names = {"case.dir": folder, "run.dir": finished, "env.PATH": os.environ["PATH"]}
        return re.sub(r"\$\{([\w.]+)\}", lambda m: str(names.get(m[1], "")), text)

    def srun(step):
        program, name = step["program"], step["name"]
        for path, text in program["files"].items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(fill(text))
        record = "" if step["role"] == "client" else f"echo $$ >{name}.pid; "
        (folder / f"{name}.sh").write_text(f"{record}exec {shlex.join(map(fill, program['command']))}")
        env = [f"{key}={value}" for key, value in {**program["env"], "STAGECTL_STEP": name}.items()]
        task = [
            "sh",
            "-c",
            'STAGECTL_RANK=$SLURM_PROCID exec "$@"',
            "-",
            *program["launcher"],
            "sh",
            f"{name}.sh",
        ]
        return shlex.join(map(fill, ["srun", *step["srun"], f"--output={name}.%t.log", "env", *env, *task]))

    (folder / "client-1").mkdir(parents=True)
    starts = "\n".join(f"{srun(step)} &" for step in case["servers"])
    frontend = fill(case["servers"][-1]["program"]["health"]["url"]).split("/")[2].replace(":", "/")
    script = SCRIPT.format(starts=starts, frontend=frontend, client=srun(case["loads"][0]["step"]))
    (folder / "job.sh").write_text(script)


def timed(sandbox, command, folder):
    """Seconds for which the job held its nodes, and until its command had returned and the job had ended."""
    began, first, last = time.monotonic(), None, None
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    returned = None
    while returned is None or sandbox.jobs():
        if sandbox.jobs("RUNNING,COMPLETING"):
            first, last = first or time.monotonic(), time.monotonic()
        returned = returned or (process.poll() is not None and time.monotonic()) or None
        time.sleep(0.04)
    assert process.returncode == 0, command
    return last - first, max(returned, last) - began


def main(repeats=5):
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        os.environ.update(SLURM_CONF=sandbox.conf, XDG_STATE_HOME=scratch, XDG_DATA_HOME=scratch)
        times = {"stagectl": [], "sbatch script": []}
        for number in range(repeats):
            run, hand = home / f"run-{number}", home / f"hand-{number}"
            times["stagectl"].append(timed(sandbox, [*RUN, "--out", run], home))
            by_hand(run, hand)
            times["sbatch script"].append(timed(sandbox, ["sbatch", "job.sh"], hand))
            assert json.loads((hand / "client-1" / "benchmark.json").read_text())["completed"] == 512
    print(f"The reference stage, simulated, on real Slurm; medians of {repeats}")
    for name, pairs in times.items():
        held, total = map(statistics.median, zip(*pairs, strict=True))
        print(f"  {name:<14} GPUs held {held:5.2f} s   command to end {total:5.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

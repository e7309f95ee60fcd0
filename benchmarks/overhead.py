"""GPU time held, and time from submission to verdict, against a hand-written sbatch script.

Both run the reference stage's own commands on the simulator, in turn, on a private Slurm: as it is, and with
six times its workers. Then that stage runs with the six checks of its work on, and with all of them off.
Needs root: python -m benchmarks.overhead [REPEATS]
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

from tests.support.command import COMMAND, REFERENCE
from tests.support.sandbox import Sandbox

RUN = [*COMMAND, "run", REFERENCE, "--simulate", "--cluster", "slurm", "--json"]
LARGE = ("name=large", "selector=large", "ctx.workers=6", "gen.workers=6")
SIZES = {3: [], 18: [f"--set={setting}" for setting in LARGE]}  # by nodes, each with 4 GPUs
TARGETS = {3: 1.0, 18: 2.5}  # the seconds for which stagectl may hold them longer than the script
CHECKS = ("prompts", "workers", "load", "answers", "transport", "hardware")
CHECKS_TARGET = 1.0  # the seconds for which they may hold the GPUs longer
SCRIPT = """#!/bin/bash
#SBATCH --nodes={nodes} --ntasks-per-node=4 --gpus-per-node=4 --time=10 --output=job.log
{starts}
until (exec 3<>/dev/tcp/{frontend}) 2>/dev/null; do kill -0 $! || exit; sleep 0.05; done
{client} || exit
kill -TERM $(cat *.pid)
wait
"""


def by_hand(finished, folder):
    """The least that a script can do: no checks, a tight poll, and no sleeps. Reuses a run's own plan."""
    plan = json.loads(next(finished.glob("stages/*/plan.json")).read_text())
    case, ports = plan["cases"][0], {}

    def fill(text):
        text = re.sub(r"\$\{port[^}]*\}", lambda m: str(ports.setdefault(m[0], 19000 + len(ports))), text)
        text = re.sub(r"\$\{(?:host|node)\.(\d+)\}", lambda m: f"node{int(m[1]) + 1}", text)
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
        task = ["sh", "-c", 'STAGECTL_RANK=$SLURM_PROCID exec "$@"', "-"]
        task += [*program["launcher"], "sh", f"{name}.sh"]
        return shlex.join(map(fill, ["srun", *step["srun"], f"--output={name}.%t.log", "env", *env, *task]))

    (folder / "client-1").mkdir(parents=True)
    starts = "\n".join(f"{srun(step)} &" for step in case["servers"])
    frontend = fill(case["servers"][-1]["program"]["health"]["url"]).split("/")[2].replace(":", "/")
    client = srun(case["loads"][0]["step"])
    script = SCRIPT.format(nodes=plan["nodes"], starts=starts, frontend=frontend, client=client)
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


def measure(nodes, repeats):
    """The medians of both times, for stagectl and for the script."""
    ours, theirs = [], []
    with Sandbox("--nodes", nodes) as sandbox, tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        os.environ.update(SLURM_CONF=sandbox.conf, XDG_STATE_HOME=scratch, XDG_DATA_HOME=scratch)
        for number in range(repeats):
            run, hand = home / f"run-{number}", home / f"hand-{number}"
            ours.append(timed(sandbox, [*RUN, *SIZES[nodes], "--out", run], home))
            by_hand(run, hand)
            theirs.append(timed(sandbox, ["sbatch", "job.sh"], hand))
            assert json.loads((hand / "client-1" / "benchmark.json").read_text())["completed"] == 512
    return [[*map(statistics.median, zip(*pairs, strict=True))] for pairs in (ours, theirs)]


def measure_checks(repeats):
    """The median times for which the GPUs are held with the checks on and off, and what each check said."""
    off = [f"--set=checks.{name}=off" for name in CHECKS]
    held = {"on": [], "off": []}
    with Sandbox("--nodes", 3) as sandbox, tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        os.environ.update(SLURM_CONF=sandbox.conf, XDG_STATE_HOME=scratch, XDG_DATA_HOME=scratch)
        for number in range(repeats):
            for arm, settings in (("on", []), ("off", off)):
                held[arm].append(
                    timed(sandbox, [*RUN, *settings, "--out", home / f"{arm}-{number}"], home)[0]
                )
        [stage] = json.loads((home / "on-0" / "result.json").read_text())["stages"]
    said = {check["name"]: check["status"] for check in stage["checks"]}
    return *map(statistics.median, held.values()), {name: said.get(name, "not listed") for name in CHECKS}


def main(repeats=3):
    print(f"The reference stage, simulated, on real Slurm; medians of {repeats}")
    held = []
    for nodes in SIZES:
        ours, theirs = measure(nodes, repeats)
        held.append((ours[0], theirs[0]))
        longer = f"{ours[0] - theirs[0]:+.2f} s against the script (the target is {TARGETS[nodes]:+} s)"
        print(f"{4 * nodes} GPUs on {nodes} nodes: held {longer}")
        for name, (gpus, total) in (("stagectl", ours), ("sbatch script", theirs)):
            print(f"  {name:<14} GPUs held {gpus:5.2f} s   command to end {total:5.2f} s")
    ours, theirs = (large / usual for usual, large in zip(*held, strict=True))
    print(f"6 times the GPUs are held {ours:.1f} times as long by stagectl, {theirs:.1f} times by the script")
    on, off, said = measure_checks(repeats)
    print(f"The six checks hold 12 GPUs {on - off:+.2f} s longer (the target is {CHECKS_TARGET:+} s)")
    print(f"  all on {on:5.2f} s   all off {off:5.2f} s   {', '.join(map(' '.join, said.items()))}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

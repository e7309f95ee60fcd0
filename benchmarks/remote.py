"""What ssh adds: first contact, a later command, mirroring logs, and a cancel. Needs root, sshd and tcsh.

Run from the repository's root: python -m benchmarks.remote
"""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.studies.engine import write_stage
from tests.support.command import Stagectl, until
from tests.support.sandbox import Sandbox
from tests.support.sshd import Sshd


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def mirroring(stagectl, folder, megabytes):
    """A `watch` of a run that is over, and has gained a log."""
    name = f"logs-{megabytes}"
    write_stage(folder, simulator={"speedup": 1e6, "load_s": 0})
    stagectl("run", "stage.yaml", "--simulate", "--run-id", name, "--cluster", "far.yaml")
    with (folder / "work/runs" / name / "stages" / "large.log").open("w") as log:
        log.writelines(
            f"iteration {n:>20} took {n * 7919 % 1000:>10} ms\n" for n in range(megabytes * 20_000)
        )
    return seconds(lambda: stagectl("watch", name))


def measure(folder, slurm):
    stagectl, where = Stagectl(folder), ("--cluster", "far.yaml")
    profile = {"version": 1, "name": "far", "workdir": str(folder / "work"), "login": {"hosts": "login"}}
    (folder / "far.yaml").write_text(json.dumps(profile))
    first, *later = (seconds(lambda: stagectl("status", "--all", *where)) for _ in range(6))
    print(f"first contact, with the installation: {first:.1f} s")
    print(f"a later status, median of {len(later)}: {statistics.median(later):.2f} s")
    usual, large = (mirroring(stagectl, folder, megabytes) for megabytes in (20, 200))
    print(f"mirroring 20 MB of logs: {usual:.1f} s; 200 MB: {large:.1f} s ({large / usual:.1f}x)")
    write_stage(folder, setup="echo up; sleep 600")
    run = stagectl.start("run", "stage.yaml", "--simulate", "--out", "out", *where)
    until(lambda: any(log.read_text() for log in folder.glob("work/runs/2*/stages/*/*/*/logs/setup.0.log")))
    run.terminate()
    emptied = seconds(lambda: until(lambda: not slurm.jobs()))
    ended = emptied + seconds(run.wait)
    print(f"after SIGTERM: no job in {emptied:.1f} s; exit {run.returncode} in {ended:.1f} s")
    print(f"reports mirrored by then: {(folder / 'out/junit.xml').exists()}")


def main():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, Sandbox("--no-accounting") as slurm:
        sshd = Sshd(Path(name))
        sshd.log_in_with(SLURM_CONF=slurm.conf, PATH=os.environ["PATH"])
        os.environ |= {"PATH": f"{sshd.bin}:{os.environ['PATH']}", "XDG_STATE_HOME": f"{name}/state"}
        sshd.start()
        try:
            measure(Path(name), slurm)
        finally:
            sshd.stop()


if __name__ == "__main__":
    main()

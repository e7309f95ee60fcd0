"""Small simulated stages, and the levers that a drill pulls on them."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.command import until

REPORTS = ("result.json", "junit.xml", "summary.md", "metrics.csv", "report.html")
REGRESSES = {"gate": {"metric": "output_tokens_per_s", "reference": 1e6, "tolerance": "10%"}}
ODD = "a b'c\"d $HOME `id` 100% *!;#\n日本語"
FAST, SLOW = {"speedup": 1e6, "load_s": 0}, {"speedup": 0.001, "load_s": 0}


def read(path):
    try:
        return json.loads(Path(path).read_text())
    except FileNotFoundError:
        return {}


def summary(stage):
    """What a drill mostly asks of a stage: its outcome, and the code and blame of its root cause."""
    return (stage["outcome"], *(stage["reasons"][0][key] for key in ("code", "blame") if stage["reasons"]))


def processes_in(folder):
    """Those that work in a folder, as every process of a job does."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink().is_relative_to(folder):
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found


class Scene:
    def __init__(self, stagectl, monkeypatch, scheduler):
        self.stagectl, self.folder, self.scheduler = stagectl, stagectl.cwd, scheduler
        self.out = self.folder / "out"
        for name in ("stages", "bin", "artifact"):
            (self.folder / name).mkdir()
        # The parameters stand for the machine, which may change in a run, so they lie apart from the build.
        (self.folder / "artifact/simulator.json").symlink_to(self.folder / "simulator.json")
        self._path = os.environ["PATH"]
        monkeypatch.setenv("PATH", f"{self.folder / 'bin'}:{self._path}")
        self.profile()
        self.simulate(**FAST)

    def profile(self, **keys):
        profile = {"version": 1, "name": "drill", "scheduler": self.scheduler, **keys}
        (self.folder / "cluster.yaml").write_text(json.dumps(profile))

    def simulate(self, **parameters):
        """For the attempts that start from now on."""
        (self.folder / "simulator.json").write_text(json.dumps(parameters))

    def stage(self, name, gpus=1, held=False, **keys):
        """One aggregated server. A held stage waits in its `setup` until it is released."""
        wait = f"until [ -e {shlex.quote(str(self.folder / 'released'))} ]; do sleep 0.2; done"
        stage = {
            "version": 1,
            "name": name,
            "hardware": {"gpu": "GB300", "gpus_per_node": min(gpus, 4)},
            "engine": "trtllm",
            "model": "example/model",
            "agg": {"config": {"tensor_parallel_size": gpus, "print_iter_log": True}},
            "benchmark": {"concurrency": 4, "rounds": 1, "input_tokens": 128, "output_tokens": 128},
            **({"setup": wait} if held else {}),
        }
        (self.folder / "stages" / f"{name}.yaml").write_text(json.dumps(stage | keys))

    def release(self):
        (self.folder / "released").touch()

    def wrap(self, command, script='exec "$real" "$@"'):
        """Put a script before one of Slurm's commands. It has $real, and the number of this $call."""
        calls, wrapper = shlex.quote(str(self.folder / f"{command}.calls")), self.folder / "bin" / command
        real = shutil.which(command, path=self._path)
        head = f"#!/bin/sh\nreal={real}\necho >>{calls}\ncall=$(wc -l <{calls})\n"
        wrapper.with_suffix(".new").write_text(f"{head}{script}\n")
        wrapper.with_suffix(".new").chmod(0o755)
        wrapper.with_suffix(".new").replace(wrapper)

    def calls(self, command):
        path = self.folder / f"{command}.calls"
        return path.stat().st_size if path.exists() else 0

    def arguments(self, *args):
        site = ("--simulate", "--cluster", "cluster.yaml", "--artifact", "artifact")
        return ("run", *site, "--out", self.out, *(args or ["*"]))

    def run(self, *args, **options):
        """The stages' results, by name."""
        result = self.stagectl.json(*self.arguments(*args), **options)
        return {stage["name"]: stage for stage in result["stages"]}

    def start(self, *args, **options):
        with (self.folder / "progress.txt").open("a") as log:
            return self.stagectl.start(*self.arguments(*args), **{"stderr": log} | options)

    def finish(self, process, code=0, timeout=120):
        assert process.wait(timeout) == code, (self.progress(), self.results())
        assert all((self.out / name).exists() for name in REPORTS)
        return self.results()

    def progress(self):
        return (self.folder / "progress.txt").read_text()

    def results(self):
        return {stage["name"]: stage for stage in read(self.out / "result.json").get("stages", ())}

    def attempt(self, name, number=1):
        return self.out / "stages" / name / f"attempt-{number}"

    def job(self, name, number=1):
        """Wait for the attempt's job, and give its id."""
        return until(lambda: read(self.attempt(name, number) / "job.json").get("id"), 120, "a job")

    def reaches(self, name, phase, number=1):
        status = self.attempt(name, number) / "status.json"
        until(lambda: read(status).get("phase") == phase, 120, f"{name} to reach {phase}")

    def nodes(self, name, number=1):
        lines = (self.attempt(name, number) / "events.jsonl").read_text().splitlines()
        return sorted(event["data"]["name"] for event in map(json.loads, lines) if event["kind"] == "node")

    def pid(self, name, step="agg0", rank=0, number=1):
        path = self.attempt(name, number) / "case-1" / "state" / f"{step}.{rank}.pid"
        return int(until(lambda: path.exists() and path.read_text()))

    def unwrap(self):
        for wrapper in (self.folder / "bin").iterdir():
            wrapper.unlink()

    def close(self):
        self.unwrap()
        self.release()
        if (self.out / "run.json").exists() and not (self.out / "result.json").exists():
            self.stagectl("cancel", self.out, code=None)


@pytest.fixture
def here(stagectl, monkeypatch):
    """A scene on this machine."""
    scene = Scene(stagectl, monkeypatch, "local")
    scene.profile(limits={"jobs": 4})
    yield scene
    scene.close()

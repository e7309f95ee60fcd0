"""Runs a small stage of real processes, some of which misbehave."""

import json
import os
from pathlib import Path

from tests.support.command import until

# The checks for which the stand-ins give no evidence: they take no requests, and have no GPUs.
BEYOND_THE_STANDINS = {"prompts", "load", "workers", "answers", "transport", "hardware"}
KILL = "os.kill(os.getpid(), 9)"
HANG = "time.sleep(600)"
WORK = (
    "iter = 7, global_rank = 0, rank = 0, num_scheduled_requests = {0}, prev_device_step_time = 6.94ms, "
    "states = {{'num_ctx_requests': 0, 'num_ctx_tokens': {1}, 'num_generation_tokens': 0}}"
)
CONSENSUS = {
    "name": "consensus",
    "role": "ctx",
    "log": r"consensus version (?P<version>\d+).*cancellation=(?P<cancellation>\w+)",
}


def prints(*lines):
    return f"print({chr(10).join(lines)!r})"


def dies_of(*lines):
    return f"{prints(*lines)}; os._exit(1)"


def is_running(pid):
    try:
        os.kill(pid, 0)
        return b") Z " not in Path(f"/proc/{pid}/stat").read_bytes()
    except FileNotFoundError:
        return not Path("/proc/self").exists()
    except ProcessLookupError:
        return False


class Drill:
    def __init__(self, stagectl, standins, scheduler):
        self.stagectl, self.standins, self.scheduler = stagectl, standins, scheduler
        self.out = standins.folder / "out"
        self.profile = {"limits": {"retries": 0}}

    def arguments(self, faults, **changes):
        stage = self.standins.stage(env={"STANDIN_FAULTS": json.dumps(faults)}, **changes)
        profile = self.standins.profile(scheduler=self.scheduler, **self.profile)
        return "run", stage, "--cluster", profile, "--out", self.out

    def __call__(self, faults, *, code=3, **changes):
        """The stage's result, once no process of the run is left."""
        self.stagectl(*self.arguments(faults, **changes), code=code)
        return self.result()

    def start(self, faults, **changes):
        """Returns once the benchmark has begun."""
        process = self.stagectl.start(*self.arguments({"client-1@traffic": HANG, **faults}, **changes))
        until(lambda: self.standins.seen("client-1"), what="the client")
        return process

    def put_on_path(self, monkeypatch, name, script):
        (tool := self.standins.folder / "tools" / name).parent.mkdir(exist_ok=True)
        tool.write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tool.parent), prepend=":")

    def result(self):
        pids = [json.loads(path.read_text())["pid"] for path in self.standins.records.glob("*.json")]
        until(lambda: not any(map(is_running, pids)), 10, "every process to end")
        return json.loads((self.out / "result.json").read_text())["stages"][0]

    def cited(self, reason):
        return (
            (self.out / reason["log"]).read_bytes().decode(errors="replace").split("\n")[reason["line"] - 1]
        )

    def events(self, kind):
        lines = next(self.out.glob("stages/*/attempt-1/events.jsonl")).read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["kind"] == kind]


def gist(stage, *keys):
    """The first reason's code and blame, and further fields of it."""
    return tuple(stage["reasons"][0].get(key) for key in ("code", "blame", *keys))

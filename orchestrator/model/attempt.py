"""The folder of one attempt: all that passes between the watcher, the job and the judge.

job.json      the watcher's record of the submission, and of how the scheduler saw it end
stop.json     why the job must stop, if someone wants it to
claim.json    which job owns the attempt; a second copy that finds it exits
events.jsonl  what the supervisor saw, in order
status.json   how far the job is, for people who watch
end.json      the supervisor's last word
"""

from __future__ import annotations

import json
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.model import codec
from orchestrator.model.plan import Plan
from orchestrator.model.result import Reason

Kind = Literal[
    "job",  # data: id, nodes, tasks
    "node",  # data: what its agent reported
    "phase",  # text: launch, setup, startup, benchmark or shutdown; data: the size of each log then
    "started",  # a rank; text: its GPUs
    "exited",  # a rank's command, or with `server` the process behind its launcher
    "signalled",  # Slurm told a rank to end
    "step-ended",  # srun did
    "load",  # a client is about to start; data: the size of each log then
    "progress",  # data: requests and tokens by role, both since the load began, and idle seconds
    "fault",  # data: a Reason, as the supervisor knew it at that moment
    "lost",  # a node did not answer
    "killed",  # a step was still there when its time to shut down was over
    "stuck",  # a step outlived SIGKILL
    "signal",  # the job was told to end
    "done",  # the case is over and its processes are gone
]


def ending(status: int | None) -> str:
    """An exit status as a shell gives it, in words. None is a process that nobody saw end."""
    if status is None:
        return "was killed"
    if 128 < status < 160:
        return f"was killed by {signal.Signals(status - 128).name}"
    return f"exited with status {status}"


@dataclass(frozen=True)
class Event:
    time: float
    kind: Kind
    case: str | None = None  # its folder
    step: str | None = None
    rank: int | None = None
    node: str | None = None
    status: int | None = None
    server: bool | None = None
    text: str | None = None
    data: Mapping[str, Any] | None = None
    line: int | None = None  # in events.jsonl; the reader fills it in


@dataclass(frozen=True)
class Job:
    name: str  # unique, and recorded before the submission, so that the job can always be found
    submitted: float
    id: str | None = None
    exclude: tuple[str, ...] = ()
    state: str | None = None  # the scheduler's latest word
    detail: str | None = None  # its reason, or the error of a submission that will be tried again
    nodes: str | None = None
    ended: float | None = None


@dataclass(frozen=True)
class Status:
    phase: str
    case: str = ""
    requests_done: int = 0
    requests_planned: int = 0
    finish: float | None = None  # when the present load should end, at its rate so far
    tokens: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class End:
    time: float
    signalled: bool  # from outside, so only the scheduler knows why


@dataclass(frozen=True)
class Claim:
    job_id: str


@dataclass(frozen=True)
class AttemptFolder:
    path: Path  # RUN/stages/STAGE/attempt-N

    @property
    def number(self) -> int:
        return int(self.path.name.rpartition("-")[2])

    @property
    def run(self) -> Path:
        return self.path.parents[2]

    def relative(self, *parts: str) -> str:
        """A path as a result gives it."""
        return "/".join((*self.path.parts[-3:], *parts))

    def plan(self) -> Plan | None:
        return codec.load(Plan, self.path.parent / "plan.json")

    def job(self) -> Job | None:
        return codec.load(Job, self.path / "job.json")

    def stop(self) -> Reason | None:
        return codec.load(Reason, self.path / "stop.json")

    def claim(self) -> Claim | None:
        return codec.load(Claim, self.path / "claim.json")

    def status(self) -> Status | None:
        return codec.load(Status, self.path / "status.json")

    def end(self) -> End | None:
        return codec.load(End, self.path / "end.json")

    def save(self, value: Job | Reason | Claim | Status | End) -> bool:
        """False where a claim or a reason to stop was there already: the first one stands."""
        name = "stop" if isinstance(value, Reason) else type(value).__name__.lower()
        return codec.save(self.path / f"{name}.json", value, exclusive=isinstance(value, (Reason, Claim)))

    def events(self) -> Iterator[Event]:
        try:
            lines = (self.path / "events.jsonl").read_bytes().splitlines()
        except FileNotFoundError:
            return
        for number, line in enumerate(lines, 1):
            try:
                yield codec.decode(Event, {**json.loads(line), "line": number})
            except (ValueError, TypeError):
                continue  # the node died, or the disk filled, in the middle of this line

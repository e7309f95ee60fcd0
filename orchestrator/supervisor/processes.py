"""Starting and ending steps, through srun or as plain processes, and hearing what their ranks say."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.evidence import logs
from orchestrator.model.plan import Step

# srun reads these as options, and they describe the job, not the step.
_JOB_OPTIONS = (
    "SLURM_GPUS",
    "SLURM_MEM_PER",
    "SLURM_CPUS_PER",
    "SLURM_TRES_PER",
    "SRUN_CPUS_PER",
    "SUBMITIT_",
)
_NO_CONTROLLER = re.compile(
    rb"Unable to contact slurm controller|Socket timed out|standby mode|Zero Bytes|Rate limit exceeded"
)
_QUEUED = re.compile(rb"step creation \w+ disabled(?!.*Step created)", re.DOTALL)
_OUTAGE = 600.0  # for so long, a step that the controller does not answer for is started again
_RECOVERY = 30.0  # a controller that is just back refuses steps until its nodes have reported to it
_AFTER_A_PAUSE = ("sh", "-c", 'sleep 2; exec "$@"', "sh")


@dataclass(eq=False)
class RunningStep:
    """A step under way: one srun, or one process for each rank."""

    step: Step
    launches: Sequence[tuple[Sequence[str], Mapping[str, str]]]  # the command and environment of each process
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)
    open_pipes: int = 0
    errors_from: int = 0  # where the latest launch begins in srun's log
    patient_until: float = 0.0  # before then, a failure to launch is put down to an outage
    asked: float = field(default_factory=time.monotonic)
    status: int | None = None  # once it has ended and all that it said has been read
    said: dict[str, dict[int, str]] = field(default_factory=dict)  # by word, then by rank
    began: float = 0.0  # the latest launch
    killed: bool = False

    def heard(self, word: str) -> dict[int, str]:
        return self.said.setdefault(word, {})

    @property
    def exits(self) -> list[int]:
        """The ranks of which something has ended: the wrapper's command, or the server behind a launcher."""
        return [rank for word in ("server-exited", "exited") for rank in self.heard(word)]

    @property
    def finished(self) -> bool:
        """Every rank has exited. srun may go on, for an epilog or while the controller is down."""
        return self.status is not None or len(self.heard("exited")) == self.step.tasks

    @property
    def failed(self) -> bool:
        statuses = (status for word in ("server-exited", "exited") for status in self.heard(word).values())
        return bool(self.status) or any(status != "0" for status in statuses)

    def tell(self, order: str) -> None:
        """To every rank. An order that does not fit into the pipe is dropped: nobody is reading it."""
        for process in self.processes:
            assert process.stdin
            with contextlib.suppress(OSError, ValueError):
                os.write(process.stdin.fileno(), f"{order}\n".encode())

    def hang_up(self) -> None:
        for process in self.processes:
            assert process.stdin
            with contextlib.suppress(OSError):
                process.stdin.close()

    def kill(self, *, force: bool = False) -> None:
        """srun answers SIGTERM by killing its ranks. SIGKILL would leave them, so it is the last resort."""
        self.killed = True
        for process in self.processes if self.status is None else ():
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGTERM if self.step.srun and not force else signal.SIGKILL)


class Message(NamedTuple):
    source: RunningStep
    rank: int | None  # None when the step itself has ended
    word: str
    text: str


class Processes:
    def __init__(self, folder: Path) -> None:
        self.running: dict[str, RunningStep] = {}
        self._folder = folder
        self._selector = selectors.DefaultSelector()
        self._partial: dict[int, bytes] = {}

    def start(self, step: Step, srun: Sequence[str], command: Sequence[str]) -> RunningStep:
        env = {name: value for name, value in os.environ.items() if not name.startswith(_JOB_OPTIONS)}
        launches = [(["srun", *srun, *command], env)]
        if not srun:
            launches = [(list(command), {**env, **_task_variables(step, rank)}) for rank in range(step.tasks)]
        running = self.running[step.name] = RunningStep(step, launches)
        self._launch(running)
        return running

    def _launch(self, running: RunningStep, prefix: Sequence[str] = ()) -> None:
        running.processes, running.open_pipes, running.began = [], len(running.launches), time.monotonic()
        with (self._folder / running.step.log("srun")).open("ab") as errors:
            running.errors_from = errors.tell()
            for argv, variables in running.launches:
                # Its own session keeps it from the signals that are meant for the supervisor.
                process = subprocess.Popen(
                    [*prefix, *argv],
                    cwd=self._folder,
                    env=variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
                assert process.stdin and process.stdout
                os.set_blocking(process.stdin.fileno(), False)
                self._selector.register(process.stdout, selectors.EVENT_READ, running)
                running.processes.append(process)

    def is_queued(self, running: RunningStep) -> bool:
        """srun waits for resources without end. Slurm 24.11 does so even for more than the job has."""
        return self._srun_says(running, _QUEUED)

    def _srun_says(self, running: RunningStep, pattern: re.Pattern[bytes]) -> bool:
        errors = logs.blocks(self._folder / running.step.log("srun"), running.errors_from)
        return any(pattern.search(block) for _, block in errors)

    def _met_an_outage(self, running: RunningStep) -> bool:
        """Servers that have loaded for an hour are worth waiting for the controller."""
        if running.killed or any(running.said.values()) or time.monotonic() > running.asked + _OUTAGE:
            return False
        if self._srun_says(running, _NO_CONTROLLER):
            running.patient_until = time.monotonic() + _RECOVERY
        return time.monotonic() < running.patient_until

    def listen(self, timeout: float) -> Iterator[Message]:
        """What has been said, waiting at most `timeout` for it."""
        ending = any(r.status is None and not r.open_pipes for r in self.running.values())
        for key, _ in self._selector.select(min(timeout, 0.005) if ending else timeout):
            data = os.read(key.fd, 65536)
            *lines, self._partial[key.fd] = (self._partial.get(key.fd, b"") + data).split(b"\n")
            for line in lines:
                rank, word, text = (*line.decode(errors="replace").split(" ", 2), "", "")[:3]
                if rank.isdecimal():  # a site's prolog may print as well
                    yield from _hear(key.data, int(rank), word, text)
            if not data:
                del self._partial[key.fd]
                self._selector.unregister(key.fileobj)
                key.data.open_pipes -= 1
        for running in (running for running in self.running.values() if running.status is None):
            codes = [process.poll() for process in running.processes]
            if None not in codes and not running.open_pipes and self._met_an_outage(running):
                self._launch(running, _AFTER_A_PAUSE)
            else:
                yield from _poll(running, codes)

    def close(self) -> None:
        self._selector.close()
        for running in self.running.values():
            running.kill(force=True)
            running.hang_up()


def _hear(running: RunningStep, rank: int, word: str, text: str) -> Iterator[Message]:
    """Only the first word of an exit counts."""
    if rank < running.step.tasks and not (word == "exited" and rank in running.heard(word)):
        running.heard(word)[rank] = text
        yield Message(running, rank, word, text)


def _poll(running: RunningStep, codes: Sequence[int | None]) -> Iterator[Message]:
    statuses = {rank: 128 - code if code < 0 else code for rank, code in enumerate(codes) if code is not None}
    if not running.step.srun and not running.killed:  # a wrapper that was itself killed cannot tell
        for rank in (rank for rank in statuses if (codes[rank] or 0) < 0):
            yield from _hear(running, rank, "exited", str(statuses[rank]))
    if None in codes:
        return
    if not running.step.srun:
        running.kill()  # what its ranks left behind, as Slurm would; it may be holding a pipe open
    if not running.open_pipes:
        running.status = max(statuses.values())
        yield Message(running, None, "step-ended", "")


def _task_variables(step: Step, rank: int) -> dict[str, str]:
    """What srun would tell a task, since launchers read it."""
    return {
        "SLURM_PROCID": str(rank),
        "SLURM_NTASKS": str(step.tasks),
        "SLURM_LOCALID": str(rank % (step.tasks // len(step.nodes))),
        "SLURM_NODEID": str(step.nodes.index(step.node_of(rank))),
        "SLURMD_NODENAME": f"local{step.node_of(rank) + 1}",
    }

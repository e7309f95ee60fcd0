"""Gets an accepted ticket built exactly once, by Jenkins or on this machine, and stops it when told to."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from orchestrator import files
from orchestrator.bot.config import SECRET_VARIABLE, TOKEN_VARIABLE, Config, Direct
from orchestrator.bot.state import Entry, State, Ticket
from orchestrator.jenkins.api import Job, Place
from orchestrator.jenkins.mirror import Mirror
from orchestrator.jenkins.order import OUTCOME, REQUEST_PARAMETER, Order

RESTARTS = 3
_PROGRESS = re.compile(r"\d\d:\d\d:\d\d (?:(\S+): )?([a-z]+(?=[ ,]|\r?$)[^\r\n]{0,150})\r?$", re.MULTILINE)


class Ended(NamedTuple):
    outcome: Any = None  # the data of outcome.json
    remark: str = ""


class Runner(Protocol):
    def advance(self, ticket: Ticket, order: Order) -> Ended | None:
        """Take the next step, without waiting. It may be cut off at any point, and called again."""

    def news(self, ticket: Ticket, order: Order) -> str:
        """What the build has printed; at least all that is new."""


def with_progress(entries: tuple[Entry, ...], console: str) -> tuple[Entry, ...]:
    """From the lines that `stagectl run` prints. They are only shown, and decide nothing."""
    only = entries[0].name if len(entries) == 1 else ""
    latest = {name or only: doing for name, doing in _PROGRESS.findall(console)}
    return tuple(replace(entry, doing=latest.get(entry.name, entry.doing)) for entry in entries)


class JenkinsRunner:
    def __init__(self, job: Job, state: State, interval: float) -> None:
        self.job, self.state = job, state
        self.settling, self.patience = 3 * interval, 60 * interval
        self._doubted: dict[int, float] = {}

    def advance(self, ticket: Ticket, order: Order) -> Ended | None:
        if ticket.place is None and not self._in_doubt(ticket, order):
            if ticket.stopped_by:
                return Ended()
            ticket.asked = True
            self.state.save(ticket)
            ticket.place = self.job.start(order.parameters())
        if ticket.place is None:
            return None
        ticket.phase = "running"
        if ticket.place.build is None and ticket.place.item is not None:
            if ticket.stopped_by:
                self.job.dequeue(ticket.place.item)
            ticket.place = self.job.follow(ticket.place.item, REQUEST_PARAMETER, order.request)
        if ticket.place.build is not None:
            return self._watch(ticket, ticket.place.build)
        ticket.progress = "waiting in Jenkins's queue"
        return Ended(remark="It left Jenkins's queue without a build.") if ticket.place == Place() else None

    def news(self, ticket: Ticket, order: Order) -> str:
        if not (ticket.place and ticket.place.build):
            return ""
        text, ticket.read = self.job.console(ticket.place.build, ticket.read)
        return text

    def _in_doubt(self, ticket: Ticket, order: Order) -> bool:
        """A start whose answer was lost may have worked, or may still be on its way."""
        if not ticket.asked:
            return False
        settled = time.monotonic() > self._doubted.setdefault(ticket.number, time.monotonic()) + self.settling
        if (found := self.job.find(REQUEST_PARAMETER, order.request)) != Place():
            ticket.place = found
        elif not settled:
            return True
        del self._doubted[ticket.number]
        return ticket.place is not None

    def _watch(self, ticket: Ticket, build: int) -> Ended | None:
        ticket.url, ticket.progress = self.job.url(build), "stopping" if ticket.stopped_by else "running"
        if result := self.job.result(build):
            remark = (
                "The build was deleted." if result == "DELETED" else f"The Jenkins build ended with {result}."
            )
            return Ended(self.job.artifact(build, OUTCOME), remark)
        # More force cuts the build's own clean-up short, so each degree gets its time.
        sent = ticket.stop_times
        if ticket.stopped_by and len(sent) < 3 and time.time() > max(sent, default=0) + self.patience:
            self.job.stop(build, force=len(sent))
            ticket.stop_times += (time.time(),)
        return None


class DirectRunner:
    """The build outlives the bot, and holds a lock while it lives. A second one attaches to its run."""

    def __init__(self, config: Config, direct: Direct, state: State, mirror: Callable[[], Mirror]) -> None:
        self.state, self.mirror = state, mirror
        self._children: list[subprocess.Popen[bytes]] = []
        self._settings = {
            "STAGECTL_STAGES": config.stages,
            "STAGECTL_OVERLAY": config.overlay or "",
            "STAGECTL_CLUSTER": direct.cluster,
            "STAGECTL_HISTORY": direct.history or os.environ.get("STAGECTL_HISTORY", ""),
            "STAGECTL_SIMULATE": "1" * direct.simulate,
        }

    def advance(self, ticket: Ticket, order: Order) -> Ended | None:
        self._children = [child for child in self._children if child.poll() is None]
        folder = self.state.folder / "builds" / order.request
        folder.mkdir(parents=True, exist_ok=True)
        ticket.phase, ticket.progress = "running", "stopping" if ticket.stopped_by else "running"
        with (folder / "alive.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._interrupt(ticket, folder)
                return None
            if outcome := files.read_json(folder / OUTCOME):
                return Ended(outcome)
            starts = len(list(folder.glob("run-*.log")))
            if not ticket.stopped_by and starts <= RESTARTS:
                self._spawn("run", order, folder / f"run-{starts + 1}.log", lock.fileno())
            elif starts and not (folder / "cancel.log").exists():
                self._spawn("cancel", order, folder / "cancel.log", lock.fileno())
            else:
                return Ended(remark="" if ticket.stopped_by else "The run's watcher died again and again.")
        return None

    def news(self, ticket: Ticket, order: Order) -> str:
        logs = sorted((self.state.folder / "builds" / order.request).glob("run-*.log"))
        return logs[-1].read_text(errors="replace") if logs else ""

    def _spawn(self, step: str, order: Order, log: Path, lock: int) -> None:
        (log.parent / "pid").unlink(missing_ok=True)
        command = [sys.executable, "-m", "orchestrator", "jenkins", step]
        with log.open("w") as output:
            child = subprocess.Popen(
                ["sh", "-c", 'echo $$ >pid && exec "$@"', "sh", *command],
                cwd=log.parent,
                env=self._environment(order),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],
                start_new_session=True,
            )
        self._children.append(child)

    def _environment(self, order: Order) -> Mapping[str, str]:
        mirror = self.mirror()
        withheld = (TOKEN_VARIABLE, SECRET_VARIABLE, "BUILD_URL")
        inherited = {name: value for name, value in os.environ.items() if name not in withheld}
        source = {"STAGECTL_REPO": mirror.url, "STAGECTL_MIRROR": str(mirror.folder), **mirror.credentials}
        return inherited | self._settings | source | order.parameters()

    def _interrupt(self, ticket: Ticket, folder: Path) -> None:
        try:
            if ticket.stopped_by and not ticket.stop_times and not (folder / "cancel.log").exists():
                os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
                ticket.stop_times = (time.time(),)
        except (FileNotFoundError, ValueError, ProcessLookupError):
            pass  # it is just starting or ending, and the next look will tell

"""Gets an accepted ticket built exactly once, by Jenkins or on this machine, and stops it when told to."""

from __future__ import annotations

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

from orchestrator import files, locks
from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.bot.config import SECRET_VARIABLE, TOKEN_VARIABLE, Config, Direct
from orchestrator.ci.bot.redaction import redact
from orchestrator.ci.bot.store import Store
from orchestrator.ci.bot.tickets import StageRef, Ticket
from orchestrator.ci.jenkins.api import Job, Place
from orchestrator.ci.order import OUTCOME, Order

RESTARTS = 3
_PROGRESS = re.compile(r"\d\d:\d\d:\d\d (?:(\S+): )?([a-z]+(?=[ ,]|\r?$)[^\r\n]{0,150})\r?$", re.MULTILINE)


class Ended(NamedTuple):
    outcome: Any = None  # the data of outcome.json
    remark: str = ""


class Runner(Protocol):
    def advance(self, ticket: Ticket, order: Order) -> Ended | None:
        """Take the next step, without waiting. It may be cut off at any point, and called again."""

    def console(self, ticket: Ticket, order: Order) -> str:
        """What the build has printed; at least all that is new."""


def with_progress(stages: tuple[StageRef, ...], console: str) -> tuple[StageRef, ...]:
    """From the lines that `stagectl run` prints. They are only shown, and decide nothing."""
    only = stages[0].name if len(stages) == 1 else ""
    latest = {name or only: line for name, line in _PROGRESS.findall(console)}
    return tuple(replace(stage, progress=redact(latest.get(stage.name, stage.progress))) for stage in stages)


class JenkinsRunner:
    def __init__(self, job: Job, store: Store, interval: float) -> None:
        self.job, self.store = job, store
        self.settling, self.patience = 3 * interval, 60 * interval
        self._doubted: dict[int, float] = {}

    def advance(self, ticket: Ticket, order: Order) -> Ended | None:
        if ticket.jenkins is None and not self._in_doubt(ticket, order):
            if ticket.stopped_by:
                return Ended()
            ticket.start_requested = True
            self.store.save(ticket)
            ticket.jenkins = self.job.start(order.parameters())
        if ticket.jenkins is None:
            return None
        ticket.phase = "running"
        if ticket.jenkins.build is None and ticket.jenkins.queue_item is not None:
            if ticket.stopped_by:
                self.job.dequeue(ticket.jenkins.queue_item)
            ticket.jenkins = self.job.follow(ticket.jenkins.queue_item, order.request)
        if ticket.jenkins.build is not None:
            return self._watch(ticket, ticket.jenkins.build)
        ticket.progress = "waiting in Jenkins's queue"
        return Ended(remark="It left Jenkins's queue without a build.") if ticket.jenkins == Place() else None

    def console(self, ticket: Ticket, order: Order) -> str:
        if not (ticket.jenkins and ticket.jenkins.build):
            return ""
        text, ticket.console_offset = self.job.console(ticket.jenkins.build, ticket.console_offset)
        return text

    def _in_doubt(self, ticket: Ticket, order: Order) -> bool:
        """A start whose answer was lost may have worked, or may still be on its way."""
        if not ticket.start_requested:
            return False
        settled = time.monotonic() > self._doubted.setdefault(ticket.number, time.monotonic()) + self.settling
        if (found := self.job.find(order.request)) != Place():
            ticket.jenkins = found
        elif not settled:
            return True
        del self._doubted[ticket.number]
        return ticket.jenkins is not None

    def _watch(self, ticket: Ticket, build: int) -> Ended | None:
        ticket.build_url = self.job.url(build)
        ticket.progress = "stopping" if ticket.stopped_by else "running"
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

    def __init__(self, config: Config, direct: Direct, store: Store, clone: Callable[[], BareClone]) -> None:
        self.store, self.clone = store, clone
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
        folder = self.store.folder / "builds" / order.request
        folder.mkdir(parents=True, exist_ok=True)
        ticket.phase, ticket.progress = "running", "stopping" if ticket.stopped_by else "running"
        with locks.for_child(folder / "alive.lock") as lock:
            if lock is None:
                self._interrupt(ticket, folder)
                return None
            if outcome := files.read_json(folder / OUTCOME):
                return Ended(outcome)
            starts = len(list(folder.glob("run-*.log")))
            if not ticket.stopped_by and starts <= RESTARTS:
                self._spawn("run", order, folder / f"run-{starts + 1}.log", lock)
            elif starts and not (folder / "cancel.log").exists():
                self._spawn("cancel", order, folder / "cancel.log", lock)
            else:
                return Ended(remark="" if ticket.stopped_by else "The run's watcher died again and again.")
        return None

    def console(self, ticket: Ticket, order: Order) -> str:
        logs = sorted((self.store.folder / "builds" / order.request).glob("run-*.log"))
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
        clone = self.clone()
        withheld = (TOKEN_VARIABLE, SECRET_VARIABLE, "BUILD_URL")
        inherited = {name: value for name, value in os.environ.items() if name not in withheld}
        source = {"STAGECTL_REPO": clone.url, "STAGECTL_CLONE": str(clone.folder), **clone.credentials}
        return inherited | self._settings | source | order.parameters()

    def _interrupt(self, ticket: Ticket, folder: Path) -> None:
        try:
            if ticket.stopped_by and not ticket.stop_times and not (folder / "cancel.log").exists():
                os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
                ticket.stop_times = (time.time(),)
        except (FileNotFoundError, ValueError, ProcessLookupError):
            pass  # it is just starting or ending, and the next look will tell

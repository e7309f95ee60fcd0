"""One case from start to end: set up, start the servers, run each load, shut down."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from orchestrator.evidence.rules import Breach
from orchestrator.model import codec
from orchestrator.model.attempt import Status
from orchestrator.model.plan import CasePlan, LoadPlan, Plan, Step
from orchestrator.model.result import Reason
from orchestrator.supervisor.crew import Crew, exits
from orchestrator.supervisor.journal import Fault, Journal
from orchestrator.supervisor.monitor import Monitor
from orchestrator.supervisor.probes import ServerProbe
from orchestrator.supervisor.processes import Running
from orchestrator.supervisor.progress import Progress
from orchestrator.supervisor.scripts import Values

_LAUNCH_LIMIT = 300.0  # for a step's ranks to start, where no container has to be unpacked first
_ECHOES = 0.2  # after a fault: time for the report of its cause, which may be a moment behind
_GRACE = 1.0  # for servers to stop after a fault, when nothing depends on how they do
_VERSION_WAIT = 5.0


class Interrupted(Exception):
    """The job was told to end."""


@dataclass(frozen=True)
class Context:
    """What the cases of a job share."""

    plan: Plan
    folder: Path
    journal: Journal
    names: dict[str, str]
    deadline: float
    interrupted: Callable[[], bool]


class CaseRun:
    def __init__(self, case: CasePlan, job: Context) -> None:
        folder = job.folder / case.folder
        self._case, self._job, self._journal = case, job, job.journal
        self._values = Values({**job.names, "case.dir": str(folder), "case.mark": os.urandom(12).hex()})
        self._monitor = Monitor(case, folder)
        self._probes: list[ServerProbe] = []
        self._progress: Progress | None = None
        self._enter("launch")
        self._crew = Crew(job.plan, case, folder, self._values, job.journal)

    def run(self) -> Reason | None:
        """Returns the fault that ended the case, if one did."""
        try:
            try:
                self._measure()
            except Fault as fault:
                self._abort(fault.reason)
                return fault.reason
            except Interrupted:
                self._abort(None)
            else:
                self._shut_down(self._job.plan.limits.shutdown, self._job.interrupted)
            return None
        finally:
            self._crew.dismiss()
            self._journal.note("done")

    def _measure(self) -> None:
        plan, nodes = self._job.plan, self._crew.nodes
        ready_by = time.monotonic() + plan.limits.startup
        self._until(lambda: len(nodes.reports) == plan.nodes, ready_by, lambda: "not every node has reported")
        nodes.inspect()
        nodes.teach(self._values)
        for step in self._case.setup:
            self._set_up(step, ready_by)
        if self._case.servers:
            self._start_servers(ready_by)
            self._monitor.begin_benchmark(self._enter("benchmark"))
        for load in self._case.loads:
            self._run_load(load)

    def _set_up(self, step: Step, ready_by: float) -> None:
        self._enter("setup")
        running = self._crew.start(step)
        self._until(
            lambda: running.status is not None or _failures(running),
            ready_by,
            lambda: f"{step.name} has not ended",
        )
        if running.status != 0 or _failures(running):
            self._ended_early(running, "setup_failed", _failures(running))

    def _start_servers(self, ready_by: float) -> None:
        self._enter("startup")
        waiting = list(self._case.servers)
        version = self._case.version and self._crew.start(self._case.version)

        def all_ready() -> bool:
            ready = {probe.step.name for probe in self._probes if probe.waiting_for is None}
            for step in [step for step in waiting if ready.issuperset(step.program.after)]:
                waiting.remove(step)
                self._crew.start(step)
                self._probes.append(ServerProbe(step, self._values))
                self._probes[-1].start()
            return len(ready) == len(self._case.servers)

        def unready() -> str:
            probe = next((probe for probe in self._probes if probe.waiting_for), self._probes[-1])
            return f"{probe.step.name} is not ready: {probe.waiting_for}"

        self._until(all_ready, ready_by, unready)
        if version:
            self._crew.wait(lambda: exits(version) or version.status is not None, _VERSION_WAIT)
        self._crew.wait(
            lambda: self._monitor.read() and not self._monitor.absent_at_startup(), self._job.plan.log_lag
        )
        self._object_to(self._monitor.breach() or self._monitor.absent_at_startup())

    def _run_load(self, load: LoadPlan) -> None:
        name = load.step.name
        (self._job.folder / self._case.folder / name).mkdir()
        self._journal.note("load", step=name, data=self._monitor.sizes())
        self._monitor.begin_load(load)
        self._progress = Progress(self._case.selector, load, self._journal)
        client = self._crew.start(load.step)
        self._until(lambda: exits(client) or client.status is not None)
        self._follow_logs()
        self._progress.note()
        self._progress = None
        if _failures(client) or not exits(client):
            self._ended_early(client, "failed_requests", _failures(client))
        if self._monitor.requests_failed:
            raise Fault(
                "failed_requests", "product", f"{name} reports failed requests", worker=name, role="client"
            )
        finished = time.monotonic()
        for probe in self._probes:
            probe.ask_now()
        self._until(lambda: all(probe.well_at >= finished for probe in self._probes))

    def _until(
        self, done: Callable[[], object], limit: float | None = None, late: Callable[[], str] = str
    ) -> None:
        """Wait, and meanwhile watch for everything that ends a case. `limit` is that of the start-up."""
        while True:
            self._check_job()
            self._check_processes()
            if done():
                return
            if limit and time.monotonic() > limit:
                message = f"limits.startup ({self._job.plan.limits.startup:g} s) is over, and {late()}"
                raise Fault("timeout", "product", message, worker=self._slowest())
            if time.monotonic() >= self._next_read:
                self._follow_logs()
            self._crew.nodes.ping()
            self._crew.listen()

    def _check_job(self) -> None:
        job, nodes = self._job, self._crew.nodes
        if job.interrupted():
            raise Interrupted
        if job.journal.error:
            raise job.journal.error
        if time.monotonic() > job.deadline:
            message = f"limits.total ({job.plan.limits.total:g} s) is over, in the {self._phase} phase"
            raise Fault("timeout", "product", message, worker=self._slowest())
        for node in nodes.silent(job.plan.node_silence):
            message = f"{nodes.name(node)} has not answered for {job.plan.node_silence:g} s"
            raise Fault(
                "node_failure", "infrastructure", message, node=nodes.name(node), retry=True, blames_node=True
            )
        unlaunched = len(nodes.reports) < job.plan.nodes and time.monotonic() > self._entered + _LAUNCH_LIMIT
        if nodes.agent.status is not None or unlaunched:
            message = "the step that watches the nodes " + ("did not start" if unlaunched else "ended early")
            raise Fault("node_failure", "infrastructure", message, worker="agent", retry=True)

    def _check_processes(self) -> None:
        for running in self._crew.servers:
            if exits(running) or running.status is not None:
                self._ended_early(running, "worker_died", exits(running))
        for probe in self._probes:
            if probe.sickness:
                message = f"{probe.step.name} is no longer healthy: {probe.sickness}"
                raise Fault("worker_died", "product", message, **self._where(probe.step, 0))

    def _follow_logs(self) -> None:
        """Often at first, and then rarely: a reader on a shared file system can hold up the writer."""
        caught_up = self._monitor.read()
        pause = min(2.0, max(0.1, (time.monotonic() - self._entered) / 20))
        self._next_read = time.monotonic() + (pause if caught_up else 0)
        self._object_to(self._monitor.breach())
        if self._progress is None:
            return
        tokens = collections.Counter(self._monitor.tokens)
        for probe in self._probes:
            tokens[probe.step.role] += probe.tokens
        self._progress.update(self._monitor.requests, dict(+tokens))
        if caught_up and self._case.stall and self._progress.idle > self._case.stall:
            raise Fault(
                "deadlock", "product", f"no request or token made progress for {self._case.stall:g} s"
            )

    def _object_to(self, breach: Breach | None) -> None:
        if breach:
            raise Fault(
                breach.code, "product", breach.message, worker=breach.log.worker, rank=breach.log.rank
            )

    def _ended_early(self, running: Running, code: str, ranks: list[int]) -> NoReturn:
        step = running.step
        raise Fault(code, "product", f"{step.name} ended", **self._where(step, ranks[0] if ranks else None))

    def _where(self, step: Step, rank: int | None) -> dict[str, Any]:
        node = None if rank is None else self._crew.nodes.name(step.node_of(rank))
        return {"role": step.role, "worker": step.name, "rank": rank, "node": node}

    def _slowest(self) -> str | None:
        """The step that the start-up is waiting for."""
        unready = [probe.step.name for probe in self._probes if probe.waiting_for]
        unfinished = [r.step.name for r in self._crew.steps if r.step.role == "setup" and r.status is None]
        return next(iter(unready + unfinished), None)

    def _abort(self, reason: Reason | None) -> None:
        if self._progress:
            self._progress.note()
        if reason:
            self._journal.note("fault", data=codec.encode(reason))
            self._crew.wait(lambda: False, _ECHOES)
        if reason and reason.code in ("deadlock", "timeout"):
            self._crew.save_stacks()
        self._crew.roll_call()
        self._shut_down(min(_GRACE, self._job.plan.limits.shutdown), lambda: False)

    def _shut_down(self, seconds: float, hurry: Callable[[], bool]) -> None:
        for probe in self._probes:
            probe.close()
        self._enter("shutdown")
        self._crew.stop_servers(seconds, hurry)

    def _enter(self, phase: str) -> dict[str, int]:
        self._phase, self._entered, self._next_read = phase, time.monotonic(), 0.0
        sizes = self._monitor.sizes() if phase in ("benchmark", "shutdown") else {}
        self._journal.note("phase", text=phase, data=sizes)
        self._journal.show(Status(phase, self._case.selector))
        return sizes


def _failures(running: Running) -> list[int]:
    words = ("server-exited", "exited")
    return [rank for word in words for rank, status in running.heard(word).items() if status != "0"]

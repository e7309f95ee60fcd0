"""One case from start to end: set up, start the servers, run each load, shut down."""

from __future__ import annotations

import collections
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.evidence import counts
from orchestrator.evidence.rules import Violation
from orchestrator.model import codec
from orchestrator.model.attempt import Status
from orchestrator.model.plan import CasePlan, LoadPlan, Plan, Step
from orchestrator.model.result import Reason
from orchestrator.supervisor.journal import Fault, Journal
from orchestrator.supervisor.monitor import LogMonitor
from orchestrator.supervisor.probes import ServerProbe
from orchestrator.supervisor.progress import Progress
from orchestrator.supervisor.scripts import Placeholders
from orchestrator.supervisor.steps import TICK, CaseSteps

_ECHOES = 0.2  # after a fault: time for the report of its cause, which may be a moment behind
_GRACE = 1.0  # for servers to stop after a fault, when nothing depends on how they do
_VERSION_WAIT = 5.0
_EPILOG_WAIT = 10.0  # for srun to end, once the ranks of a set-up step have
_SECOND_OPINION = 1.0  # for further answers, once a server seems sick or a node silent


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
        self._folder = folder = job.folder / case.folder
        self._case, self._job, self._journal = case, job, job.journal
        self._values = Placeholders({**job.names, "case.dir": str(folder), "case.mark": os.urandom(12).hex()})
        self._monitor = LogMonitor(case, folder)
        self._probes: list[ServerProbe] = []
        self._progress: Progress | None = None
        self._ready_by = time.monotonic() + job.plan.limits.startup
        self._enter("launch")
        self._steps = CaseSteps(job.plan, case, folder, self._values, job.journal)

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
                sizes = self._begin_shutdown()
                self._steps.stop_servers(self._job.plan.limits.shutdown, sizes, self._job.interrupted)
            return None
        finally:
            self._steps.kill_all()
            self._journal.note("done")

    def _measure(self) -> None:
        nodes = self._steps.nodes
        self._until(lambda: nodes.have_reported(self._folder))
        nodes.inspect()
        nodes.fill_in(self._values)
        for step in self._case.setup:
            self._set_up(step)
        if self._case.servers:
            self._start_servers()
            self._monitor.begin_benchmark(self._enter("benchmark"))
        for load in self._case.loads:
            self._run_load(load)

    def _set_up(self, step: Step) -> None:
        self._enter("setup")
        running = self._steps.start(step)
        self._until(lambda: running.finished or running.failed)
        self._until(lambda: running.status is not None or running.failed, _EPILOG_WAIT)
        if running.failed:
            raise self._fault("setup_failed", f"{step.name} failed", step)

    def _start_servers(self) -> None:
        self._enter("startup")
        waiting = list(self._case.servers)
        version = self._case.version and self._steps.start(self._case.version)

        def all_ready() -> bool:
            ready = {probe.step.name for probe in self._probes if probe.waiting_for is None}
            for step in [step for step in waiting if ready.issuperset(step.program.after)]:
                waiting.remove(step)
                self._steps.start(step)
                self._probes.append(ServerProbe(step, self._values))
                self._probes[-1].start()
            return len(ready) == len(self._case.servers)

        self._until(all_ready)
        self._ready_by = math.inf
        self._until(lambda: not version or version.exits or version.status is not None, _VERSION_WAIT)
        self._catch_up()
        self._until(lambda: not self._monitor.absent_at_startup(), self._job.plan.log_lag)
        if self._monitor.absent_at_startup():
            self._catch_up()
            self._raise_if(self._monitor.absent_at_startup())

    def _run_load(self, load: LoadPlan) -> None:
        step, nodes = load.step, self._steps.nodes
        (self._folder / step.name).mkdir()
        self._journal.note("load", step=step.name, data=self._monitor.sizes())
        self._monitor.begin_load(load)
        before, client = self._tokens(), self._steps.start(step)
        self._until(lambda: client.heard("started") or client.status is not None)
        self._progress = Progress(self._case.selector, load, self._journal, before)
        self._until(lambda: client.exits or client.status is not None)
        self._monitor.read()
        self._progress.update(self._monitor.requests, self._tokens())
        self._progress.note()
        self._progress = None
        # Every server and node must answer once more. If one does not, the client's failures are its echo.
        finished = self._ask_servers()
        nodes.ping(now=True)
        self._until(lambda: all(probe.well_at >= finished for probe in self._probes))
        self._until(lambda: nodes.answered(finished))
        if client.failed or self._monitor.requests_failed:
            raise self._fault("failed_requests", f"{step.name} reports failed requests", step)
        if load is not self._case.loads[-1] and (wrong := counts.contradiction(load, self._folder)):
            raise self._fault(*wrong, step)

    def _until(self, done: Callable[[], object], at_most: float = math.inf) -> None:
        """Wait, and meanwhile watch for everything that ends a case."""
        enough = time.monotonic() + at_most
        while True:
            self._check_job()
            self._check_servers()
            if done() or time.monotonic() > enough:
                return
            self._check_limits()
            if time.monotonic() >= self._next_read:
                self._follow_logs()
            self._steps.nodes.ping()
            self._steps.listen(0 if time.monotonic() >= self._next_read else TICK)

    def _catch_up(self) -> None:
        now, self._next_read = time.monotonic(), 0.0
        self._until(lambda: self._monitor.read_until >= now)

    def _check_job(self) -> None:
        job, nodes = self._job, self._steps.nodes
        if job.interrupted():
            raise Interrupted
        if job.journal.error:
            raise job.journal.error
        # The answers may be waiting, if it was the supervisor that hung, as on a shared file system.
        self._steps.wait(lambda: not nodes.silent(nodes.patience), _SECOND_OPINION)
        if nodes.silent(nodes.patience) or not nodes.watched:  # _abort finds out which node, if any
            message = "the step that watches the nodes " + ("fell silent" if nodes.watched else "ended early")
            raise Fault("node_failure", "infrastructure", message, worker="agent", retry=True)

    def _check_servers(self) -> None:
        for running in self._steps.servers:
            if running.exits or running.status is not None:
                raise self._fault("worker_died", f"{running.step.name} ended early", running.step)
        if any(probe.sickness for probe in self._probes):
            # Servers are listed after those that they depend on, so the first sick one is the cause.
            asked = self._ask_servers()
            self._steps.wait(
                lambda: all(p.sickness or p.well_at >= asked for p in self._probes), _SECOND_OPINION
            )
            probe = next(probe for probe in self._probes if probe.sickness)
            message = f"{probe.step.name} is no longer healthy: {probe.sickness}"
            raise self._fault("worker_died", message, probe.step)

    def _check_limits(self) -> None:
        now, limits = time.monotonic(), self._job.plan.limits
        if late := self._steps.overdue():
            message = f"{late.step.name} was not launched within {now - late.began:.0f} s"
            raise Fault("timeout", "infrastructure", message, worker=late.step.name, retry=True)
        if now > min(self._ready_by, self._job.deadline):
            name, seconds = ("startup", limits.startup) if now > self._ready_by else ("total", limits.total)
            step, state = self._awaited()
            raise self._fault("timeout", f"limits.{name} ({seconds:g} s) is over, {state}", step)

    def _awaited(self) -> tuple[Step | None, str]:
        for probe in (probe for probe in self._probes if probe.waiting_for):
            return probe.step, f"and {probe.step.name} is not ready: {probe.waiting_for}"
        for running in (r for r in self._steps.started if r.step.role == "setup" and not r.finished):
            return running.step, f"and {running.step.name} has not ended"
        return None, f"in the {self._phase} phase"

    def _follow_logs(self) -> None:
        """Often at first, and then rarely: a reader on a shared file system can hold up the writer."""
        caught_up = self._monitor.read()
        pause = min(2.0, max(0.1, (time.monotonic() - self._entered) / 20))
        self._next_read = time.monotonic() + (pause if caught_up else 0)
        self._raise_if(self._monitor.breach())
        if progress := self._progress:
            progress.update(self._monitor.requests, self._tokens())
            stalled = progress.advanced + (self._case.stall or math.inf)
            self._next_read = min(self._next_read, stalled)
            if self._monitor.read_until > stalled:
                raise self._fault("deadlock", f"no request or token made progress for {self._case.stall:g} s")

    def _tokens(self) -> collections.Counter[str]:
        tokens = collections.Counter(self._monitor.tokens)
        for probe in self._probes:
            tokens[probe.step.role] += probe.tokens
        return tokens

    def _ask_servers(self) -> float:
        asked = time.monotonic()
        for probe in self._probes:
            probe.ask_now()
        return asked

    def _raise_if(self, breach: Violation | None) -> None:
        if breach:
            raise Fault(
                breach.code, breach.blame, breach.message, rule=breach.rule.name, advice=breach.advice
            )

    def _fault(self, code: str, message: str, step: Step | None = None) -> Fault:
        if step is None:  # before the nodes have reported, nothing of the product has run
            return Fault(code, "infrastructure" if self._phase == "launch" else "product", message)
        node = self._steps.nodes.name(step.node_of(0))
        return Fault(code, "product", message, role=step.role, worker=step.name, rank=0, node=node)

    def _abort(self, reason: Reason | None) -> None:
        if self._progress:
            self._progress.note()
        if reason:
            self._journal.note("fault", data=codec.encode(reason))
            self._steps.wait(lambda: False, _ECHOES)
        if reason and reason.code in ("deadlock", "timeout"):
            self._steps.save_stacks()
        self._steps.note_lost_nodes()
        self._begin_shutdown()
        self._steps.cut_short(min(_GRACE, self._job.plan.limits.shutdown))

    def _begin_shutdown(self) -> dict[str, int]:
        for probe in self._probes:
            probe.close()
        return self._enter("shutdown")

    def _enter(self, phase: str) -> dict[str, int]:
        self._phase, self._entered, self._next_read = phase, time.monotonic(), 0.0
        sizes = self._monitor.sizes() if phase in ("benchmark", "shutdown") else {}
        self._journal.note("phase", text=phase, data=sizes)
        self._journal.show(Status(phase, self._case.selector))
        return sizes

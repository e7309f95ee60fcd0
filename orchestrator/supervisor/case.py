"""One case from start to end: set up, start the servers, run each load, shut down.

A step's kind says what its end means. A server or a service that ends is a fault, a task is one if it fails,
and an observer never is.
"""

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
from orchestrator.model import codec, codes
from orchestrator.model.attempt import AttemptStatus
from orchestrator.model.plan import CasePlan, LoadPlan, Plan, Step
from orchestrator.model.result import Reason
from orchestrator.supervisor.journal import Fault, Journal
from orchestrator.supervisor.monitor import LogMonitor
from orchestrator.supervisor.probes import ServerProbe, frozen
from orchestrator.supervisor.processes import RunningStep
from orchestrator.supervisor.progress import LoadProgress
from orchestrator.supervisor.scripts import Placeholders
from orchestrator.supervisor.steps import TICK, CaseSteps

_CAUSE_WAIT = 0.2  # after a fault: time for the report of its cause, which may be a moment behind
_GRACE = 1.0  # for servers to stop after a fault, when nothing depends on how they do
_VERSION_WAIT = 5.0
_EPILOG_WAIT = 10.0  # for srun to end, once the ranks of a set-up step have
_RECHECK_WAIT = 1.0  # for further answers, once a server seems unhealthy or a node silent


class JobInterrupted(Exception):
    """The job was told to end."""


@dataclass(frozen=True)
class JobContext:
    """What the cases of a job share."""

    plan: Plan
    folder: Path  # of the attempt
    journal: Journal
    names: dict[str, str]  # the values of the job's placeholders
    deadline: float
    interrupted: Callable[[], bool]


class CaseRun:
    """Runs one case. Every wait goes through `_watch_until`, which raises whatever ends the case."""

    def __init__(self, case: CasePlan, job: JobContext) -> None:
        self._case = case
        self._job = job
        self._journal = job.journal
        self._folder = job.folder / case.folder
        own_names = {"case.dir": str(self._folder), "case.mark": os.urandom(12).hex()}
        self._values = Placeholders(job.names | own_names)
        self._monitor = LogMonitor(case, self._folder)
        self._probes: list[ServerProbe] = []
        self._progress: LoadProgress | None = None
        self._startup_deadline = time.monotonic() + job.plan.limits.startup
        self._enter_phase("launch")
        self._steps = CaseSteps(job.plan, case, self._folder, self._values, job.journal)

    def run(self, next_case: CasePlan | None) -> Reason | None:
        """Run the case and leave nothing behind. Gives the fault that ended it, if one did."""
        try:
            self._measure()
        except Fault as fault:
            self._abort(fault.reason)
            return fault.reason
        except JobInterrupted:
            self._abort(None)
        else:
            log_sizes = self._begin_shutdown()
            self._steps.stop_servers(self._job.plan.limits.shutdown, log_sizes, self._job.interrupted)
            if next_case and not self._job.interrupted():
                self._steps.keep_containers_for(next_case)
        finally:
            self._steps.kill_all()
            self._journal.note("done")  # the result stands, however long the nodes take to clear up
            self._steps.release_nodes()
        return None

    # The phases

    def _measure(self) -> None:
        nodes = self._steps.nodes
        self._watch_until(lambda: nodes.have_reported(self._folder))
        nodes.inspect()
        nodes.fill_in(self._values)
        for step in self._case.setup:
            self._set_up(step)
        if self._case.servers:
            self._start_servers()
            self._monitor.begin_benchmark(self._enter_phase("benchmark"))
        for load in self._case.loads:
            self._run_load(load)

    def _set_up(self, step: Step) -> None:
        self._enter_phase("setup")
        self._watch_until(lambda: not self._steps.container_is_busy(step))
        running = self._start(step)
        self._watch_until(lambda: self._is_ready(running))
        if step.kind == "task":
            self._watch_until(lambda: running.ended or running.failed, _EPILOG_WAIT)
            self._raise_if_failed(running)

    def _start_servers(self) -> None:
        self._enter_phase("startup")
        version = self._case.version
        required = (*self._case.servers, *self._case.unpack)
        in_order = (*required, version) if version else required  # those that hold GPUs first
        started: dict[str, RunningStep] = {}
        ready = {step.name for step in self._case.setup}

        def start_those_due() -> bool:
            """Start each step whose predecessors are ready. Gives whether all are ready."""
            ready.update(name for name, running in started.items() if self._is_ready(running))
            for step in in_order:
                is_due = step.name not in started and ready.issuperset(step.program.after)
                if is_due and not self._steps.container_is_busy(step):
                    started[step.name] = self._start(step)
            return all(step.name in ready for step in in_order)

        self._watch_until(start_those_due)
        self._startup_deadline = math.inf
        if version:
            self._watch_until(lambda: started[version.name].any_exit, _VERSION_WAIT)
        self._require_startup_lines()

    def _start(self, step: Step) -> RunningStep:
        running = self._steps.start(step)
        if step.kind in ("server", "service"):
            probe = ServerProbe(step, self._values)
            self._probes.append(probe)
            probe.start()
        return running

    def _is_ready(self, running: RunningStep) -> bool:
        """Whether what comes after a step may begin. Raises Fault for a task that has failed.

        A server or a service is ready once it answers its probes, a task once it has succeeded, and an
        observer at once.
        """
        if running.step.kind == "task":
            self._raise_if_failed(running)
            return running.finished
        return not any(probe.waiting_for for probe in self._probes if probe.step is running.step)

    def _raise_if_failed(self, task: RunningStep) -> None:
        if task.failed:
            raise self._step_fault(codes.SETUP_FAILED, f"{task.step.name} failed", task.step)

    def _require_startup_lines(self) -> None:
        """Raise Fault if a line that a rule requires of the start-up is absent, allowing for `log_lag`."""
        self._catch_up_with_logs()
        self._watch_until(lambda: not self._monitor.absent_at_startup(), self._job.plan.log_lag)
        if self._monitor.absent_at_startup():
            self._catch_up_with_logs()
            _raise_if_violated(self._monitor.absent_at_startup())

    def _run_load(self, load: LoadPlan) -> None:
        step = load.step
        (self._folder / step.name).mkdir(exist_ok=True)
        self._watch_until(lambda: not self._steps.container_is_busy(step))
        self._journal.note("load", step=step.name, data=self._monitor.sizes())
        self._monitor.begin_load(load)
        tokens_before = self._tokens()
        client = self._start(step)
        self._watch_until(lambda: client.reported("started") or client.ended)

        self._progress = LoadProgress(self._case.selector, load, self._journal, tokens_before)
        self._watch_until(lambda: client.any_exit)
        self._monitor.read()
        self._progress.update(self._monitor.requests, self._tokens())
        self._progress.record_sample()
        self._progress = None

        self._require_all_alive()  # first, since the client's failures may only follow from a death
        if client.failed or self._monitor.requests_failed:
            raise self._step_fault(codes.FAILED_REQUESTS, f"{step.name} reports failed requests", step)
        is_last = load is self._case.loads[-1]
        if not is_last and (contradiction := counts.contradiction(load, self._folder)):
            code, message = contradiction
            raise self._step_fault(code, message, step)

    def _require_all_alive(self) -> None:
        """Wait until every server and every node has answered once more."""
        asked_at = self._probe_servers_now()
        self._steps.nodes.ping(now=True)
        self._watch_until(lambda: all(probe.healthy_at >= asked_at for probe in self._probes))
        self._watch_until(lambda: self._steps.nodes.answered_since(asked_at))

    def _abort(self, reason: Reason | None) -> None:
        """Record all that may explain an early end, and stop the steps. None is an end from outside."""
        if self._progress:
            self._progress.record_sample()
        if reason:
            self._journal.note("fault", data=codec.encode(reason))
            self._steps.wait(lambda: False, _CAUSE_WAIT)
            if codes.lookup(reason.code).timed:
                self._steps.save_stacks()
        self._steps.record_lost_nodes()
        self._begin_shutdown()
        self._steps.stop_after_fault(min(_GRACE, self._job.plan.limits.shutdown))

    def _begin_shutdown(self) -> dict[str, int]:
        for probe in self._probes:
            probe.close()
        return self._enter_phase("shutdown")

    def _enter_phase(self, phase: str) -> dict[str, int]:
        """Record the phase. Where it bounds what the rules look at, record and give the logs' sizes too."""
        self._phase = phase
        self._phase_began = time.monotonic()
        self._next_read = 0.0
        log_sizes = self._monitor.sizes() if phase in ("benchmark", "shutdown") else {}
        self._journal.note("phase", text=phase, data=log_sizes)
        self._journal.show(AttemptStatus(phase, self._case.selector))
        return log_sizes

    # The watch

    def _watch_until(self, done: Callable[[], object], at_most: float = math.inf) -> None:
        """Wait until `done` holds, or `at_most` so many seconds. Raises whatever ends the case meanwhile."""
        give_up_at = time.monotonic() + at_most
        while True:
            self._check_job()
            self._check_servers()
            if done() or time.monotonic() > give_up_at:
                return
            self._check_limits()
            if time.monotonic() >= self._next_read:
                self._follow_logs()
            self._steps.nodes.ping()
            self._steps.listen(0 if time.monotonic() >= self._next_read else TICK)

    def _catch_up_with_logs(self) -> None:
        """Read all that the logs hold now."""
        now = time.monotonic()
        self._next_read = 0.0
        self._watch_until(lambda: self._monitor.read_until >= now)

    def _check_job(self) -> None:
        if self._job.interrupted():
            raise JobInterrupted
        if self._journal.error:
            raise self._journal.error
        nodes = self._steps.nodes
        # The answers may be waiting, if it was the supervisor that hung, as on a shared file system.
        self._steps.wait(lambda: not nodes.silent(nodes.silence_limit), _RECHECK_WAIT)
        if nodes.silent(nodes.silence_limit) or not nodes.agents_running:  # _abort finds out which node
            what = "fell silent" if nodes.agents_running else "ended early"
            message = f"the step that watches the nodes {what}"
            raise Fault(
                codes.NODE_FAILURE, "infrastructure", message, worker=nodes.agent.step.name, retry=True
            )

    def _check_servers(self) -> None:
        for running in self._steps.long_lived:
            if running.any_exit:
                raise self._step_fault(codes.WORKER_DIED, f"{running.step.name} ended early", running.step)
        if not any(probe.failure for probe in self._probes):
            return
        # Servers are started after those that they depend on, so the first unhealthy one is the cause.
        asked_at = self._probe_servers_now()
        self._steps.wait(
            lambda: all(probe.failure or probe.healthy_at >= asked_at for probe in self._probes),
            _RECHECK_WAIT,
        )
        first = next(probe for probe in self._probes if probe.failure)
        if first.step.role == "frontend" and (worker := frozen(self._probes)):  # it only misses that worker
            message = f"{worker.name} no longer answers, and {first.step.name} has dropped it"
            raise self._step_fault(codes.WORKER_DIED, message, worker)
        message = f"{first.step.name} is no longer healthy: {first.failure}"
        raise self._step_fault(codes.WORKER_DIED, message, first.step)

    def _check_limits(self) -> None:
        now = time.monotonic()
        limits = self._job.plan.limits
        if late := self._steps.overdue():
            message = f"{late.step.name} was not launched within {now - late.launched_at:.0f} s"
            raise Fault(codes.TIMEOUT, "infrastructure", message, worker=late.step.name, retry=True)
        if now > self._startup_deadline:
            raise self._timeout(f"limits.startup ({limits.startup:g} s) is over")
        if now > self._job.deadline:
            raise self._timeout(f"limits.total ({limits.total:g} s) is over")

    def _timeout(self, limit: str) -> Fault:
        """The fault for a limit that is over. It names the step that the case was waiting for."""
        for probe in self._probes:
            if probe.waiting_for:
                message = f"{limit}, and {probe.step.name} is not ready: {probe.waiting_for}"
                return self._step_fault(codes.TIMEOUT, message, probe.step)
        if self._phase != "benchmark":  # a client takes as long as the servers make it
            for task in self._steps.of_kind("task"):
                if not task.finished:
                    message = f"{limit}, and {task.step.name} has not ended"
                    return self._step_fault(codes.TIMEOUT, message, task.step)
        message = f"{limit}, in the {self._phase} phase"
        if self._phase == "launch":  # before the nodes have reported, nothing of the product has run
            return Fault(codes.TIMEOUT, "infrastructure", message)
        return Fault(codes.TIMEOUT, "product", message)

    def _follow_logs(self) -> None:
        """Read the logs for one turn, and raise Fault for a broken rule or a deadlock.

        Turns come often at first, and then rarely: a reader on a shared file system can hold up the writer.
        """
        caught_up = self._monitor.read()
        self._next_read = time.monotonic()
        if caught_up:
            self._next_read += min(2.0, max(0.1, (time.monotonic() - self._phase_began) / 20))
        _raise_if_violated(self._monitor.violation())
        if not self._progress:
            return
        self._progress.update(self._monitor.requests, self._tokens())
        stalls_at = self._progress.advanced_at + (self._case.stall or math.inf)
        self._next_read = min(self._next_read, stalls_at)
        if self._monitor.read_until > stalls_at:
            message = f"no request or token made progress for {self._case.stall:g} s"
            raise Fault(codes.DEADLOCK, "product", message)

    def _tokens(self) -> collections.Counter[str]:
        """The tokens of each role so far, from its logs and from its pages of counters."""
        tokens = collections.Counter(self._monitor.tokens)
        for probe in self._probes:
            tokens[probe.step.role] += probe.tokens
        return tokens

    def _probe_servers_now(self) -> float:
        """Have every server's health asked for at once. Gives the time from which an answer counts."""
        asked_at = time.monotonic()
        for probe in self._probes:
            probe.probe_now()
        return asked_at

    def _step_fault(self, code: str, message: str, step: Step) -> Fault:
        """The failure of a step, blamed on whom the step says."""
        return Fault(
            code,
            step.blame,
            message,
            role=step.role,
            worker=step.name,
            rank=0,
            node=self._steps.nodes.name(step.node_of(0)),
            retry=step.blame == "infrastructure",
        )


def _raise_if_violated(violation: Violation | None) -> None:
    if violation:
        rule = violation.rule.name
        raise Fault(violation.code, violation.blame, violation.message, rule=rule, advice=violation.advice)

"""What ends a running case early, apart from its evidence rules and its progress."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.model import codes
from orchestrator.model.plan import CasePlan, Plan, Step
from orchestrator.supervisor.clock import RunningClock
from orchestrator.supervisor.hung_ranks import HungRank, HungRanks
from orchestrator.supervisor.journal import Fault, Journal
from orchestrator.supervisor.probes import ServerProbe, frozen
from orchestrator.supervisor.processes import RunningStep
from orchestrator.supervisor.steps import CaseSteps

_RECHECK_WAIT = 1.0  # for further answers, once a server seems unhealthy or a node silent
_RESUME_WAIT = 3.0  # for the ranks to say that they were stopped too
_STRAGGLER_WAIT = 5.0  # for a rank whose log ends in an exception to exit well after all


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
    clock: RunningClock


class Watchdog:
    """Checks the job, the servers and the limits of one case, and raises Fault for what is wrong."""

    def __init__(self, case: CasePlan, job: JobContext, steps: CaseSteps) -> None:
        self.probes: list[ServerProbe] = []  # of the servers that have been started, in order
        self._case = case
        self._job = job
        self._steps = steps
        self._hung_ranks = HungRanks(case, job.folder / case.folder, job.plan.log_lag)
        self._startup_deadline = time.monotonic() + job.plan.limits.startup
        self._stopped_seen = 0.0
        self._suspension: Fault | None = None

    def end_startup(self) -> None:
        """Lift limits.startup."""
        self._startup_deadline = math.inf

    @contextlib.contextmanager
    def outside_startup(self) -> Iterator[None]:
        """Stop the clock of limits.startup, for what has a limit of its own."""
        left = self._startup_deadline - time.monotonic()
        self._startup_deadline = math.inf
        yield
        self._startup_deadline = time.monotonic() + left

    def suspension(self) -> Fault | None:
        """The fault for a job that was suspended. Its figures, and the time that it has left, are void.

        Where only the supervisor was stopped, the ranks have run on, and nothing is lost.
        """
        seconds = self._job.clock.stopped
        if self._suspension or not seconds:
            return self._suspension
        living = [
            running for running in self._steps.started if running.reported("started") and not running.finished
        ]

        def ranks_were_stopped() -> bool:
            return not living or any(running.reported("continued") for running in living)

        if seconds > self._stopped_seen:
            self._stopped_seen = seconds
            self._steps.wait(ranks_were_stopped, _RESUME_WAIT)
        if ranks_were_stopped() and not self._job.interrupted():
            self._job.journal.note("suspended", data={"seconds": round(seconds, 1)})
            message = f"the job was suspended for {seconds:.0f} s"
            self._suspension = Fault(codes.PREEMPTED, "infrastructure", message, retry=True)
        return self._suspension

    def rank_that_hung(self, log_sizes: dict[str, int]) -> Fault | None:
        """Once the servers have stopped: the fault for a rank that had died without exiting."""
        for server in self._steps.of_kind("server"):
            hung = self._hung_ranks.after_shutdown(server, log_sizes) or self._left_behind(server, log_sizes)
            if hung:
                return self._hung_fault(hung)
        return None

    def _left_behind(self, server: RunningStep, log_sizes: dict[str, int]) -> HungRank | None:
        """A rank that had failed before the shutdown. Its exit or its log may only be late, so it waits."""
        if not self._hung_ranks.left_behind(server, log_sizes):
            return None
        self._steps.wait(lambda: server.ended or self._job.interrupted(), _STRAGGLER_WAIT)
        self._steps.ask_for_log_sizes()
        self._steps.wait(self._steps.have_log_sizes, _RECHECK_WAIT)
        written = self._steps.log_sizes(log_sizes)
        for hung in self._hung_ranks.left_behind(server, log_sizes):
            log = server.step.log(hung.rank)
            if written[log] == log_sizes[log]:
                return hung
        return None

    def check_job(self) -> None:
        """Raise for an end from outside, a suspension, a journal that cannot be written or a silent node."""
        if self._job.interrupted():
            raise JobInterrupted
        if suspension := self.suspension():
            raise suspension
        if self._job.journal.error:
            raise self._job.journal.error
        nodes = self._steps.nodes
        # The answers may be waiting, if it was the supervisor that hung, as on a shared file system.
        self._steps.wait(lambda: not nodes.silent(nodes.silence_limit), _RECHECK_WAIT)
        if nodes.silent(nodes.silence_limit) or not nodes.agents_running:  # the abort finds out which
            what = "fell silent" if nodes.agents_running else "ended early"
            message = f"the step that watches the nodes {what}"
            raise Fault(
                codes.NODE_FAILURE, "infrastructure", message, worker=nodes.agent.step.name, retry=True
            )

    def check_servers(self) -> None:
        """Raise Fault for a server that has ended, hangs after a fatal error or is no longer healthy."""
        for running in self._steps.long_lived:
            if running.any_exit:
                raise self.step_fault(codes.WORKER_DIED, f"{running.step.name} ended early", running.step)
        if hung := self._hung_ranks.while_starting(probe.step for probe in self.probes if probe.waiting_for):
            raise self._hung_fault(hung)
        if not any(probe.failure for probe in self.probes):
            return
        # Servers are started after those that they depend on, so the first unhealthy one is the cause.
        asked_at = self.probe_servers_now()
        self._steps.wait(
            lambda: all(probe.failure or probe.healthy_at >= asked_at for probe in self.probes),
            _RECHECK_WAIT,
        )
        first = next(probe for probe in self.probes if probe.failure)
        if first.step.role == "frontend" and (worker := frozen(self.probes)):  # it only misses that worker
            message = f"{worker.name} no longer answers, and {first.step.name} has dropped it"
            raise self.step_fault(codes.WORKER_DIED, message, worker)
        message = f"{first.step.name} is no longer healthy: {first.failure}"
        raise self.step_fault(codes.WORKER_DIED, message, first.step)

    def check_limits(self, phase: str, idle_client: Step | None) -> None:
        """Raise Fault for a limit that is over. `idle_client` runs, and has no request outstanding."""
        now = time.monotonic()
        limits = self._job.plan.limits
        if late := self._steps.overdue():
            message = f"{late.step.name} was not launched within {now - late.launched_at:.0f} s"
            raise Fault(codes.TIMEOUT, "infrastructure", message, worker=late.step.name, retry=True)
        for probe in self.probes:
            # A stage's own server may have no such page until it is ready.
            if probe.is_rejected and self._case.engine != "command":
                message = f"{probe.step.name} is not ready: {probe.waiting_for}"
                raise self.step_fault(codes.TIMEOUT, message, probe.step)
        if now > self._startup_deadline:
            raise self._timeout(f"limits.startup ({limits.startup:g} s) is over", phase, idle_client)
        if now > self._job.deadline:
            raise self._timeout(f"limits.total ({limits.total:g} s) is over", phase, idle_client)

    def _timeout(self, limit: str, phase: str, idle_client: Step | None) -> Fault:
        """The fault for a limit that is over. It names the step that the case was waiting for."""
        for probe in self.probes:
            if probe.waiting_for:
                message = f"{limit}, and {probe.step.name} is not ready: {probe.waiting_for}"
                return self.step_fault(codes.TIMEOUT, message, probe.step)
        if idle_client:
            message = f"{limit}, and {idle_client.name} has no request outstanding, yet has not ended"
            return self.step_fault(codes.TIMEOUT, message, idle_client)
        if phase != "benchmark":  # a client takes as long as the servers make it
            for task in self._steps.of_kind("task"):
                if not task.finished:
                    message = f"{limit}, and {task.step.name} has not ended"
                    return self.step_fault(codes.TIMEOUT, message, task.step)
        message = f"{limit}, in the {phase} phase"
        if phase == "launch":  # before the nodes have reported, nothing of the product has run
            return Fault(codes.TIMEOUT, "infrastructure", message)
        return Fault(codes.TIMEOUT, "product", message)

    def probe_servers_now(self) -> float:
        """Have every server's health asked for at once. Gives the time from which an answer counts."""
        asked_at = time.monotonic()
        for probe in self.probes:
            probe.probe_now()
        return asked_at

    def step_fault(self, code: str, message: str, step: Step, rank: int = 0, **details: Any) -> Fault:
        """The failure of a step, blamed on whom the step says."""
        return Fault(
            code,
            step.blame,
            message,
            role=step.role,
            worker=step.name,
            rank=rank,
            node=self._steps.nodes.name(step.node_of(rank)),
            retry=step.blame == "infrastructure",
            **details,
        )

    def unfinished(self, task: RunningStep, limit: str) -> Fault:
        """The fault for a task that has outlived its limit. It names the first rank that still runs."""
        step = task.step
        rank = min(set(range(step.tasks)).difference(task.exited_ranks), default=0)
        who = f"{step.name} rank {rank}" if step.tasks > 1 else step.name
        return self.step_fault(step.code, f"{limit} is over, and {who} has not ended", step, rank)

    def failed_requests(self, client: Step) -> Fault:
        """The fault for a client's failures. Dynamo fails a frozen worker's requests before it drops it."""
        if worker := frozen(self.probes):
            message = f"{worker.name} no longer answers, and requests have failed"
            return self.step_fault(codes.WORKER_DIED, message, worker)
        return self.step_fault(codes.FAILED_REQUESTS, f"{client.name} reports failed requests", client)

    def _hung_fault(self, hung: HungRank) -> Fault:
        step, rank, error = hung
        node = self._steps.nodes.name(step.node_of(rank))
        message = f"{step.name} rank {rank} on {node} hangs after a fatal error"
        return self.step_fault(codes.WORKER_DIED, message, step, rank, excerpt=(error,))

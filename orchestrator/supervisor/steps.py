"""The processes of one case: starts them, records what becomes of them, and ends them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from orchestrator import files
from orchestrator.evidence import patterns
from orchestrator.model.plan import CasePlan, Plan, Step
from orchestrator.supervisor import agent, orphans, scripts
from orchestrator.supervisor.journal import Journal
from orchestrator.supervisor.nodes import Nodes, agent_request
from orchestrator.supervisor.processes import Message, Processes, RunningStep
from orchestrator.supervisor.scripts import Placeholders

TICK = 0.05
_LAUNCH_LIMIT = 300.0  # for a step's ranks to start
_QUEUE_LIMIT = 60.0  # for Slurm to find room for a step, once the agent has shown that the nodes are ready
_RANKS_FOLLOW = 1.0  # how long ranks get to end by themselves, once their server has
_EXIT_WAIT = 3.0  # and a server, once it has confirmed its shutdown
_KILL_WAIT = 5.0
_STACKS_WAIT = 4.0
_PING_WAIT = 5.0


class CaseSteps:
    def __init__(
        self, plan: Plan, case: CasePlan, folder: Path, values: Placeholders, journal: Journal
    ) -> None:
        for name in ("logs", "state"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self._folder, self._values, self._journal = folder, values, journal
        self._processes = Processes(folder)
        self._lost: list[int] = []
        self._local = not plan.agent.srun
        if self._local:
            orphans.adopt()
        files.write_json(folder / agent.REQUEST, agent_request(plan, case, values.names["case.mark"]))
        command = [*map(values.fill, plan.agent.program.command)]
        self.nodes = Nodes(plan, case, self._processes.start(plan.agent, plan.agent.srun, command))

    @property
    def started(self) -> list[RunningStep]:
        return [running for running in self._processes.running.values() if running is not self.nodes.agent]

    @property
    def servers(self) -> list[RunningStep]:
        return [running for running in self.started if _is_server(running)]

    def start(self, step: Step) -> RunningStep:
        command = scripts.write(step, self._values, self._folder)
        return self._processes.start(step, [*map(self._values.fill, step.srun)], command)

    def overdue(self) -> RunningStep | None:
        """A step whose ranks should have started by now."""
        for running in self._processes.running.values():
            role, waited = running.step.role, time.monotonic() - running.began
            begun = running.heard("node" if role == "agent" else "started")
            if running.status is not None or len(begun) == running.step.tasks:
                continue
            if waited > _LAUNCH_LIMIT and role not in ("setup", "version"):  # set-up may be pulling an image
                return running
            if (
                waited > _QUEUE_LIMIT
                and role not in ("agent", "version")
                and self._processes.is_queued(running)
            ):
                return running
        return None

    def listen(self, timeout: float = TICK) -> None:
        for message in self._processes.listen(timeout):
            self._record(message)

    def wait(self, done: Callable[[], object], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.listen(min(TICK, left))

    def note_lost_nodes(self) -> None:
        """Record the nodes that are gone: what fails around a lost node is only its echo."""
        nodes, patience = self.nodes, min(_PING_WAIT, self.nodes.patience)
        nodes.ping(now=True)
        self.wait(lambda: not nodes.silent(0) or nodes.silent(patience) or not nodes.watched, patience)
        self._lost = nodes.lost(patience)
        for node in self._lost:
            self._journal.note("lost", node=nodes.name(node))

    def save_stacks(self) -> None:
        living = [running for running in self.started if running.status is None]
        for running in living:
            running.tell("stacks")
        self._wait_for(living, lambda r: len(r.heard("stacks")) == len(r.heard("started")), _STACKS_WAIT)

    def stop_servers(self, seconds: float, sizes: Mapping[str, int], hurry: Callable[[], object]) -> None:
        """Ask all servers at once to stop, and then the services that they use to do so."""
        deadline, confirmed = time.monotonic() + seconds, _Confirmations(self._folder, sizes)
        for services in (False, True):
            group = [r for r in self.servers if (r.step.role == "service") == services]
            for running in group:
                running.tell("stop")
            self._wait_for(group, lambda r: _is_down(r) or confirmed(r), deadline - time.monotonic(), hurry)
            for running in (running for running in group if not _is_down(running)):
                self._journal.note("killed", step=running.step.name)
        lingering = [running for running in self.servers if running.step.program.lingers]
        self._wait_for(lingering, _has_ended, deadline - time.monotonic(), hurry)
        self._wait_for(self.servers, _has_ended, min(_RANKS_FOLLOW, deadline - time.monotonic()), hurry)

    def cut_short(self, seconds: float) -> None:
        """After a fault nothing depends on how the servers stop, so they get only a moment."""
        for running in self.started:
            if _is_server(running):
                running.tell("stop")
            else:
                running.kill()
        self._wait_for(self._reachable(self.servers), _is_down, seconds)

    def kill_all(self) -> None:
        """Leave no process. A step on a lost node cannot end, and is Slurm's to clear."""
        for running in self.started:
            running.kill()
        self.nodes.agent.hang_up()
        reachable = self._reachable(self._processes.running.values())
        self._wait_for(reachable, _has_ended, _KILL_WAIT)
        for running in (running for running in reachable if not _has_ended(running)):
            self._journal.note("stuck", step=running.step.name)
        self._processes.close()
        if self._local:
            orphans.kill(_KILL_WAIT)

    def _reachable(self, steps: Iterable[RunningStep]) -> list[RunningStep]:
        return [running for running in steps if not set(running.step.nodes) & set(self._lost)]

    def _wait_for(
        self,
        group: Iterable[RunningStep],
        done: Callable[[RunningStep], bool],
        seconds: float,
        hurry: Callable[[], object] = lambda: False,
    ) -> None:
        self.wait(lambda: hurry() or all(map(done, group)), seconds)

    def _record(self, message: Message) -> None:
        running, rank, word, text = message
        step = running.step
        if rank is None:
            self._journal.note("step-ended", step=step.name, status=running.status)
        elif running is self.nodes.agent:
            self.nodes.hear(rank, word, text)
            if word == "node":
                report = self.nodes.reports[rank]
                self._journal.note("node", rank=rank, node=report["name"], data=report)
        else:
            who = {"step": step.name, "rank": rank, "node": self.nodes.name(step.node_of(rank))}
            if word == "started":
                self._journal.note("started", text=text, **who)
            elif word == "signalled":
                self._journal.note("signalled", **who)
            elif word.endswith("exited") and text.isdecimal():
                self._journal.note("exited", status=int(text), server=word != "exited" or None, **who)


class _Confirmations:
    """A server that has confirmed its shutdown, and then hangs on its way out, need not hold the GPUs."""

    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        self._folder, self._sizes = folder, sizes
        self._began = time.monotonic()
        self._looked: dict[RunningStep, float] = {}
        self._seen: dict[RunningStep, float] = {}

    def __call__(self, running: RunningStep) -> bool:
        log, line, now = running.step.log(0), running.step.program.shutdown_log, time.monotonic()
        if line and running not in self._seen and now - self._looked.get(running, self._began) > 1:
            self._looked[running] = now
            with contextlib.suppress(patterns.TooSlowError):
                if patterns.compiled(line).first(self._folder / log, self._sizes.get(log, 0)):
                    self._seen[running] = now
        return now - self._seen.get(running, now) > _EXIT_WAIT


def _is_server(running: RunningStep) -> bool:
    return running.step.role not in ("setup", "version", "client")


def _has_ended(running: RunningStep) -> bool:
    return running.status is not None


def _is_down(running: RunningStep) -> bool:
    return _has_ended(running) or 0 in running.exits

"""The processes of one case: starts them, records what becomes of them, and ends them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from orchestrator.model.plan import CasePlan, Plan, Step
from orchestrator.supervisor import scripts
from orchestrator.supervisor.journal import Journal
from orchestrator.supervisor.nodes import Nodes
from orchestrator.supervisor.processes import Message, Processes, Running
from orchestrator.supervisor.scripts import Values

TICK = 0.05
_RANKS_FOLLOW = 1.0  # how long ranks get to end by themselves, once their server has
_KILL_WAIT = 5.0
_STACKS_WAIT = 4.0
_ROLL_CALL = 5.0


def exits(running: Running) -> list[int]:
    """The ranks of which something has ended: the wrapper's command, or the server behind a launcher."""
    return [rank for word in ("server-exited", "exited") for rank in running.heard(word)]


class Crew:
    def __init__(self, plan: Plan, case: CasePlan, folder: Path, values: Values, journal: Journal) -> None:
        for name in ("logs", "state"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self._folder, self._values, self._journal = folder, values, journal
        self._processes = Processes(folder)
        self._lost: list[int] = []
        agent = self._processes.start(
            plan.agent, plan.agent.srun, [*map(values.fill, plan.agent.program.command)]
        )
        self.nodes = Nodes(plan, case, agent, values.names["case.mark"])

    @property
    def steps(self) -> list[Running]:
        return [running for running in self._processes.running.values() if running is not self.nodes.agent]

    @property
    def servers(self) -> list[Running]:
        return [running for running in self.steps if running.step.role not in ("setup", "version", "client")]

    def start(self, step: Step) -> Running:
        command = scripts.write(step, self._values, self._folder)
        return self._processes.start(step, [*map(self._values.fill, step.srun)], command)

    def listen(self, timeout: float = TICK) -> None:
        for message in self._processes.listen(timeout):
            self._record(message)

    def wait(self, done: Callable[[], object], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.listen(min(TICK, left))

    def roll_call(self) -> None:
        """Record the nodes that are gone: what fails around a lost node is only its echo."""
        self.nodes.ping(now=True)
        self.wait(lambda: not self.nodes.silent(0) or self.nodes.silent(_ROLL_CALL), _ROLL_CALL)
        self._lost = self.nodes.silent(0)
        for node in self._lost:
            self._journal.note("lost", node=self.nodes.name(node))

    def save_stacks(self) -> None:
        for running in (servers := self.servers):
            running.tell("stacks")
        self.wait(lambda: all(len(r.heard("stacks")) == r.step.tasks for r in servers), _STACKS_WAIT)

    def stop_servers(self, seconds: float, hurry: Callable[[], object]) -> None:
        """Ask all servers at once to stop, and then the services that they use to do so."""
        deadline = time.monotonic() + seconds
        for services in (False, True):
            group = [r for r in self.servers if (r.step.role == "service") == services]
            for running in group:
                running.tell("stop")
            self._wait_for(group, _server_is_down, deadline - time.monotonic(), hurry)
            for running in group:
                if not _server_is_down(running):
                    self._journal.note("killed", step=running.step.name)
        lingering = [running for running in self.servers if running.step.program.lingers]
        self._wait_for(lingering, _has_ended, deadline - time.monotonic(), hurry)
        self._wait_for(self.servers, _has_ended, min(_RANKS_FOLLOW, deadline - time.monotonic()), hurry)

    def dismiss(self) -> None:
        """Leave no process. A step on a lost node cannot end, and is Slurm's to clear."""
        for running in self.steps:
            running.kill()
        self.nodes.agent.hang_up()
        everyone = self._processes.running.values()
        reachable = [running for running in everyone if not set(running.step.nodes) & set(self._lost)]
        self._wait_for(reachable, _has_ended, _KILL_WAIT, lambda: False)
        self._processes.close()

    def _wait_for(
        self,
        group: Iterable[Running],
        done: Callable[[Running], bool],
        seconds: float,
        hurry: Callable[[], object],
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
                self._journal.note(
                    "node", rank=rank, node=self.nodes.name(rank), data=self.nodes.reports[rank]
                )
        elif rank < step.tasks:
            who = {"step": step.name, "rank": rank, "node": self.nodes.name(step.node_of(rank))}
            if word == "started":
                self._journal.note("started", text=text, **who)
            elif word == "signalled":
                self._journal.note("signalled", **who)
            elif word.endswith("exited") and text.isdecimal():
                self._journal.note("exited", status=int(text), server=word != "exited" or None, **who)


def _has_ended(running: Running) -> bool:
    return running.status is not None


def _server_is_down(running: Running) -> bool:
    return _has_ended(running) or 0 in exits(running)

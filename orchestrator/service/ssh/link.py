"""A connection to the cluster that outlasts drops: it connects again, and tries the next login host."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TypeVar

from orchestrator.errors import InfrastructureError, Problem, UserError
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.runs import environment
from orchestrator.service.ssh.ssh import Connection
from orchestrator.service.ssh.wire import Closed, Wire

T = TypeVar("T")

_FIRST_ROUNDS = 3  # of all hosts, for a cluster that has not answered yet
_LATER_ROUNDS = 120  # for one that has: about half an hour, of which a sleeping laptop uses none
_LONGEST_PAUSE = 15.0
_STEADY = 60.0  # a connection that lasted so long ends an outage


@dataclass(frozen=True)
class Server:
    """The other end, which is ready for a request."""

    wire: Wire
    workdir: PurePosixPath


class Link:
    def __init__(self, cluster: Cluster, say: Callable[[str], None]) -> None:
        assert cluster.login
        self.cluster, self._login, self._say = cluster, cluster.login, say
        self._hosts = collections.deque(cluster.login.hosts)
        self._open: tuple[Connection, Server] | None = None
        self._latest: Connection | None = None
        self._rounds = _FIRST_ROUNDS
        self._deadline = float("inf")

    def hurry(self, seconds: float) -> None:
        """From now on, give up after so many seconds in all."""
        self._deadline, self._rounds = time.monotonic() + seconds, _LATER_ROUNDS
        timer = threading.Timer(seconds, self._cut)
        timer.daemon = True
        timer.start()

    def _cut(self) -> None:
        if latest := self._latest:
            latest.cut()

    def do(self, work: Callable[[Server], T]) -> T:
        """`work` begins anew on each connection, so it must be safe to repeat."""
        failures, problems = 0, dict[str, Problem]()
        while True:
            began = time.monotonic()
            try:
                return work(self._porter())
            except Closed:
                problems[self._hosts[0]] = problem = self._diagnose()
            except BaseException:
                self.close()  # in the middle of a request
                raise
            failures = 1 if time.monotonic() - began > _STEADY and not problem.fix else failures + 1
            self._hosts.rotate(-1)
            self._pause(failures, problems, problem)

    def _porter(self) -> Server:
        if self._open is None:
            self._latest = Connection(self._login, self._hosts[0], 4 if self._hurried else 15)
            self._latest.open(self._say)
            offered = environment.matching(self.cluster.pass_env)
            hello = self._latest.wire.ask("hello", cluster=codec.encode(self.cluster), offered=offered)
            self._open = self._latest, Server(self._latest.wire, PurePosixPath(hello["workdir"]))
            self._rounds = _LATER_ROUNDS
        return self._open[1]

    def _diagnose(self) -> Problem:
        assert self._latest
        problem, gave_up = self._latest.problem(), self._open and not self._latest.was_cut()
        if self._open:
            problem = problem._replace(fix="")
        self.close()
        if gave_up:
            raise InfrastructureError([problem])
        return problem

    def _pause(self, failures: int, problems: dict[str, Problem], latest: Problem) -> None:
        rounds, midway = divmod(failures, len(self._hosts))
        lasting = not midway and all(problem.fix for problem in problems.values())
        if lasting and self._rounds == _FIRST_ROUNDS:
            raise UserError(problems.values())
        if lasting or rounds >= self._rounds or time.monotonic() + 1 >= self._deadline:
            fix = "check login.hosts in the profile, and the network. A run that has begun goes on there"
            summary = Problem(f"no login host of {self.cluster.name} answers", fix)
            raise InfrastructureError([*problems.values(), summary])
        if rounds < _FIRST_ROUNDS or failures % 20 == 0:
            self._say(f"{latest.message.rstrip('.')}; trying {self._hosts[0]}")
        if not midway:
            time.sleep(0.3 if self._hurried else min(_LONGEST_PAUSE, 0.25 * 2**rounds))

    @property
    def _hurried(self) -> bool:
        return self._deadline < float("inf")

    def close(self) -> None:
        if self._latest:
            self._latest.close()
        self._open = self._latest = None

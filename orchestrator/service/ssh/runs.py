"""A run, experiment or hunt on a cluster that is reached by ssh.

It is started there with a watcher of its own, and then watched from here, so no job needs the connection.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator import locks
from orchestrator.errors import Exit, InfrastructureError
from orchestrator.model import codec
from orchestrator.runs.folder import index
from orchestrator.runs.folder.status import RunStatus
from orchestrator.service.ssh import records
from orchestrator.service.ssh.calls import Answer, Call, history_there
from orchestrator.service.ssh.link import Link, Server
from orchestrator.service.ssh.records import Record

_CANCEL_WAIT = 13.0  # Jenkins stops waiting after 20 s

Upload = Callable[[Server], dict[str, Any]]  # sends what a start needs, and gives its parameters


def look_up(link: Link, run: str | None) -> RunStatus:
    return codec.decode(RunStatus, link.do(Call(["status"], {"run": run, "as_json": True})).data())


class RemoteRun:
    def __init__(self, link: Link, record: Record, history: str | None, say: Callable[[str], None]) -> None:
        self.link, self.record, self._say = link, record, say
        self.mirror, self._history = Path(record.mirror), history_there(history)
        self._start: Call | None = None

    @property
    def may_have_begun(self) -> bool:
        return self._start is not None

    def start(self, command: str, upload: Upload) -> RunStatus:
        """Or attach, if a run of that id is there already."""
        how = {"run_id": self.record.id, "tags": self.record.tags, "detach": True, "as_json": True}
        given, is_new = self.link.do(upload) | how, records.marker(self.mirror) is None
        records.keep(self.record)
        self._start = Call([command], given, self._history, finish=True)
        answer = self.link.do(self._start)
        if answer.code == Exit.BAD_INPUT and is_new:
            records.forget(self.record)
        return self._started(answer)

    def _started(self, answer: Answer) -> RunStatus:
        status = codec.decode(RunStatus, answer.data())
        self.record = dataclasses.replace(self.record, folder=status.folder)
        records.keep(self.record)
        return status

    def follow(self) -> Answer:
        """Keep the mirror up to date until the run is over. Gives what `watch --json` then prints."""
        there = self.record.there
        call = Call(["watch"], {"run": there, "as_json": True}, self._history, mirror=(there, self.mirror))
        with locks.holding(self.mirror / locks.WATCHER, wait=False):
            while (answer := self.link.do(call)).data().keys() >= {"id", "state"}:
                self._say("the watch on the login node was ended; watching again")
        index.register(index.Entry(self.record.id, str(self.mirror)))  # for `report` and `compare`
        return answer

    def in_words(self) -> Answer:
        """What `watch` prints once it is over."""
        return self.link.do(Call(["watch"], {"run": self.record.there}, self._history))

    def cancel(self) -> Answer | None:
        """Then follow, if there is time. A start that was cut off is finished first: it might come later."""
        self.link.hurry(_CANCEL_WAIT)
        call = None
        try:
            if self._start and not self.record.folder:
                self._started(self.link.do(self._start))
            call = Call(["cancel"], {"run": self.record.there, "as_json": True}, finish=True)
            call.mirror = (self.record.folder, self.mirror) if self.record.folder else None
            answer = self.link.do(call)
            if self.record.folder:  # else this command never started it, and there may be none
                answer.data()
                return self.follow()
        except InfrastructureError as error:
            if self._start and not (call and call.begun):
                fix = f"run `stagectl cancel {self.record.id}` when a login host answers"
                lost = error.problems[-1]._replace(message="the cancel did not arrive", fix=fix)
                raise InfrastructureError([*error.problems[:-1], lost]) from None
            self._say(f"`stagectl watch {self.record.id}` fetches what is missing of the reports")
        return None

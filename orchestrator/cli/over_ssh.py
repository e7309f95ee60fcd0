"""Starting and attending a run, experiment or hunt on a cluster that is reached by ssh.

It is started there with a watcher of its own, and then watched from here, so no job needs the connection.
"""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator import locks
from orchestrator.cli import options, watching
from orchestrator.errors import Exit, InfrastructureError, UserError
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.model.result import RunResult
from orchestrator.model.stage import Stage
from orchestrator.remote import records, uploads
from orchestrator.remote.calls import SENT, Answer, Call
from orchestrator.remote.link import Link, Server
from orchestrator.remote.records import Record
from orchestrator.runs import artifacts, index
from orchestrator.runs.folder import Settings, new_id

if TYPE_CHECKING:
    from orchestrator.experiments.study import Freeze, StudyOptions

_CANCEL_WAIT = 13.0  # Jenkins stops waiting after 20 s

Opening = Callable[[Server], tuple[list[str], dict[str, Any] | None]]  # gives an errand's words and order


def start_run(stages: Sequence[Stage], settings: Settings, artifact: str | None, **given: Any) -> int:
    """The stages name `artifact` as it was given."""
    trip = Trip.towards(settings.cluster, **given)
    with _packed(artifact, settings.cluster) as packed:

        def opening(server: Server) -> tuple[list[str], dict[str, Any]]:
            path = packed and uploads.send_artifact(server, *packed)
            sent = [_with_artifact(stage, path) if path else stage for stage in stages]
            order = codec.encode({"stages": sent, "settings": settings})
            return ["run"], uploads.with_commits_sent(server, stages, order)

        return trip.make(opening)


def start_study(how: StudyOptions, asked: object, freeze: Freeze, **given: Any) -> int:
    trip, (design, sample) = Trip.towards(how.settings.cluster, **given), freeze()
    order = codec.encode({"options": how, "asked": asked, "design": design, "sample": sample})
    return trip.make(lambda server: (["study"], uploads.with_commits_sent(server, [sample], order)))


def rerun(cluster: Cluster, earlier: str | None, **given: Any) -> int:
    trip = Trip.towards(cluster, **given)
    earlier = look_up(trip.link, earlier)["folder"]  # once: after a drop, the latest may be the new run
    words = [f"--run-id={trip.record.id}", *(f"--tag={tag}" for tag in trip.record.tags), "--detach"]
    return trip.make(lambda _: (["rerun", *words, f"--cluster={SENT}", str(earlier)], None))


def watch(cluster: Cluster, run: str | None, known: Record | None, history: str | None, as_json: bool) -> int:
    link = Link(cluster, options.notice)
    found = look_up(link, run)
    record = known or records.prepare(cluster, found["id"], None, "")
    record = dataclasses.replace(record, folder=found["folder"], cluster=cluster)
    records.keep(record)
    return Trip(link, record, history_there(history), detach=False, as_json=as_json).make(None)


def look_up(link: Link, run: str | None) -> dict[str, Any]:
    words = ["status", f"--cluster={SENT}", "--json", "--", *filter(None, [run])]
    return link.do(Call(link.cluster, words)).data()


def history_there(history: str | None) -> str | None:
    if history is None or history.startswith("postgres"):
        return index.checked_history(history)
    if "://" in (path := history.removeprefix("sqlite:///")):
        index.checked_history(history)
    if not path.startswith(("/", "~")):
        fix = "give its absolute path there, or a PostgreSQL URL, or leave it out for the default there"
        raise UserError(f"over ssh the history is a file on the login node, so {path} cannot be meant", fix)
    return path


@contextlib.contextmanager
def _packed(artifact: str | None, cluster: Cluster) -> Iterator[tuple[Path, str] | None]:
    """The artifact as a folder here, and its name in the cache. A path that is not here is one there."""
    if artifact is None or not (artifacts.is_url(artifact) or Path(artifact).exists()):
        if artifact and not artifact.startswith("/"):
            fix = "give a file or folder here, an absolute folder on the cluster, or an http(s) URL"
            raise UserError(f"the artifact {artifact} does not exist", fix)
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="stagectl-") as scratch:
        folder = Path(artifacts.provide(artifact, dataclasses.replace(cluster, workdir=scratch)))
        yield folder, folder.name if folder.is_relative_to(scratch) else uploads.folder_digest(folder)


def _with_artifact(stage: Stage, path: str) -> Stage:
    cases = (dataclasses.replace(c, source=dataclasses.replace(c.source, artifact=path)) for c in stage.cases)
    return dataclasses.replace(stage, cases=tuple(cases))


class _Signalled(BaseException):
    """Carries the signal's number."""


def _raise_once(number: int, _: object) -> None:
    """Jenkins may signal again. Not SIG_IGN, which ssh would inherit."""
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: None)
    raise _Signalled(number)


@dataclasses.dataclass
class Trip:
    """One command's dealings with one remote run."""

    link: Link
    record: Record
    history: str | None
    detach: bool
    as_json: bool
    _start: Call | None = None

    @classmethod
    def towards(
        cls,
        cluster: Cluster,
        *,
        out: Path | None,
        run_id: str | None,
        tags: tuple[str, ...],
        history: str | None,
        **how: bool,
    ) -> Trip:
        record = records.prepare(cluster, run_id, out, new_id())
        record = dataclasses.replace(record, tags=tuple(dict.fromkeys((*record.tags, *tags))))
        return cls(
            Link(cluster, options.notice), record, history_there(history), how["detach"], how["as_json"]
        )

    def make(self, opening: Opening | None) -> int:
        """Without an opening the run is only watched, and no signal cancels it."""
        with contextlib.closing(self.link):
            while True:
                try:
                    for number in (signal.SIGTERM, signal.SIGINT):
                        signal.signal(number, _raise_once)
                    if opening and not self.record.folder:
                        self._begin(opening)
                    return self._say_detached() if self.detach else self._follow()
                except _Signalled as signalled:
                    answer = _wish(signalled.args[0]) if opening else "d"
                if answer == "c":
                    return self._cancel()
                if answer == "d":
                    return self._say_detached() if self._start or not opening else Exit.CANCELLED

    def _begin(self, opening: Opening) -> None:
        words, order = self.link.do(opening)
        order = order and {**order, "id": self.record.id, "tags": self.record.tags}
        is_new = records.marker(Path(self.record.mirror)) is None
        records.keep(self.record)
        self._start = self._call(words[0], "--json", *words[1:], order=order, finish=True)
        answer = self.link.do(self._start)
        if answer.code == Exit.BAD_INPUT and is_new:
            records.forget(self.record)
        self._note(answer)

    def _note(self, started: Answer) -> None:
        self.record = dataclasses.replace(self.record, folder=started.data()["folder"])
        records.keep(self.record)

    def _call(self, *words: str, **how: Any) -> Call:
        return Call(self.record.cluster, words, history=self.history, **how)

    def _follow(self) -> int:
        mirror, folder = Path(self.record.mirror), self.record.there
        with locks.holding(mirror / locks.WATCHER, wait=False):
            call = self._call("watch", "--json", folder, mirror=(folder, mirror))
            while (data := (answer := self.link.do(call)).data()).keys() >= {"id", "state"}:
                options.notice("the watch on the login node was ended; watching again")
        index.register(index.Entry(self.record.id, str(mirror)))  # for `report` and `compare`
        if (mirror / "run.json").exists():
            return watching.show(codec.decode(RunResult, data), mirror, self.as_json)
        if not self.as_json:  # only its own process can tell a study's story
            answer = self.link.do(self._call("watch", folder))
        click.echo(answer.printed, nl=False)
        options.notice(f"a copy is in {mirror}")
        return answer.code

    def _cancel(self) -> int:
        """A start that was cut off is finished first, since it might arrive after the cancel."""
        self.link.hurry(_CANCEL_WAIT)
        with contextlib.suppress(OSError):
            options.notice("cancelling the jobs")
        cancel = None
        try:
            if self._start and not self.record.folder:
                self._note(self.link.do(self._start))
            cancel = self._call("cancel", f"--cluster={SENT}", "--json", self.record.there, finish=True)
            cancel.mirror = (self.record.folder, Path(self.record.mirror)) if self.record.folder else None
            if self.link.do(cancel).code == Exit.PASSED and self.record.folder:
                return self._follow()
        except InfrastructureError as error:
            if self._start and not (cancel and cancel.begun):
                fix = f"run `stagectl cancel {self.record.id}` when a login host answers"
                lost = error.problems[-1]._replace(message="the cancel did not arrive", fix=fix)
                raise InfrastructureError([*error.problems[:-1], lost]) from None
            options.notice(f"`stagectl watch {self.record.id}` fetches what is missing of the reports")
        return Exit.CANCELLED

    def _say_detached(self) -> Exit:
        record = self.record
        if self.as_json:
            where = {"folder": record.folder, "cluster": record.cluster.name}
            options.print_json({"id": record.id, **where, "state": "running"})
        else:
            click.echo(f"{record.id} goes on, on {record.cluster.name}")
            for verb in ("status", "watch", "cancel"):
                click.echo(f"  stagectl {verb} {shlex.quote(record.id)}")
        return Exit.PASSED


def _wish(number: int) -> str:
    """To [c]ancel, to [d]etach, or anything else to keep watching."""
    asks = number == signal.SIGINT and sys.stdin.isatty() and sys.stderr.isatty()
    return watching.ask() if asks else "c"

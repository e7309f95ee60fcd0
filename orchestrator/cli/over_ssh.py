"""`run`, `rerun`, `watch`, `experiment run` and `bisect`, for a cluster that is reached by ssh."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options, watching
from orchestrator.errors import Exit
from orchestrator.model import codec, formats
from orchestrator.model.cluster import Cluster
from orchestrator.model.result import RunResult
from orchestrator.model.stage import Stage
from orchestrator.runs.folder.run import Settings
from orchestrator.service.ssh import records, uploads
from orchestrator.service.ssh.calls import Answer
from orchestrator.service.ssh.link import Link, Server
from orchestrator.service.ssh.records import Record
from orchestrator.service.ssh.runs import RemoteRun, Upload, look_up

if TYPE_CHECKING:
    from orchestrator.studies.study import Freeze, StudyOptions


def start_run(stages: Sequence[Stage], settings: Settings, artifact: str | None, **given: Any) -> int:
    """The stages name `artifact` as it was given."""
    run = _new(settings.cluster, **given)
    with uploads.packed(artifact, settings.cluster) as packed:

        def upload(server: Server) -> Any:
            sent = uploads.with_artifact_sent(server, stages, *packed) if packed else stages
            return uploads.with_commits_sent(
                server, stages, codec.encode({"stages": sent, "settings": settings})
            )

        return _start_and_watch(run, "run", upload, **given)


def start_study(how: StudyOptions, asked: object, freeze: Freeze, **given: Any) -> int:
    run, (design, sample) = _new(how.settings.cluster, **given), freeze()
    data = codec.encode({"options": how, "asked": asked, "design": design, "sample": sample})
    return _start_and_watch(
        run, "study", lambda server: uploads.with_commits_sent(server, [sample], data), **given
    )


def rerun(cluster: Cluster, earlier: str | None, **given: Any) -> int:
    run = _new(cluster, **given)
    folder = look_up(run.link, earlier).folder  # once: after a drop, the latest may be the new run
    return _start_and_watch(run, "rerun", lambda _: {"earlier": folder}, **given)


def watch(
    cluster: Cluster, name: str | None, known: Record | None, history: str | None, as_json: bool
) -> int:
    """No signal cancels."""
    with contextlib.closing(Link(cluster, _say)) as link:
        found = look_up(link, name)
        record = known or records.prepare(cluster, found.id, None)
        record = dataclasses.replace(record, folder=found.folder, cluster=cluster)
        records.keep(record)
        run = RemoteRun(link, record, history, _say)
        try:
            _raise_on_signals()
            return _show(run, run.follow(), as_json)
        except _Signalled:
            return watching.say_left(found, f"on {cluster.name}", as_json)


def _new(
    cluster: Cluster,
    *,
    out: Path | None,
    run_id: str | None,
    tags: Sequence[str],
    history: str | None,
    **_: bool,
) -> RemoteRun:
    record = records.prepare(cluster, run_id, out)
    record = dataclasses.replace(record, tags=tuple(dict.fromkeys((*record.tags, *tags))))
    return RemoteRun(Link(cluster, _say), record, history, _say)


def _start_and_watch(
    run: RemoteRun, command: str, upload: Upload, *, detach: bool, as_json: bool, **_: Any
) -> int:
    status = None
    with contextlib.closing(run.link):
        while not (status and detach):
            try:
                _raise_on_signals()
                status = status or run.start(command, upload)
                if not detach:
                    return _show(run, run.follow(), as_json)
            except _Signalled as signalled:
                wish = watching.wish_after(signalled.args[0])
                if wish == "cancel":
                    _say("cancelling the jobs")
                    return _show(run, answer, as_json) if (answer := run.cancel()) else Exit.CANCELLED
                if wish == "detach" and not run.may_have_begun:
                    return Exit.CANCELLED
                detach = detach or wish == "detach"  # a start that was cut off is finished first
    return watching.say_left(status, f"on {run.record.cluster.name}", as_json)


def _show(run: RemoteRun, answer: Answer, as_json: bool) -> int:
    if formats.RUN.exists(run.mirror):
        return watching.show(codec.decode(RunResult, answer.data()), run.mirror, as_json)
    answer = answer if as_json else run.in_words()  # only a study's own process can render its result
    click.echo(answer.printed, nl=False)
    _say(f"a copy is in {run.mirror}")
    return answer.code


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not end the watching, or a cancel
        options.notice(line)


class _Signalled(BaseException):
    """Carries the signal's number."""


def _raise_on_signals() -> None:
    """Only once, since Jenkins may signal again. Not SIG_IGN after that, which ssh would inherit."""

    def on_signal(number: int, _: object) -> None:
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, lambda *_: None)
        raise _Signalled(number)

    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, on_signal)

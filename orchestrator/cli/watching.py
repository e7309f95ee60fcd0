"""Staying with a run until it ends: signals, progress, detaching, and the final word."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from orchestrator.cli import options, progress
from orchestrator.errors import Exit
from orchestrator.model import codec
from orchestrator.model.result import RunResult
from orchestrator.runs import environment, index, status, watcher
from orchestrator.runs.folder import Run, request_cancel

WATCH_ONLY = "STAGECTL_WATCH_ONLY"  # set for a command that `watch` or --detach runs: no signal cancels
_QUESTION = "\n[c]ancel the jobs, [d]etach and leave them running, or [k]eep watching? "


class Detached(Exception):
    """This process stops watching. The jobs go on."""


class Foreground:
    """Watches the runs of one command. SIGTERM and Ctrl-C cancel all that lies in `folder`."""

    def __init__(self, folder: Path, history: str | None, *, cancels: bool = True) -> None:
        self._folder, self._history = folder, history
        self._cancels = cancels and WATCH_ONLY not in os.environ
        self._signal: int | None = None
        self._cancelled = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def watch(self, run: Run) -> RunResult:
        """Raises Detached."""
        with progress.Progress(run) as shown:

            def tick() -> None:
                if self._signal and not self._cancelled:
                    shown.clear()
                    self._answer(signal.Signals(self._signal))
                shown.update()

            result = watcher.watch(run, self._history, tick)
            shown.update()
            return result

    def _on_signal(self, number: int, _: object) -> None:
        if self._signal != signal.SIGTERM:  # which leaves nothing to ask
            self._signal = number

    def _answer(self, received: signal.Signals) -> None:
        if not self._cancels:
            raise Detached
        if received == signal.SIGINT and sys.stdin.isatty() and sys.stderr.isatty():
            self._signal = None
            answer = ask()
            if answer == "d":
                raise Detached
            if answer != "c":
                return
        self._cancelled = True
        request_cancel(self._folder, f"stagectl received {received.name}")
        with contextlib.suppress(OSError):
            options.notice("cancelling the jobs")


def ask() -> str:
    """A second Ctrl-C, or SIGTERM, cancels. A terminal that has gone away detaches."""
    previous = {n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        while True:
            click.echo(_QUESTION, nl=False, err=True)
            if (answer := (sys.stdin.readline() or "d").strip().lower()[:1]) in ("c", "d", "k", ""):
                return answer
    except KeyboardInterrupt:
        return "c"
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def command_line() -> str:
    return str(environment.redact(shlex.join(["stagectl", *sys.argv[1:]])))


def in_background(arguments: Sequence[str], folder: Path, cwd: str | None = None) -> None:
    """Run stagectl where no hang-up reaches it."""
    with (folder / "watcher.log").open("ab") as log:
        subprocess.Popen(
            [sys.executable, "-m", "orchestrator", *arguments],
            cwd=cwd or folder,
            env={**os.environ, WATCH_ONLY: "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def say_detached(entry: index.Entry, as_json: bool) -> Exit:
    state = status.state(Path(entry.folder))
    if as_json:
        options.print_json(
            {"id": entry.id, "folder": entry.folder, "state": "over" if state == "over" else "running"}
        )
    else:
        click.echo(f"{entry.id} {'is over' if state == 'over' else 'goes on'}, in {entry.folder}")
        for verb in ("status", "watch", "cancel")[: 2 if state == "over" else 3]:
            click.echo(f"  stagectl {verb} {shlex.quote(entry.id)}")
    return Exit.PASSED


def attend(run: Run, entry: index.Entry, *, detach: bool, as_json: bool) -> RunResult | None:
    """See a run through, or hand it to a background watcher and return None."""
    if not detach:
        with contextlib.suppress(Detached):
            return Foreground(run.path, entry.history).watch(run)
    _hand_over(run)
    say_detached(entry, as_json)
    return None


def _hand_over(run: Run) -> None:
    """On return the run has a watcher, and as a rule its first job is in the queue."""
    if status.state(run.path) == "unwatched":
        in_background(["watch", str(run.path)], run.path)
    began = time.monotonic()
    while (state := status.state(run.path)) != "over":
        patience = 15 if state == "unwatched" else 0 if _has_a_job(run) else 3
        if time.monotonic() >= began + patience:
            return
        time.sleep(0.05)


def _has_a_job(run: Run) -> bool:
    return any((job := attempt.job()) and job.id for stage in run.stages[:20] for attempt in stage.attempts())


def show(result: RunResult, folder: Path, as_json: bool) -> Exit:
    from orchestrator.reports.terminal import print_result

    if as_json:
        options.print_json(codec.encode(result))
    else:
        print_result(result, folder)
    return result.exit_code

"""Staying with a run until it ends: signals, progress, detaching, and the final word."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

import click

from orchestrator import redaction
from orchestrator.cli import options, progress
from orchestrator.errors import Exit
from orchestrator.model import codec
from orchestrator.model.result import RunResult
from orchestrator.runs.folder import index, status
from orchestrator.runs.folder.run import Run, request_cancel
from orchestrator.runs.watcher import loop as watcher
from orchestrator.service import background

_QUESTION = "\n[c]ancel the jobs, [d]etach and leave them running, or [k]eep watching? "
_WISHES = {"c": "cancel", "d": "detach", "k": "keep", "": "keep"}


class Detached(Exception):
    """This process stops watching. The jobs go on."""


class Foreground:
    """Watches the runs of one command. SIGTERM and Ctrl-C cancel all that lies in `folder`."""

    def __init__(self, folder: Path, *, cancels: bool = True) -> None:
        self._folder = folder
        self._cancels = cancels and background.WATCH_ONLY not in os.environ
        self._signal: int | None = None
        self._cancelled = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def watch(self, run: Run, history: str | None = None) -> RunResult:
        """Raises Detached."""
        with progress.Progress(run) as shown:

            def tick() -> None:
                if self._signal and not self._cancelled:
                    shown.clear()
                    self._answer(signal.Signals(self._signal))
                shown.update()

            result = watcher.watch(run, history, tick)
            shown.update(last=True)
            return result

    def _on_signal(self, number: int, _: object) -> None:
        if self._signal != signal.SIGTERM:  # which leaves nothing to ask
            self._signal = number

    def _answer(self, received: signal.Signals) -> None:
        if not self._cancels:
            raise Detached
        self._signal = None
        if (wish := wish_after(received)) == "detach":
            raise Detached
        if wish == "keep":
            return
        self._cancelled = True
        request_cancel(self._folder, f"stagectl received {received.name}")
        with contextlib.suppress(OSError):
            options.notice("cancelling the jobs")


def wish_after(number: int) -> str:
    """`cancel`, `detach` or `keep`. Only Ctrl-C on a terminal asks.

    A second Ctrl-C, or SIGTERM, cancels. A terminal that has gone away detaches.
    """
    if number != signal.SIGINT or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return "cancel"
    previous = {n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        while True:
            click.echo(_QUESTION, nl=False, err=True)
            if wish := _WISHES.get((sys.stdin.readline() or "d").strip().lower()[:1]):
                return wish
    except KeyboardInterrupt:
        return "cancel"
    except OSError:
        return "detach"
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def command_line() -> str:
    return redaction.command_line(["stagectl", *sys.argv[1:]])


def detach(entry: index.Entry, as_json: bool) -> Exit:
    """Leave the work to a background watcher. One that was only watching leaves it as it is."""
    if background.WATCH_ONLY not in os.environ:
        background.hand_over(entry)
    return say_detached(entry, as_json)


def say_detached(entry: index.Entry, as_json: bool) -> Exit:
    return say_left(status.of_run(entry), f"in {entry.folder}", as_json)


def say_left(run: status.RunStatus, where: str, as_json: bool) -> Exit:
    if as_json:
        options.print_json(codec.encode(run))
        return Exit.PASSED
    words = {"running": "goes on", "unwatched": "has no watcher", "over": "is over"}[run.state]
    click.echo(f"{run.id} {words}, {where}" + f". {progress.UNWATCHED}" * (run.state == "unwatched"))
    for verb in ("status", "watch", "cancel")[: 2 if run.state == "over" else 3]:
        click.echo(f"  stagectl {verb} {shlex.quote(run.id)}")
    return Exit.PASSED


def show(result: RunResult, folder: Path, as_json: bool) -> Exit:
    from orchestrator.reports.terminal import print_result

    if as_json:
        options.print_json(codec.encode(result))
    else:
        print_result(result, folder)
    return result.exit_code

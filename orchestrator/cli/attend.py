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

from orchestrator.cli import live, options
from orchestrator.errors import Exit
from orchestrator.model import codec
from orchestrator.model.result import RunResult
from orchestrator.runs import environment, index, watcher
from orchestrator.runs.folder import Run, request_cancel

WATCH_ONLY = "STAGECTL_WATCH_ONLY"  # set for a command that `watch` or --detach runs: no signal cancels


class Detached(Exception):
    """This process stops watching. The jobs go on."""


class Attendant:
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
        with live.Progress(run) as progress:

            def tick() -> None:
                if self._signal and not self._cancelled:
                    progress.clear()
                    self._answer(signal.Signals(self._signal))
                progress.update()

            return watcher.watch(run, self._history, tick)

    def _on_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _answer(self, received: signal.Signals) -> None:
        if not self._cancels:
            raise Detached
        if received == signal.SIGINT and sys.stdin.isatty() and sys.stderr.isatty():
            answer = _ask()
            self._signal = None
            if answer == "d":
                raise Detached
            if answer != "c":
                return
        self._cancelled = True
        request_cancel(self._folder, f"stagectl received {received.name}")


def _ask() -> str:
    """A second Ctrl-C, or SIGTERM, cancels."""
    previous = {n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        print(
            "\n[c]ancel the jobs, [d]etach and leave them running, or [k]eep watching? ",
            end="",
            file=sys.stderr,
        )
        sys.stderr.flush()
        return (sys.stdin.readline() or "c").strip().lower()[:1]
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
    if as_json:
        options.print_json({"id": entry.id, "folder": entry.folder, "state": "running"})
    else:
        print(f"{entry.id} goes on, in {entry.folder}")
        print(
            *(f"  stagectl {verb} {shlex.quote(entry.id)}" for verb in ("status", "watch", "cancel")),
            sep="\n",
        )
    return Exit.PASSED


def attend(run: Run, entry: index.Entry, *, detach: bool, as_json: bool) -> RunResult | None:
    """See a run through, or hand it to a background watcher and return None."""
    if not detach:
        with contextlib.suppress(Detached):
            return Attendant(run.path, entry.history).watch(run)
    in_background(["watch", str(run.path)], run.path)
    deadline = time.monotonic() + 3  # so that, as a rule, the first job is in the queue on return
    while time.monotonic() < deadline and not (run.result() or _has_a_job(run)):
        time.sleep(0.05)
    say_detached(entry, as_json)
    return None


def _has_a_job(run: Run) -> bool:
    return any((job := attempt.job()) and job.id for stage in run.stages for attempt in stage.attempts())


def show(result: RunResult, folder: Path, as_json: bool) -> Exit:
    from orchestrator.reports.terminal import print_result

    if as_json:
        options.print_json(codec.encode(result))
    else:
        print_result(result, folder)
    return result.exit_code

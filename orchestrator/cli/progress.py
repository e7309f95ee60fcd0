"""Progress while a command waits: a live table on a terminal, and a plain line for each change elsewhere."""

from __future__ import annotations

import collections
import contextlib
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.reports import text
from orchestrator.runs.folder import Outage, Run, StageFolder
from orchestrator.runs.status import View, is_over, view

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_ROWS = 8
_READS = 16  # stages whose progress is read in one update; an end is seen in every stage
_HEARTBEAT = 600.0  # a CI log shows that a long phase is alive


def describe(seen: View) -> str:
    parts = [seen.state + (f" ({seen.detail})" if seen.detail else "")]
    if seen.requests_planned:
        parts.append(f"{seen.requests_done}/{seen.requests_planned} requests")
    if seen.finish and seen.finish > time.time() + 1:
        parts.append(f"about {text.duration(seen.finish - time.time())} left")
    if seen.job_id:
        parts.append(f"job {seen.job_id}")
    if seen.attempt > 1:
        parts.append(f"attempt {seen.attempt}" + (f" after {seen.after}" if seen.after else ""))
    return text.clean(", ".join(parts))


def describe_outage(outage: Outage) -> str:
    since = time.strftime("%H:%M:%S", time.localtime(outage.since))
    return text.clean(f"waiting for the scheduler since {since}: {outage.message}")


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Writes to standard error, which leaves standard output to the result."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._open: collections.deque[StageFolder] = collections.deque(run.stages)
        self._views: dict[str, View] = {}
        self._outage: Outage | None = None
        self._printed: dict[str, tuple[object, float]] = {}
        self._due = 0.0
        self._live: Live | None = None

    def update(self) -> None:
        if time.monotonic() < self._due and not any(map(is_over, self._open)):
            return
        self._due = time.monotonic() + 0.2
        read, outage = self._read(), self._run.outage()
        with contextlib.suppress(OSError):  # a closed terminal must not end the watching
            if not sys.stderr.isatty():
                self._print(read, outage)
            elif self._open:
                self._draw(outage)
        self._outage = outage

    def _read(self) -> list[View]:
        """The stages take turns, so that a large run costs no more than a small one."""
        turn = _READS if self._views else len(self._open)
        read = [view(stage) for n, stage in enumerate(self._open) if n < turn or is_over(stage)]
        self._views |= {seen.name: seen for seen in read}
        if len(self._open) > turn:
            self._open.rotate(-turn)
        self._open = collections.deque(stage for stage in self._open if not self._views[stage.name].over)
        return read

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def __exit__(self, *error: object) -> None:
        self.clear()

    def _print(self, views: Sequence[View], outage: Outage | None) -> None:
        if bool(outage) != bool(self._outage):
            _say(describe_outage(outage) if outage else "the scheduler answers again")
        for seen in (seen for seen in views if seen.detail or seen.state not in ("waiting", "submitting")):
            tenth = 10 * seen.requests_done // seen.requests_planned if seen.requests_planned else None
            key = (seen.state, seen.detail, seen.attempt, tenth)
            last, when = self._printed.get(seen.name, (None, 0.0))
            if key != last or (seen.state != "queued" and time.monotonic() - when > _HEARTBEAT):
                self._printed[seen.name] = (key, time.monotonic())
                _say(f"{text.clean(seen.name)}: " * (len(self._views) > 1) + describe(seen))

    def _draw(self, outage: Outage | None) -> None:
        from rich.console import Console
        from rich.live import Live

        if self._live is None:
            console = Console(stderr=True)
            self._live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        rows = min(_ROWS, max(1, (self._live.console.height - 3) // 2))
        self._live.update(_picture(list(self._views.values()), outage, rows), refresh=True)


def _say(line: str) -> None:
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def _picture(views: Sequence[View], outage: Outage | None, rows: int) -> RenderableType:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    parts: list[RenderableType] = []
    for seen in sorted((v for v in views if not v.over), key=_idleness)[:rows]:
        line = Table.grid(padding=(0, 1))
        line.add_row(
            " ", ProgressBar(seen.requests_planned or 1, seen.requests_done, 16), Text(describe(seen))
        )
        parts += [Text(text.clean(seen.name), style="bold", no_wrap=True, overflow="ellipsis"), line]
    if len(views) > 1:
        states = collections.Counter(v.state if v.over or _idleness(v) else "running" for v in views)
        parts.append(Text(", ".join(f"{n} {state}" for state, n in sorted(states.items())), style="dim"))
    if outage:
        parts.append(Text(describe_outage(outage), style="yellow"))
    return Group(*parts)


def _idleness(seen: View) -> int:
    return {"queued": 1, "submitting": 2, "waiting": 3}.get(seen.state, 0)

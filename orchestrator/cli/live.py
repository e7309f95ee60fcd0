"""Progress while a command waits: a live table on a terminal, and a plain line for each change elsewhere."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.reports import text
from orchestrator.runs.folder import Run
from orchestrator.runs.views import View, view

if TYPE_CHECKING:
    from rich.live import Live

_ROWS = 8
_HEARTBEAT = 600.0  # a CI log shows that a long phase is alive


def describe(seen: View) -> str:
    parts = [seen.state + (f" ({seen.detail})" if seen.detail else "")]
    if seen.requests_planned:
        parts.append(f"{seen.requests_done}/{seen.requests_planned} requests")
    if seen.finish and seen.finish > time.time() + 1:
        parts.append(f"about {text.duration(seen.finish - time.time())} left")
    if seen.job_id:
        parts.append(f"job {seen.job_id}" + (f", attempt {seen.attempt}" if seen.attempt > 1 else ""))
    return text.clean(", ".join(parts))


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Writes to standard error, which leaves standard output to the result."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._views: dict[str, View] = {}
        self._printed: dict[str, tuple[object, float]] = {}
        self._due = 0.0
        self._live: Live | None = None

    def update(self) -> None:
        if time.monotonic() < self._due:
            return
        stages = [s for s in self._run.stages if s.name not in self._views or not self._views[s.name].over]
        self._due = time.monotonic() + max(0.2, len(stages) / 30)
        self._views |= {stage.name: view(stage) for stage in stages}
        with contextlib.suppress(OSError):  # a closed terminal must not end the watching
            (self._draw if sys.stderr.isatty() else self._print)(list(self._views.values()))

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def __exit__(self, *error: object) -> None:
        self.clear()

    def _print(self, views: Sequence[View]) -> None:
        for seen in views:
            tenth = 10 * seen.requests_done // max(1, seen.requests_planned)
            key, (last, when) = (
                (seen.state, seen.detail, seen.attempt, tenth),
                self._printed.get(seen.name, (None, 0)),
            )
            if key != last or (seen.requests_planned and time.monotonic() - when > _HEARTBEAT):
                self._printed[seen.name] = (key, time.monotonic())
                name = f"{text.clean(seen.name)}: " if len(views) > 1 else ""
                print(f"{time.strftime('%H:%M:%S')} {name}{describe(seen)}", file=sys.stderr, flush=True)

    def _draw(self, views: Sequence[View]) -> None:
        from rich.console import Console, Group, RenderableType
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        rows: list[RenderableType] = []
        for seen in sorted((v for v in views if not v.over), key=lambda v: v.state in ("waiting", "queued"))[
            :_ROWS
        ]:
            line = Table.grid(padding=(0, 1))
            line.add_row(
                " ", ProgressBar(seen.requests_planned or 1, seen.requests_done, 16), Text(describe(seen))
            )
            rows += [Text(text.clean(seen.name), style="bold", no_wrap=True, overflow="ellipsis"), line]
        if len(views) > 1:
            rows.append(Text(f"{sum(v.over for v in views)} of {len(views)} stages are over", style="dim"))
        if self._live is None:
            self._live = Live(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start()
        self._live.update(Group(*rows), refresh=True)

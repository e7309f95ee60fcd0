"""Progress on a terminal: a table of the open stages, which is redrawn while a command waits."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from orchestrator.cli import options
from orchestrator.reports import text
from orchestrator.runs.folder.run import Outage
from orchestrator.runs.folder.status import StageStatus
from orchestrator.service.events import NoticeEvent, ProgressEvent, StageProgress
from orchestrator.service.progress_log import describe, describe_outage

if TYPE_CHECKING:  # rich is slow to import, so it is loaded only to draw
    from rich.console import RenderableType
    from rich.live import Live

UNWATCHED = "Its jobs go on, but nobody submits, retries or reports."
_MOST_ROWS = 8
_BEFORE_RUNNING = ("queued", "submitting", "waiting")  # in the order of the table, below those that run


def totals(stages: Iterable[StageStatus]) -> str:
    """Count the stages by outcome or state, such as "2 passed, 1 queued, 3 running"."""
    counts = collections.Counter(map(_category, stages))
    return ", ".join(f"{count} {category}" for category, count in sorted(counts.items()))


def _category(stage: StageStatus) -> str:
    if stage.outcome:
        return stage.verdict or stage.outcome
    return stage.state if stage.state in _BEFORE_RUNNING else "running"


class LiveProgress:
    """Takes events, and shows them on standard error."""

    def __init__(self) -> None:
        self._run = ""
        self._stages: dict[str, StageStatus] = {}
        self._live: Live | None = None

    def __call__(self, event: ProgressEvent) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not end the watching, or a cancel
            if isinstance(event, NoticeEvent):
                self.clear()
                options.notice(event.text)
            elif isinstance(event, StageProgress):
                self._show(event)

    def clear(self) -> None:
        """Take the table off the screen, until the next event draws it again."""
        live, self._live = self._live, None
        if live:
            with contextlib.suppress(OSError):
                live.stop()

    def _show(self, progress: StageProgress) -> None:
        if progress.run != self._run:
            self._run = progress.run
            self._stages = {}
        changed = [stage for stage in progress.changed if stage != self._stages.get(stage.name)]
        self._stages.update((stage.name, stage) for stage in changed)
        if all(stage.outcome for stage in self._stages.values()):
            self.clear()
            return
        live = self._live or self._start()
        console = live.console
        for stage in changed:  # failures stay on the screen, above the table
            if stage.outcome in ("censored", "regressed") and stage.detail != "cancelled":
                console.out(f"{text.clean(stage.name)}: {describe(stage)}", highlight=False)
        rows = min(_MOST_ROWS, max(1, (console.height - 3) // 2))
        live.update(_table(list(self._stages.values()), progress.outage, rows, console.width), refresh=True)

    def _start(self) -> Live:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        self._live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._live.start()
        return self._live


def _table(stages: Sequence[StageStatus], outage: Outage | None, rows: int, width: int) -> RenderableType:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    parts: list[RenderableType] = []
    order = ("running", *_BEFORE_RUNNING)
    open_stages = [stage for stage in stages if not stage.outcome]
    for stage in sorted(open_stages, key=lambda stage: order.index(_category(stage)))[:rows]:
        name = _shortened(text.clean(stage.name), width)
        bar = ProgressBar(total=stage.requests_planned or 1, completed=stage.requests_done, width=16)
        line = Table.grid(padding=(0, 1))
        line.add_row(" ", bar, Text(describe(stage)))
        parts += [Text(name, style="bold", no_wrap=True, overflow="ellipsis"), line]
    if len(stages) > 1:
        parts.append(Text(totals(stages), style="dim"))
    if outage:
        parts.append(Text(describe_outage(outage), style="yellow"))
    return Group(*parts)


def _shortened(name: str, width: int) -> str:
    """Cut a long name in the middle, since the names of a family differ at their ends."""
    if len(name) <= width:
        return name
    head = width // 4
    tail = width - head - 1
    return f"{name[:head]}…{name[-tail:]}"

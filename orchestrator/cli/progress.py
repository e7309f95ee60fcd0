"""How far a run is, in words: for `status`, and as a live table or plain lines while a command waits."""

from __future__ import annotations

import collections
import contextlib
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from orchestrator.reports import text
from orchestrator.runs.folder.run import Outage, Run
from orchestrator.runs.folder.status import RunStatus, StageStatus, of_stage

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

UNWATCHED = "Its jobs go on, but nobody submits, retries or reports."
_ROWS = 8
_READS = 10  # one update reads so many of the first open stages, and of the others; it sees every end
_HEARTBEAT = 600.0  # a CI log shows that a long phase is alive


def describe(seen: StageStatus) -> str:
    parts = [(seen.outcome or seen.state) + (f" ({seen.detail})" if seen.detail else "")]
    if seen.requests_planned:
        parts.append(f"{seen.requests_done}/{seen.requests_planned} requests")
    if seen.expected_end and seen.expected_end > time.time() + 1:
        parts.append(f"about {text.duration(seen.expected_end - time.time())} left")
    if seen.job_id:
        parts.append(f"job {seen.job_id}")
    if seen.attempts > 1:
        parts.append(
            f"attempt {seen.attempts}" + (f" after {seen.retried_after}" if seen.retried_after else "")
        )
    return text.clean(", ".join(parts))


def describe_outage(outage: Outage) -> str:
    since = time.strftime("%H:%M:%S", time.localtime(outage.since))
    return text.clean(f"waiting for the scheduler since {since}: {outage.message}")


def describe_run(run: RunStatus, stages: Sequence[StageStatus], outage: Outage | None) -> Iterator[str]:
    yield text.clean(f"{run.id}: {run.outcome or run.status or run.state}, in {run.folder}")
    yield from map(text.clean, filter(None, [run.headline]))
    for stage in stages:
        yield f"  {text.clean(stage.name)}\n    {describe(stage)}"
        yield from [f"    {text.clean(stage.message)}"] if stage.message else []
    if len(stages) > 1:
        yield _totals(stages)
    if outage:
        yield describe_outage(outage)
    if run.state == "unwatched":
        yield f"{UNWATCHED} Attach: stagectl watch {shlex.quote(run.id)}"


def list_runs(runs: Sequence[RunStatus]) -> Iterator[str]:
    width = max((len(run.id) for run in runs), default=0)
    for run in runs:
        tags = f"  [{', '.join(run.tags)}]" if run.tags else ""
        yield text.clean(
            f"{run.id:<{width}}  {run.outcome or run.status or run.state:<9}  {run.folder}{tags}"
        )


def _totals(stages: Sequence[StageStatus]) -> str:
    counts = collections.Counter(s.outcome or (s.state if _idleness(s) else "running") for s in stages)
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Writes to standard error, which leaves standard output to the result."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._open = list(run.stages)
        self._turn = 0
        self._seen: dict[str, StageStatus] = {}
        self._outage: Outage | None = None
        self._printed: dict[str, tuple[object, float]] = {}
        self._due = 0.0
        self._live: Live | None = None

    def update(self, *, last: bool = False) -> None:
        if time.monotonic() < self._due and not last:
            return
        self._due = time.monotonic() + min(0.9, 0.1 + len(self._open) / 500)
        read, outage = self._read(), self._run.outage()
        with contextlib.suppress(OSError):  # a closed terminal must not end the watching
            if not sys.stderr.isatty():
                self._print(read, outage)
            elif self._open:
                self._draw(read, outage)
        self._outage = outage

    def _read(self) -> list[StageStatus]:
        """The stages take turns, so that a large run costs no more than a small one."""
        self._turn = self._turn + _READS if self._turn + _READS < len(self._open) else 0
        due = {*range(_READS if self._seen else len(self._open)), *range(self._turn, self._turn + _READS)}
        read = [of_stage(stage) for n, stage in enumerate(self._open) if n in due or stage.is_over()]
        self._seen |= {seen.name: seen for seen in read}
        if any(seen.outcome for seen in read):
            self._open = [stage for stage in self._open if not self._seen[stage.name].outcome]
        return read

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def __exit__(self, *error: object) -> None:
        self.clear()

    def _print(self, stages: Sequence[StageStatus], outage: Outage | None) -> None:
        if bool(outage) != bool(self._outage):
            _say(describe_outage(outage) if outage else "the scheduler answers again")
        for seen in (seen for seen in stages if seen.detail or seen.state not in ("waiting", "submitting")):
            tenth = 10 * seen.requests_done // seen.requests_planned if seen.requests_planned else None
            key = (seen.state, seen.detail, seen.attempts, tenth)
            last, when = self._printed.get(seen.name, (None, 0.0))
            if key != last or (seen.state != "queued" and time.monotonic() - when > _HEARTBEAT):
                self._printed[seen.name] = (key, time.monotonic())
                _say(f"{text.clean(seen.name)}: " * (len(self._seen) > 1) + describe(seen))

    def _draw(self, read: Sequence[StageStatus], outage: Outage | None) -> None:
        from rich.console import Console
        from rich.live import Live

        if self._live is None:
            console = Console(stderr=True)
            self._live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        console = self._live.console
        for seen in read:  # these stay on the screen, above the table
            if seen.outcome in ("censored", "regressed") and seen.detail != "cancelled":
                console.out(f"{text.clean(seen.name)}: {describe(seen)}", highlight=False)
        rows = min(_ROWS, max(1, (console.height - 3) // 2))
        self._live.update(_picture(list(self._seen.values()), outage, rows, console.width), refresh=True)


def _say(line: str) -> None:
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def _picture(stages: Sequence[StageStatus], outage: Outage | None, rows: int, width: int) -> RenderableType:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    parts: list[RenderableType] = []
    for seen in sorted((v for v in stages if not v.outcome), key=_idleness)[:rows]:
        line = Table.grid(padding=(0, 1))
        line.add_row(
            " ", ProgressBar(seen.requests_planned or 1, seen.requests_done, 16), Text(describe(seen))
        )
        parts += [
            Text(_shortened(text.clean(seen.name), width), style="bold", no_wrap=True, overflow="ellipsis"),
            line,
        ]
    if len(stages) > 1:
        parts.append(Text(_totals(stages), style="dim"))
    if outage:
        parts.append(Text(describe_outage(outage), style="yellow"))
    return Group(*parts)


def _shortened(name: str, width: int) -> str:
    """In the middle: the names of a family differ at their ends."""
    return name if len(name) <= width else f"{name[: width // 4]}…{name[width // 4 + 1 - width :]}"


def _idleness(seen: StageStatus) -> int:
    return {"queued": 1, "submitting": 2, "waiting": 3}.get(seen.state, 0)

"""The folder of an experiment or a hunt, in which each round of measurements is an ordinary run.

design.json    what was frozen at the start
options.json   the cluster and the budget
trials.json    the trials of the finished rounds
rounds/N/      a run folder
progress.json  the result so far
result.json    present while there is nothing left to do, beside summary.md and report.html
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from orchestrator import files, locks
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.experiments.trials import Trial, TrialLog
from orchestrator.model import codec
from orchestrator.model.plan import Plan
from orchestrator.model.result import Reason, RunResult, StageResult
from orchestrator.model.stage import Stage
from orchestrator.planning import planner
from orchestrator.reports.document import Document
from orchestrator.runs import preflight
from orchestrator.runs.folder import Run, Settings, request_cancel
from orchestrator.schedulers import scheduler_of

T = TypeVar("T")

DESIGN, OPTIONS, TRIALS = "design.json", "options.json", "trials.json"

Freeze = Callable[[], tuple[object, Stage]]  # gives the design, and a stage like those that it will run


@dataclass(frozen=True)
class Report:
    document: Document
    data: dict[str, Any]
    exit_code: Exit


@dataclass(frozen=True)
class StudyOptions:
    """What the latest command asked for. Unlike the design, it may change when the work is resumed."""

    kind: Literal["experiment", "hunt"]
    settings: Settings
    reuse: bool = True
    max_runs: int | None = None
    gpu_hours: float | None = None


@dataclass(frozen=True)
class Study:
    folder: Path
    options: StudyOptions
    history: str | None
    say: Callable[[str], None]
    watch: Callable[[Path, Run], RunResult]  # a signal meanwhile cancels that folder

    @property
    def settings(self) -> Settings:
        return self.options.settings

    def plan(self, stage: Stage) -> Plan:
        return planner.plan(stage, self.settings.cluster, simulate=self.settings.simulate)

    def open(self, asked: object, freeze: Freeze) -> None:
        """Give a new folder its design, or resume one that was opened with the same `asked`."""
        request = files.digest(codec.encode([asked, self.settings.cluster, self.settings.simulate]))
        path = self.folder / DESIGN
        if not path.exists():
            _refuse_foreign(self.folder)
            design, sample = freeze()
            preflight.check([self.plan(sample)], self.folder)
            scheduler_of(self.settings.cluster).check(str(self.folder))
            codec.save(path, {"asked": request, **codec.encode(design)}, exclusive=True)
        if files.read_json(path).get("asked") != request:
            message = "this folder is frozen for another file or command, and is left as it is"
            raise UserError([Problem(message, "choose another --out, or undo the change", str(self.folder))])
        if not locks.is_held(self.folder / locks.WATCHER):
            self._reopen()

    def _reopen(self) -> None:
        """Repeating the command takes up what was cancelled, or stopped by a fault or a budget."""
        codec.save(self.folder / OPTIONS, self.options)
        ended = files.read_json(self.folder / "result.json")
        if ended and ended.get("exit_code") != Exit.PASSED:
            if log := self.read_log():
                self.save_log(replace(log, resumed_at=len(log.trials)))
            (self.folder / "result.json").unlink(missing_ok=True)
        (self.folder / "cancel.json").unlink(missing_ok=True)

    def design(self, kind: type[T]) -> T:
        design = codec.load(kind, self.folder / DESIGN)
        if design is None:
            raise UserError([Problem("the design is missing", "choose another --out", str(self.folder))])
        return design

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """While another process works here, watch its rounds, and take over when it ends or dies."""
        while True:
            with locks.holding(self.folder / locks.WATCHER, wait=False) as ours:
                if ours:
                    yield
                    return
            time.sleep(0.2)
            with contextlib.suppress(UserError):  # its next round is not set up yet
                run = Run.open(self.folder / self.next_round(self.read_log() or TrialLog()))
                if run.result() is None:
                    self.say((files.read_json(self.folder / "progress.json") or {}).get("headline", ""))
                    self.watch(self.folder, run)

    @property
    def cancelled(self) -> bool:
        return (self.folder / "cancel.json").exists()

    def cancellation(self, name: str) -> Trial:
        """Stands for the trial that a cancellation kept from starting."""
        return Trial(name, "", reasons=tuple(filter(None, [codec.load(Reason, self.folder / "cancel.json")])))

    def read_log(self) -> TrialLog | None:
        return codec.load(TrialLog, self.folder / TRIALS)

    def save_log(self, log: TrialLog) -> TrialLog:
        codec.save(self.folder / TRIALS, log)
        return log

    def next_round(self, log: TrialLog) -> str:
        return f"rounds/{log.rounds + 1}"

    def in_flight(self, log: TrialLog) -> bool:
        return (self.folder / self.next_round(log) / "run.json").exists()

    def run_round(self, log: TrialLog, stages: Sequence[Stage]) -> tuple[StageResult, ...]:
        """The next round. One that was begun already is attached to."""
        settings = replace(self.settings, fail_fast=False, parent=str(self.folder))
        run = Run.create(self.folder / self.next_round(log), stages, settings)
        begun_anew = run.result() is None and run.cancellation() is None
        results = self.watch(self.folder, run).stages
        for result in results if begun_anew else ():
            if result.exit_code == Exit.CANCELLED:  # someone cancelled the job itself, and wants no other
                request_cancel(self.folder, result.reasons[0].message)
        return results

    def publish(self, report: Report, *, final: bool) -> Report:
        data = {
            **report.data,
            "exit_code": int(report.exit_code) if final else None,
            "folder": str(self.folder),
        }
        report.document.write(self.folder)
        codec.save(self.folder / ("result.json" if final else "progress.json"), data)
        if final:
            (self.folder / "progress.json").unlink(missing_ok=True)
        return replace(report, data=data)

    def check_mirror(self, mirror: Path) -> None:
        _refuse_foreign(mirror)
        if files.read_json(mirror / DESIGN) not in (None, files.read_json(self.folder / DESIGN)):
            raise UserError([Problem("this folder holds other work", "choose another --out", str(mirror))])


def _refuse_foreign(folder: Path) -> None:
    for name in ("run.json", OPTIONS, TRIALS, "rounds", "result.json", "summary.md", "report.html"):
        if (folder / name).exists() and not (folder / DESIGN).exists():
            raise UserError([Problem(f"this folder holds a {name}", "choose another --out", str(folder))])

"""The folder of an experiment or a hunt, in which each round of measurements is an ordinary run.

Its files are listed in `model.formats`.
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
from orchestrator.model import codec, formats, identity
from orchestrator.model.plan import Plan
from orchestrator.model.result import Reason, RunResult, StageResult
from orchestrator.model.stage import Stage
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.reports.document import Document
from orchestrator.runs.folder.run import Run, Settings, request_cancel
from orchestrator.runs.prepare import create, preflight
from orchestrator.runs.schedulers import scheduler_of
from orchestrator.studies.trials import Trial, TrialLog

T = TypeVar("T")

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
        return planner.plan(stage, self.settings.cluster, Host.here(), simulate=self.settings.simulate)

    def open(self, asked: object, freeze: Freeze) -> None:
        """Give a new folder its design, or resume one that was opened with the same `asked`."""
        request = identity.of_request([asked, self.settings.cluster, self.settings.simulate])
        path = formats.DESIGN.path(self.folder)
        if not path.exists():
            _refuse_foreign(self.folder)
            design, sample = freeze()
            preflight.check([self.plan(sample)], self.folder)
            scheduler_of(self.settings.cluster).check(str(self.folder))
            formats.DESIGN.save(self.folder, {"asked": request, **codec.encode(design)}, exclusive=True)
        if files.read_json(path).get("asked") != request:
            message = "this folder is frozen for another file or command, and is left as it is"
            raise UserError([Problem(message, "choose another --out, or undo the change", str(self.folder))])
        if not locks.is_held(self.folder / locks.WATCHER):
            self._reopen()

    def _reopen(self) -> None:
        """Repeating the command takes up what was cancelled, or stopped by a fault or a budget."""
        formats.STUDY_OPTIONS.save(self.folder, self.options)
        ended = files.read_json(formats.STUDY_RESULT.path(self.folder))
        if ended and ended.get("exit_code") != Exit.PASSED:
            if log := self.read_log():
                self.save_log(replace(log, resumed_at=len(log.trials)))
            formats.STUDY_RESULT.remove(self.folder)
        formats.CANCEL.remove(self.folder)

    def design(self, kind: type[T]) -> T:
        design = formats.DESIGN.load(kind, self.folder)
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
                    progress = files.read_json(formats.STUDY_PROGRESS.path(self.folder)) or {}
                    self.say(progress.get("headline", ""))
                    self.watch(self.folder, run)

    @property
    def cancelled(self) -> bool:
        return formats.CANCEL.exists(self.folder)

    def cancellation(self, name: str) -> Trial:
        """Stands for the trial that a cancellation kept from starting."""
        return Trial(name, "", reasons=tuple(filter(None, [formats.CANCEL.load(Reason, self.folder)])))

    def read_log(self) -> TrialLog | None:
        return formats.TRIALS.load(TrialLog, self.folder)

    def save_log(self, log: TrialLog) -> TrialLog:
        formats.TRIALS.save(self.folder, log)
        return log

    def next_round(self, log: TrialLog) -> str:
        return f"rounds/{log.rounds + 1}"

    def in_flight(self, log: TrialLog) -> bool:
        return formats.RUN.exists(self.folder / self.next_round(log))

    def run_round(self, log: TrialLog, stages: Sequence[Stage]) -> tuple[StageResult, ...]:
        """The next round. One that was begun already is attached to."""
        settings = replace(self.settings, fail_fast=False, parent=str(self.folder))
        run = create.from_stages(self.folder / self.next_round(log), stages, settings)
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
        if final:
            formats.STUDY_RESULT.save(self.folder, data)
            formats.STUDY_PROGRESS.remove(self.folder)
        else:
            formats.STUDY_PROGRESS.save(self.folder, data)
        return replace(report, data=data)

    def check_mirror(self, mirror: Path) -> None:
        _refuse_foreign(mirror)
        ours = files.read_json(formats.DESIGN.path(self.folder))
        if files.read_json(formats.DESIGN.path(mirror)) not in (None, ours):
            raise UserError([Problem("this folder holds other work", "choose another --out", str(mirror))])


def _refuse_foreign(folder: Path) -> None:
    records = (formats.RUN, formats.STUDY_OPTIONS, formats.TRIALS, formats.STUDY_RESULT)
    for name in (*(record.name for record in records), "rounds", "summary.md", "report.html"):
        if (folder / name).exists() and not formats.DESIGN.exists(folder):
            raise UserError([Problem(f"this folder holds a {name}", "choose another --out", str(folder))])

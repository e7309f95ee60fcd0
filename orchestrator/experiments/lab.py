"""The folder of an experiment or a hunt, in which each round of measurements is an ordinary run.

design.json    what was frozen at the start
orders.json    the cluster and the budget
ledger.json    the trials of the finished rounds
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
from orchestrator.experiments.inference import Noise
from orchestrator.experiments.ledger import Ledger, Trial
from orchestrator.experiments.pages import Page
from orchestrator.experiments.subject import Gauge
from orchestrator.history import service
from orchestrator.model import codec
from orchestrator.model.plan import CasePlan, Plan
from orchestrator.model.result import Measurement, Reason, Requests, RunResult, StageResult
from orchestrator.model.stage import Stage
from orchestrator.planning import planner
from orchestrator.runs import preflight
from orchestrator.runs.folder import Run, Settings, request_cancel
from orchestrator.schedulers import scheduler_of
from orchestrator.verdicts import judge

T = TypeVar("T")

DESIGN, ORDERS = "design.json", "orders.json"
_QUIETEST = 0.005  # a series that seems quieter is not trusted to stay so
_BASELINE_RUNS = 20


@dataclass(frozen=True)
class Report:
    page: Page
    data: dict[str, Any]
    exit_code: Exit


@dataclass(frozen=True)
class Orders:
    """What the latest command asked for. Unlike the design, it may change when the work is resumed."""

    kind: Literal["experiment", "hunt"]
    settings: Settings
    reuse: bool = True
    runs: int | None = None
    gpu_hours: float | None = None


@dataclass(frozen=True)
class Lab:
    folder: Path
    orders: Orders
    history: str | None
    say: Callable[[str], None]
    watch: Callable[[Path, Run], RunResult]  # a signal meanwhile cancels that folder

    @property
    def settings(self) -> Settings:
        return self.orders.settings

    def plan(self, stage: Stage) -> Plan:
        return planner.plan(stage, self.settings.cluster, simulate=self.settings.simulate)

    def open(self, asked: object, freeze: Callable[[], tuple[object, Stage]]) -> None:
        """Give a new folder the design that `freeze` makes, if its sample stage can run; or resume it."""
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
        codec.save(self.folder / ORDERS, self.orders)
        ended = files.read_json(self.folder / "result.json")
        if ended and ended.get("exit_code") != Exit.PASSED:
            if ledger := self.ledger():
                self.keep(replace(ledger, forgiven=len(ledger.trials)))
            (self.folder / "result.json").unlink(missing_ok=True)
        (self.folder / "cancel.json").unlink(missing_ok=True)

    def design(self, kind: type[T]) -> T:
        design = codec.load(kind, self.folder / DESIGN)
        assert design
        return design

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """While another process works here, watch its rounds, and take over when it ends or dies."""
        while True:
            with locks.holding(self.folder / locks.WATCHER, wait=False) as ours:
                if ours:
                    yield
                    return
            time.sleep(0.2)
            with contextlib.suppress(UserError):  # its next round is not set up yet
                run = Run.open(self.folder / self.next_round(self.ledger() or Ledger()))
                if run.result() is None:
                    self.say((files.read_json(self.folder / "progress.json") or {}).get("headline", ""))
                    self.watch(self.folder, run)

    @property
    def cancelled(self) -> bool:
        return (self.folder / "cancel.json").exists()

    def cancellation(self, name: str) -> Trial:
        """Stands for the trial that a cancellation kept from starting."""
        return Trial(name, "", reasons=tuple(filter(None, [codec.load(Reason, self.folder / "cancel.json")])))

    def ledger(self) -> Ledger | None:
        return codec.load(Ledger, self.folder / "ledger.json")

    def keep(self, ledger: Ledger) -> Ledger:
        codec.save(self.folder / "ledger.json", ledger)
        return ledger

    def next_round(self, ledger: Ledger) -> str:
        return f"rounds/{ledger.rounds + 1}"

    def in_flight(self, ledger: Ledger) -> bool:
        return (self.folder / self.next_round(ledger) / "run.json").exists()

    def run(self, ledger: Ledger, stages: Sequence[Stage]) -> tuple[StageResult, ...]:
        """The next round. One that was begun already is attached to."""
        settings = replace(self.settings, fail_fast=False, parent=str(self.folder))
        run = Run.create(self.folder / self.next_round(ledger), stages, settings)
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
        report.page.write(self.folder)
        files.write_json(self.folder / ("result.json" if final else "progress.json"), {"version": 1, **data})
        if final:
            (self.folder / "progress.json").unlink(missing_ok=True)
        return replace(report, data=data)

    def noise(self, stage: Stage, gauge: Gauge) -> Noise:
        plan = self.plan(stage)
        case = plan.cases[0]
        series = Measurement(case.selector, gauge.concurrency, Requests(0, 0, 0), {})
        series = replace(series, fingerprint=_fingerprint(case, gauge))
        question = (self.history, judge.blank(plan), self.settings.origin, series, gauge.metric)
        if (sigma := service.noise(*question)) is None:
            return Noise()
        runs = min(len(service.recent(*question)), _BASELINE_RUNS)
        return Noise(max(sigma, _QUIETEST), max(runs - 1, 1), known=True)

    def earlier(self, name: str, stage: Stage, gauge: Gauge) -> Trial | None:
        """The latest valid measurement in history of this tree, build, image, workload and cluster."""
        plan = self.plan(stage)
        case = plan.cases[0]
        if not (case.build or (case.image and not stage.cases[0].setup)):
            return None  # nothing on record would say what code ran
        found = service.find_measurement(
            self.history,
            cluster=plan.cluster,
            simulated=plan.simulated,
            fingerprint=_fingerprint(case, gauge),
            tree=case.source.tree,
            image=case.image,
            artifact=case.artifact,
        )
        usable = (one for one in reversed(found) if one.metrics.get(gauge.metric, 0) > 0)
        trials = (
            Trial(name, one.folder or one.run_id, one.metrics[gauge.metric], reused=True) for one in usable
        )
        return next(trials, None)


def check_mirror(mirror: Path, folder: Path) -> None:
    _refuse_foreign(mirror)
    if files.read_json(mirror / DESIGN) not in (None, files.read_json(folder / DESIGN)):
        raise UserError([Problem("this folder holds other work", "choose another --out", str(mirror))])


def _refuse_foreign(folder: Path) -> None:
    for name in ("run.json", ORDERS, "ledger.json", "rounds", "result.json", "summary.md", "report.html"):
        if (folder / name).exists() and not (folder / DESIGN).exists():
            raise UserError([Problem(f"this folder holds a {name}", "choose another --out", str(folder))])


def _fingerprint(case: CasePlan, gauge: Gauge) -> str:
    return next(load.fingerprint for load in case.loads if load.concurrency == gauge.concurrency)

"""The run folder, which is the only state that a run has.

run.json                 what was asked for
cancel.json              present once someone has cancelled the run
outage.json              present while the scheduler does not answer
stages/NAME/             stage.json and plan.json, and result.json once the stage is over
stages/NAME/attempt-N/   see model.attempt; verdict.json once it is judged
result.json              present once the run is over, beside the reports
"""

from __future__ import annotations

import dataclasses
import itertools
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestrator import files
from orchestrator.errors import Problem, UserError
from orchestrator.model import codec
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import Plan
from orchestrator.model.result import Origin, Reason, RunResult, StageResult
from orchestrator.model.stage import Case, Stage
from orchestrator.planning import planner
from orchestrator.runs import full_disk, preflight
from orchestrator.schedulers import runtime, scheduler_of


@dataclass(frozen=True)
class Settings:
    cluster: Cluster
    simulate: bool = False
    origin: Origin = field(default_factory=Origin)
    fail_fast: bool = True
    clean_env: bool = False
    recorded: bool = True  # in history
    command: str | None = None  # as it was typed
    repeat: Mapping[str, str] = field(default_factory=dict)  # the command that runs each stage again
    parent: str | None = None  # a folder whose cancel.json cancels this run too


@dataclass(frozen=True)
class Manifest:
    id: str
    created: float
    identity: str  # equal for the same command
    settings: Settings
    stages: tuple[str, ...]


@dataclass(frozen=True)
class Outage:
    since: float
    message: str


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def request_cancel(folder: Path, message: str) -> None:
    """Every watcher of the folder, or of a run that names it as its parent, acts on this."""
    codec.save(folder / "cancel.json", Reason("cancelled", "user", message), exclusive=True)


@dataclass(frozen=True)
class StageFolder:
    name: str
    path: Path

    @cached_property
    def plan(self) -> Plan:
        plan = codec.load(Plan, self.path / "plan.json")
        assert plan
        return plan

    def stage(self) -> Stage | None:
        return codec.load(Stage, self.path / "stage.json")

    def result(self) -> StageResult | None:
        return codec.load(StageResult, self.path / "result.json")

    def stop(self) -> Reason | None:
        """Why the stage did not get a job, or a further one, that it needed."""
        return codec.load(Reason, self.path / "stop.json")

    def attempt(self, number: int) -> AttemptFolder:
        return AttemptFolder(self.path / f"attempt-{number}")

    def attempts(self) -> list[AttemptFolder]:
        numbered = map(self.attempt, itertools.count(1))
        return list(itertools.takewhile(lambda attempt: (attempt.path / "job.json").exists(), numbered))


class Run:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        self.id, self.settings = manifest.id, manifest.settings
        self.stages = [StageFolder(name, path / "stages" / files.safe_name(name)) for name in manifest.stages]

    @classmethod
    def open(cls, folder: Path) -> Run:
        manifest = codec.load(Manifest, folder / "run.json")
        if manifest is None:
            raise UserError(
                [Problem("there is no run in this folder", "name a folder that `run` wrote", str(folder))]
            )
        run = cls(folder.absolute(), manifest)
        if not all((stage.path / "plan.json").exists() for stage in run.stages):
            raise UserError(
                f"the run in {folder} was interrupted while it was being set up", "repeat its command"
            )
        return run

    @classmethod
    def create(
        cls, folder: Path, stages: Sequence[Stage], settings: Settings, run_id: str | None = None
    ) -> Run:
        """Plan the stages into the folder, or attach to the same run if it is there already."""
        cluster = preflight.as_found(settings.cluster)
        plans = [planner.plan(stage, cluster, simulate=settings.simulate) for stage in stages]
        asked = [
            dataclasses.replace(stage, file=None, document={}, cases=tuple(map(_portable, stage.cases)))
            for stage in stages
        ]
        run = cls.of_plans(folder, plans, settings, run_id, asked)
        with full_disk.explained(run.path):
            for stage, place in zip(stages, run.stages, strict=True):
                _save_once(place.path / "stage.json", stage)
        return run

    @classmethod
    def of_plans(
        cls,
        folder: Path,
        plans: Sequence[Plan],
        settings: Settings,
        run_id: str | None = None,
        asked: object = None,
    ) -> Run:
        """Each step may be repeated, so the same call finishes what a killed one began."""
        folder = Path(os.path.normpath(folder.absolute()))
        identity = files.digest(
            codec.encode([asked or plans, settings.cluster, settings.simulate, settings.origin])
        )
        if not (folder / "run.json").exists():
            refuse_foreign(folder)
            scheduler_of(settings.cluster).check(str(folder))
            preflight.check(plans, folder)
        names = tuple(plan.name for plan in plans)
        with full_disk.explained(folder):
            run = cls._claim(folder, Manifest(run_id or new_id(), time.time(), identity, settings, names))
            full_disk.prepare(folder)
            runtime.install(folder, slurm=settings.cluster.scheduler == "slurm", simulator=settings.simulate)
            for plan, stage in zip(plans, run.stages, strict=True):
                _save_once(stage.path / "plan.json", plan)
        return run

    @classmethod
    def _claim(cls, folder: Path, manifest: Manifest) -> Run:
        _save_once(folder / "run.json", manifest)
        stored = codec.load(Manifest, folder / "run.json")
        if stored is None or stored.identity != manifest.identity:
            fix = "choose another --out or --run-id, or repeat that run's own command to attach to it"
            raise UserError(
                [Problem("this folder holds a different run, which is left as it is", fix, str(folder))]
            )
        return cls(folder, stored)

    def outage(self) -> Outage | None:
        return codec.load(Outage, self.path / "outage.json")

    def result(self) -> RunResult | None:
        return codec.load(RunResult, self.path / "result.json")

    def cancellation(self) -> Reason | None:
        folders = (self.path, *([Path(self.settings.parent)] if self.settings.parent else []))
        return next(filter(None, (codec.load(Reason, folder / "cancel.json") for folder in folders)), None)


def _save_once(path: Path, value: object) -> None:
    if not path.exists():
        codec.save(path, value, exclusive=True)


def _portable(case: Case) -> Case:
    """A fresh workspace has its clone elsewhere, and must still attach."""
    return dataclasses.replace(case, source=dataclasses.replace(case.source, repo=None))


def refuse_foreign(folder: Path) -> None:
    ours = ("stages", "result.json", "junit.xml", "summary.md", "metrics.csv", "report.html")
    for name in (name for name in ours if (folder / name).exists() and not (folder / "run.json").exists()):
        raise UserError(
            [Problem(f"a run would overwrite {name} in this folder", "choose another --out", str(folder))]
        )

"""What the history spares a study: learning the noise, and measuring what was measured before."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.history import service
from orchestrator.history.service import Identity
from orchestrator.model.history import Record, Series
from orchestrator.model.plan import Plan
from orchestrator.model.stage import Case, Stage
from orchestrator.runs.folder.run import Run
from orchestrator.studies.noise import QUIETEST, Noise
from orchestrator.studies.stage_under_test import Criterion
from orchestrator.studies.study import Study
from orchestrator.studies.trials import Trial


def noise(study: Study, stage: Stage, criterion: Criterion) -> Noise:
    series = _series(study.plan(stage), criterion)
    band = service.baseline_band(study.history, series, study.settings.origin.target_branch, criterion.metric)
    return Noise(max(band.noise, QUIETEST), band.runs - 1, known=True) if band else Noise()


def earlier_trials(study: Study, arms: Mapping[str, Stage], criterion: Criterion) -> list[Trial]:
    """For each arm, the latest valid measurement of its tree, build, image, workload and cluster."""
    identities = {arm: _identity(study.plan(stage), stage, criterion) for arm, stage in arms.items()}
    if len(set(identities.values())) < len(arms):
        return []  # the history cannot tell the arms apart, so one run would stand for both
    return [
        Trial(arm, str(record.folder), record.metrics[criterion.metric], reused=True)
        for arm, identity in identities.items()
        if identity and (record := service.latest_record(study.history, identity, criterion.metric))
        if _same_surroundings(record, arms[arm].cases[0])
    ]


def _same_surroundings(record: Record, wanted: Case) -> bool:
    """The history does not hold a run's `setup` and `mounts`, but its folder does."""
    if record.folder is None:
        return False
    try:
        stages = [one.stage() for one in Run.open(Path(record.folder)).stages if one.name == record.stage]
    except (UserError, OSError):
        return False
    cases = (case for stage in stages for case in stage.cases if case.selector == record.series.case)
    return any((case.setup, case.mounts) == (wanted.setup, wanted.mounts) for case in cases)


def _series(plan: Plan, criterion: Criterion) -> Series:
    case = plan.cases[0]
    load = next(load for load in case.loads if load.concurrency == criterion.concurrency)
    return Series(load.fingerprint, case.selector, load.concurrency, plan.cluster, plan.simulated)


def _identity(plan: Plan, stage: Stage, criterion: Criterion) -> Identity | None:
    case = plan.cases[0]
    if not (case.build or (case.image and not stage.cases[0].setup)):
        return None  # nothing on record would say what code ran
    fingerprint = _series(plan, criterion).fingerprint
    return Identity(fingerprint, plan.cluster, plan.simulated, case.source.tree, case.image, case.artifact)

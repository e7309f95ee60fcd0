"""One round of a hunt: its probes, each as a job of its own, or two side by side in one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.model import arms, formats
from orchestrator.runs.folder.run import Manifest
from orchestrator.studies.bisection.design import Hunt
from orchestrator.studies.bisection.names import FIXED
from orchestrator.studies.study import Study
from orchestrator.studies.trials import Trial, TrialLog, trial_of

_ARMS = ("first", "second")  # not the commits, since the history keeps a series for each arm's name


def measure(hunt: Hunt, study: Study, log: TrialLog, names: Sequence[str], *, paired: bool) -> list[Trial]:
    """Run the next round, and give its trials."""
    if begun := _begun_otherwise(hunt, study, log):
        return _each_alone(hunt, study, log, begun)
    if paired:
        return _side_by_side(hunt, study, log, names)
    return _each_alone(hunt, study, log, names)


def _each_alone(hunt: Hunt, study: Study, log: TrialLog, names: Sequence[str]) -> list[Trial]:
    results = study.run_round(log, [hunt.probe(name)[0] for name in names])
    selector = hunt.stage.cases[0].selector
    return [
        trial_of(name, study.next_round(log), result, selector, hunt.criterion)
        for name, result in zip(names, results, strict=True)
    ]


def _side_by_side(hunt: Hunt, study: Study, log: TrialLog, names: Sequence[str]) -> list[Trial]:
    by_arm = dict(zip(_ARMS, names, strict=True))
    job = arms.in_one_job({arm: hunt.probe(name)[0] for arm, name in by_arm.items()})
    trials = study.run_side_by_side(log, replace(job, name=hunt.stage_name(names)), hunt.criterion)
    return [replace(trial, name=by_arm[trial.name]) for trial in trials]


def _begun_otherwise(hunt: Hunt, study: Study, log: TrialLog) -> list[str]:
    """The single probes of a round that is in flight. The release that began it may have chosen others."""
    manifest = formats.RUN.load(Manifest, study.folder / study.next_round(log))
    if manifest is None:
        return []
    possible = [commit.sha + suffix for commit in hunt.line for suffix in ("", FIXED)]
    by_stage = {hunt.stage_name([name]): name for name in possible}
    if not all(stage in by_stage for stage in manifest.stages):
        return []
    return [by_stage[stage] for stage in manifest.stages]

"""One round of a hunt: its probes, each as a job of its own, or two side by side in one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.model import arms, formats
from orchestrator.model.stage import Stage
from orchestrator.runs.folder.run import Manifest
from orchestrator.studies.bisection.design import Hunt
from orchestrator.studies.bisection.names import FIXED
from orchestrator.studies.study import Study
from orchestrator.studies.trials import Trial, TrialLog, trial_of

_ARMS = ("first", "second")  # not the commits, since the history keeps a series for each arm's name
_SLACK = 1.1  # how much longer than the longest so far a run may take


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
    stages = {arm: hunt.probe(name)[0] for arm, name in by_arm.items()}
    trials = in_one_job(hunt, study, log, stages, hunt.stage_name(names))
    return [replace(trial, name=by_arm[trial.name]) for trial in trials]


def in_one_job(
    hunt: Hunt, study: Study, log: TrialLog, stages: Mapping[str, Stage], name: str
) -> list[Trial]:
    """Run these arms as the next round. Its trials are named after them.

    The job keeps the stage's own time limit where the runs so far show that to be enough, since twice the
    limit may be more than the partition allows.
    """
    job = replace(arms.in_one_job(stages), name=name)
    if len(stages) * _SLACK * _longest_run(study, job, log) <= hunt.stage.limits.total:
        job = replace(job, limits=hunt.stage.limits)
    return study.run_side_by_side(log, job, hunt.criterion)


def _longest_run(study: Study, job: Stage, log: TrialLog) -> float:
    """In seconds. A commit that hangs says nothing of the others, but a pair that ran out of time does."""
    plan = study.plan(job)
    gpu_hours = [trial.gpu_hours / trial.runs for trial in log.trials if trial.runs and trial.valid]
    gpu_hours += [trial.gpu_hours for trial in log.trials if trial.paired and not trial.valid]
    return max(gpu_hours, default=0) * 3600 / max(1, plan.nodes * plan.gpus_per_node)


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

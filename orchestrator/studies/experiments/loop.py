"""Takes an experiment to its answer, measuring nothing that is known or under way elsewhere."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator import locks, places
from orchestrator.model import formats, identity
from orchestrator.runs.folder.run import request_cancel
from orchestrator.studies import from_history
from orchestrator.studies.experiments import report
from orchestrator.studies.experiments.answer import Answer, unexercised, weigh
from orchestrator.studies.experiments.design import ARMS, Design
from orchestrator.studies.study import Report, Study
from orchestrator.studies.trials import Trial, TrialLog, trial_of


@dataclass(frozen=True)
class _Claim:
    """The latest experiment with one identity."""

    folder: str


def run(study: Study) -> Report:
    design, cluster = study.design(Design), study.settings.cluster
    key = identity.of_request([design.identity(), cluster, study.settings.simulate])[:24]
    claim = formats.EXPERIMENT_CLAIM.named(key).path(places.workdir(cluster.workdir) / "experiments")
    with study.locked():
        if not study.options.reuse:
            return _measure(design, study, study.read_log() or _begin(design, study, []))
        with _wait_for_twin(study, claim.with_suffix(".lock")) as waited:
            log = study.read_log() or _begin(design, study, _reusable(design, study, claim, waited))
            if not study.cancelled:
                formats.EXPERIMENT_CLAIM.named(key).save(claim.parent, _Claim(str(study.folder)))
            return _measure(design, study, log)


@contextlib.contextmanager
def _wait_for_twin(study: Study, lock: Path) -> Iterator[bool]:
    """Wait until no identical experiment is running, or this one is cancelled. Says whether one was."""
    for tries in itertools.count():
        with locks.holding(lock, wait=False) as ours:
            if ours or study.cancelled:
                yield tries > 0
                return
        if not tries:
            study.say("An identical experiment is in flight. This one joins it, and will use its runs.")
        time.sleep(0.2)


def _begin(design: Design, study: Study, trials: list[Trial]) -> TrialLog:
    return study.save_log(
        TrialLog(from_history.noise(study, design.stages["control"], design.criterion), trials=tuple(trials))
    )


def _measure(design: Design, study: Study, log: TrialLog) -> Report:
    while (answer := weigh(design, log)).next and (not study.cancelled or study.in_flight(log)):
        study.publish(_report(design, study, log, answer), final=False)
        study.say(f"Round {log.rounds + 1}: {', then '.join(answer.next)}. So far {log.cost}.")
        log = _round(design, study, log, answer.next)
    if answer.next:
        answer = replace(answer, status="censored", failure=study.cancellation(answer.next[0]))
    return study.publish(_report(design, study, log, answer), final=True)


def _round(design: Design, study: Study, log: TrialLog, arms: tuple[str, ...]) -> TrialLog:
    (stage,) = study.run_round(log, [design.job(arms)])
    every = [
        trial_of(arm, study.next_round(log), stage, design.selector(arm), design.criterion) for arm in arms
    ]
    trials = [trial for trial in every if trial.value or trial.reasons]  # the others never had their turn
    for trial in trials:
        study.say(f"  {trial.name}: {report.describe(design, trial)}")
    return study.save_log(
        log.after([replace(trial, gpu_hours=trial.gpu_hours / len(trials)) for trial in trials])
    )


def _reusable(design: Design, study: Study, claim: Path, waited: bool) -> list[Trial]:
    """The runs of the last identical experiment; else, for each arm, one from history."""
    claimed = None if study.cancelled else formats.EXPERIMENT_CLAIM.load_file(_Claim, claim)
    if claimed and (trials := list(_joined(design, study, Path(claimed.folder), waited))):
        return trials
    trials = from_history.earlier_trials(study, design.stages, design.criterion)
    # The history does not know whether the markers fired.
    return [trial for trial in trials if trial.name == "control" or not design.experiment.exercised]


def _joined(design: Design, study: Study, folder: Path, waited: bool) -> Iterator[Trial]:
    """If its process was killed, its job is still in flight, and is seen to its end from here."""
    other = replace(study, folder=folder)
    theirs, log = formats.DESIGN.load(Design, folder), other.read_log()
    if theirs is None or log is None or theirs.identity() != design.identity():
        return
    pinned = all(case.source.tree or case.image for case in study.plan(design.job(ARMS)).cases)
    if not (pinned or waited or other.in_flight(log)):
        return  # whatever is installed may have changed since
    if other.in_flight(log) and not other.cancelled:
        other.say(f"Joining the identical experiment in {other.folder}.")
        log = _round(theirs, other, log, weigh(theirs, log).next)
        if other.cancelled:
            request_cancel(study.folder, "the experiment that this one joined was cancelled")
    for trial in log.trials:
        if trial.valid or unexercised(design, trial):
            yield replace(trial, folder=str(other.folder / trial.folder), runs=0, gpu_hours=0, reused=True)


def _report(design: Design, study: Study, log: TrialLog, answer: Answer) -> Report:
    state = (design, study.plan(design.job(ARMS)), log, answer)
    return Report(report.result_document(*state), report.result_json(*state), answer.exit_code)

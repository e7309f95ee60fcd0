"""Takes an experiment to its answer, measuring nothing that is known or under way elsewhere."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator import files, locks
from orchestrator.experiments import experiment_report, wording
from orchestrator.experiments.design import ARMS, Design
from orchestrator.experiments.finding import Finding, unexercised, weigh
from orchestrator.experiments.lab import DESIGN, Lab, Report
from orchestrator.experiments.ledger import Ledger, Trial, trial_of
from orchestrator.model import codec
from orchestrator.planning import site
from orchestrator.runs.folder import request_cancel


def conduct(lab: Lab) -> Report:
    design, cluster = lab.design(Design), lab.settings.cluster
    identity = files.digest([design.identity(), codec.encode(cluster), lab.settings.simulate])
    claim = site.workdir(cluster) / "experiments" / f"{identity[:24]}.json"
    with lab.alone():
        if not lab.orders.reuse:
            return _measure(design, lab, lab.ledger() or _begin(design, lab, []))
        with _turn(lab, claim.with_suffix(".lock")) as waited:
            ledger = lab.ledger() or _begin(design, lab, _known(design, lab, claim, waited))
            if not lab.cancelled:
                files.write_json(claim, {"version": 1, "folder": str(lab.folder)})
            return _measure(design, lab, ledger)


@contextlib.contextmanager
def _turn(lab: Lab, lock: Path) -> Iterator[bool]:
    """Wait until no identical experiment is running, or this one is cancelled. Says whether one was."""
    for tries in itertools.count():
        with locks.holding(lock, wait=False) as ours:
            if ours or lab.cancelled:
                yield tries > 0
                return
        if not tries:
            lab.say("An identical experiment is in flight. This one joins it, and will use its runs.")
        time.sleep(0.2)


def _begin(design: Design, lab: Lab, trials: list[Trial]) -> Ledger:
    return lab.keep(Ledger(lab.noise(design.stages["control"], design.gauge), trials=tuple(trials)))


def _measure(design: Design, lab: Lab, ledger: Ledger) -> Report:
    while (finding := weigh(design, ledger)).next and (not lab.cancelled or lab.in_flight(ledger)):
        lab.publish(_report(design, lab, ledger, finding), final=False)
        lab.say(f"Round {ledger.rounds + 1}: {', then '.join(finding.next)}. So far {wording.cost(ledger)}.")
        ledger = _round(design, lab, ledger, finding.next)
    if finding.next:
        finding = replace(finding, status="censored", failure=lab.cancellation(finding.next[0]))
    return lab.publish(_report(design, lab, ledger, finding), final=True)


def _round(design: Design, lab: Lab, ledger: Ledger, arms: tuple[str, ...]) -> Ledger:
    (stage,) = lab.run(ledger, [design.job(arms)])
    every = [trial_of(arm, lab.next_round(ledger), stage, design.selector(arm), design.gauge) for arm in arms]
    trials = [trial for trial in every if trial.value or trial.reasons]  # the others never had their turn
    for trial in trials:
        lab.say(f"  {trial.name}: {experiment_report.describe(design, trial)}")
    return lab.keep(
        ledger.after([replace(trial, gpu_hours=trial.gpu_hours / len(trials)) for trial in trials])
    )


def _known(design: Design, lab: Lab, claim: Path, waited: bool) -> list[Trial]:
    """The runs of the last identical experiment; else, for each arm, one from history."""
    claimed = None if lab.cancelled else files.read_json(claim)
    if claimed and (trials := list(_joined(design, lab, Path(claimed["folder"]), waited))):
        return trials
    if not design.changes:
        return []  # one run would stand for both arms
    arms = ARMS[:1] if design.experiment.exercised else ARMS  # history does not know of the markers
    return [trial for arm in arms if (trial := lab.earlier(arm, design.stages[arm], design.gauge))]


def _joined(design: Design, lab: Lab, folder: Path, waited: bool) -> Iterator[Trial]:
    """If its process was killed, its job is still in flight, and is seen to its end from here."""
    other = replace(lab, folder=folder)
    theirs, ledger = codec.load(Design, folder / DESIGN), other.ledger()
    if theirs is None or ledger is None or theirs.identity() != design.identity():
        return
    pinned = all(case.source.tree or case.image for case in lab.plan(design.job(ARMS)).cases)
    if not (pinned or waited or other.in_flight(ledger)):
        return  # whatever is installed may have changed since
    if other.in_flight(ledger) and not other.cancelled:
        other.say(f"Joining the identical experiment in {other.folder}.")
        ledger = _round(theirs, other, ledger, weigh(theirs, ledger).next)
        if other.cancelled:
            request_cancel(lab.folder, "the experiment that this one joined was cancelled")
    for trial in ledger.trials:
        if trial.valid or unexercised(design, trial):
            yield replace(trial, folder=str(other.folder / trial.folder), runs=0, gpu_hours=0, reused=True)


def _report(design: Design, lab: Lab, ledger: Ledger, finding: Finding) -> Report:
    state = (design, lab.plan(design.job(ARMS)), ledger, finding)
    return Report(
        experiment_report.result_page(*state), experiment_report.result_json(*state), finding.exit_code
    )

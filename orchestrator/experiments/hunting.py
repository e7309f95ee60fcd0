"""Takes a hunt to its end, a round of probes at a time."""

from __future__ import annotations

import math
from dataclasses import replace

from orchestrator.errors import Exit
from orchestrator.experiments import hunt_report, wording
from orchestrator.experiments.hunt import Hunt, Pass, passes, short
from orchestrator.experiments.lab import Lab, Report
from orchestrator.experiments.ledger import Ledger, trial_of
from orchestrator.experiments.outcome import Outcome, sum_up
from orchestrator.reports import text

_OUTAGE = 3  # probes in a row that the infrastructure spoils


def pursue(lab: Lab) -> Report:
    hunt = lab.design(Hunt)
    with lab.alone():
        ledger = lab.ledger() or lab.keep(Ledger(lab.noise(hunt.stage, hunt.gauge)))
        while True:
            state = passes(hunt, ledger)
            stopped = None if lab.in_flight(ledger) else _stop(lab, ledger, state[-1])
            final = stopped is not None or not state[-1].advice.probes
            report = lab.publish(
                _report(hunt, lab, ledger, sum_up(hunt, ledger, state, stopped)), final=final
            )
            if final:
                return report
            ledger = _round(hunt, lab, ledger, state[-1])


def _stop(lab: Lab, ledger: Ledger, state: Pass) -> Outcome | None:
    wanted, again = len(state.advice.probes), "The same command goes on from here"
    if _is_outage(ledger):
        doubt = f"The cluster keeps failing. {wording.failure(ledger.trials[-1])}. {again}."
        return Outcome("censored", doubt=doubt, exit_code=Exit.INFRASTRUCTURE)
    if wanted and lab.cancelled:
        return Outcome("cancelled", doubt=f"{again}.", exit_code=Exit.CANCELLED)
    if wanted and (
        ledger.runs + wanted > (lab.orders.runs or math.inf)
        or not ledger.affords(wanted, lab.orders.gpu_hours)
    ):
        doubt = f"The budget is spent. {again}, with a higher --max-runs or --gpu-hours."
        return Outcome("inconclusive", doubt=doubt, exit_code=Exit.CENSORED)
    return None


def _is_outage(ledger: Ledger) -> bool:
    latest = [trial for trial in ledger.trials[ledger.forgiven :] if not trial.cancelled][-_OUTAGE:]
    return len(latest) == _OUTAGE and all(trial.unlucky for trial in latest)


def _round(hunt: Hunt, lab: Lab, ledger: Ledger, state: Pass) -> Ledger:
    advice = state.advice
    names = [state.names[position] for position in advice.probes]
    left = f"{text.count(advice.open, 'commit')} in question; " * (advice.open > 1)
    probes = f"{', '.join(map(short, names))} ({advice.why})"
    lab.say(f"Round {ledger.rounds + 1}: {probes}. {left}{wording.cost(ledger)} so far.")
    stages, fates = zip(*map(hunt.probe, names), strict=True)
    selector, trials = hunt.stage.cases[0].selector, []
    for name, carried, result in zip(names, fates, lab.run(ledger, stages), strict=True):
        trials.append(
            replace(trial_of(name, lab.next_round(ledger), result, selector, hunt.gauge), why=advice.why)
        )
        without = "".join(f"; {one.patch} does not apply here" for one in carried if one.fit == "conflict")
        lab.say(f"  {short(name)}: {hunt_report.describe(hunt, trials[-1])}{without}")
    return lab.keep(ledger.after(trials))


def _report(hunt: Hunt, lab: Lab, ledger: Ledger, outcome: Outcome) -> Report:
    state = (hunt, ledger, outcome, lab.settings.simulate)
    return Report(hunt_report.page(*state), hunt_report.as_json(*state), outcome.exit_code)

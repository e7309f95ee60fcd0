"""Takes a hunt to its end, a round of probes at a time."""

from __future__ import annotations

import math
from dataclasses import replace

from orchestrator.errors import Exit
from orchestrator.reports import text
from orchestrator.studies import from_history
from orchestrator.studies.bisection import report
from orchestrator.studies.bisection.answer import Answer, sum_up
from orchestrator.studies.bisection.design import Hunt, Pass, passes, short
from orchestrator.studies.study import Report, Study
from orchestrator.studies.trials import TrialLog, trial_of

_OUTAGE = 3  # probes in a row that the infrastructure spoils


def run(study: Study) -> Report:
    hunt = study.design(Hunt)
    with study.locked():
        log = study.read_log() or study.save_log(
            TrialLog(from_history.noise(study, hunt.stage, hunt.criterion))
        )
        while True:
            state = passes(hunt, log)
            stopped = None if study.in_flight(log) else _stop(study, log, state[-1])
            final = stopped is not None or not state[-1].advice.probes
            answer = sum_up(hunt, log, state, stopped)
            published = study.publish(_report(hunt, study, log, answer), final=final)
            if final:
                return published
            log = _round(hunt, study, log, state[-1])


def _stop(study: Study, log: TrialLog, state: Pass) -> Answer | None:
    wanted, again = len(state.advice.probes), "The same command goes on from here"
    if _is_outage(log):
        doubt = f"The cluster keeps failing. {log.trials[-1].failure}. {again}."
        return Answer("censored", doubt=doubt, exit_code=Exit.INFRASTRUCTURE)
    if wanted and study.cancelled:
        return Answer("cancelled", doubt=f"{again}.", exit_code=Exit.CANCELLED)
    if wanted and (
        log.runs + wanted > (study.options.max_runs or math.inf)
        or not log.affords(wanted, study.options.gpu_hours)
    ):
        doubt = f"The budget is spent. {again}, with a higher --max-runs or --gpu-hours."
        return Answer("inconclusive", doubt=doubt, exit_code=Exit.CENSORED)
    return None


def _is_outage(log: TrialLog) -> bool:
    latest = [trial for trial in log.trials[log.resumed_at :] if not trial.cancelled][-_OUTAGE:]
    return len(latest) == _OUTAGE and all(trial.spoilt for trial in latest)


def _round(hunt: Hunt, study: Study, log: TrialLog, state: Pass) -> TrialLog:
    advice = state.advice
    names = [state.names[position] for position in advice.probes]
    left = f"{text.count(advice.in_question, 'commit')} in question; " * (advice.in_question > 1)
    probes = f"{', '.join(map(short, names))} ({advice.why})"
    study.say(f"Round {log.rounds + 1}: {probes}. {left}{log.cost} so far.")
    stages, fates = zip(*map(hunt.probe, names), strict=True)
    selector, trials = hunt.stage.cases[0].selector, []
    for name, carried, result in zip(names, fates, study.run_round(log, stages), strict=True):
        trials.append(
            replace(trial_of(name, study.next_round(log), result, selector, hunt.criterion), why=advice.why)
        )
        without = "".join(f"; {one.patch} does not apply here" for one in carried if one.fit == "conflict")
        study.say(f"  {short(name)}: {report.describe(hunt, trials[-1])}{without}")
    return study.save_log(log.after(trials))


def _report(hunt: Hunt, study: Study, log: TrialLog, answer: Answer) -> Report:
    state = (hunt, log, answer, study.settings.simulate)
    return Report(report.document(*state), report.as_json(*state), answer.exit_code)

"""Takes a hunt to its end, a round of probes at a time."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.errors import Exit
from orchestrator.reports import text
from orchestrator.studies import history_noise, wording
from orchestrator.studies.bisection import report, rounds
from orchestrator.studies.bisection.answer import HuntAnswer, evaluate
from orchestrator.studies.bisection.design import Hunt
from orchestrator.studies.bisection.names import short
from orchestrator.studies.bisection.passes import Course, SearchPass
from orchestrator.studies.study import Report, Study, stored_contents
from orchestrator.studies.trials import TrialLog

_OUTAGE = 3  # probes in a row that the infrastructure aborts
_RESUME = "The same command goes on from here"


def run(study: Study) -> Report:
    """Measure until the search ends or something stops it. The report is written anew after each round."""
    hunt = study.design(Hunt)
    with study.locked():
        log = study.read_log()
        if log is None:
            log = study.save_log(TrialLog(history_noise.noise(study, hunt.stage, hunt.criterion)))
        while True:
            course = Course.so_far(hunt, log)
            wanted = len(course.current.next_probes)
            stopped = None if study.in_flight(log) else _reason_to_stop(study, log, wanted)
            final = stopped is not None or not wanted
            answer = evaluate(course, stopped)
            published = study.publish(_report(hunt, study, log, answer), final=final)
            if final:
                return published
            log = _run_round(hunt, study, log, course.current)


def _reason_to_stop(study: Study, log: TrialLog, wanted: int) -> HuntAnswer | None:
    """Why no round of so many probes may start: an outage, a cancellation or the budget."""
    if _is_outage(log):
        doubt = f"The cluster keeps failing. {wording.failure(log.trials[-1])}. {_RESUME}."
        return HuntAnswer("censored", doubt=doubt, exit_code=Exit.INFRASTRUCTURE)
    if not wanted:
        return None
    if study.cancelled:
        return HuntAnswer("cancelled", doubt=f"{_RESUME}.", exit_code=Exit.CANCELLED)
    max_runs = study.options.max_runs
    too_many_runs = max_runs is not None and log.runs + wanted > max_runs
    if too_many_runs or not log.affords(wanted, study.options.gpu_hours):
        doubt = f"The budget is spent. {_RESUME}, with a higher --max-runs or --gpu-hours."
        return HuntAnswer("inconclusive", doubt=doubt, exit_code=Exit.CENSORED)
    return None


def _is_outage(log: TrialLog) -> bool:
    latest = [trial for trial in log.trials[log.resumed_at :] if not trial.cancelled][-_OUTAGE:]
    return len(latest) == _OUTAGE and all(trial.aborted for trial in latest)


def _run_round(hunt: Hunt, study: Study, log: TrialLog, current: SearchPass) -> TrialLog:
    """Measure the pass's next probes."""
    study.say(_announcement(log, current))
    trials = rounds.measure(hunt, study, log, current.next_probes, paired=current.state.paired)
    for trial in trials:
        study.say(f"  {short(trial.name)}: {report.describe(hunt, trial)}")
    return study.save_log(log.with_round([replace(trial, why=current.state.why) for trial in trials]))


def _announcement(log: TrialLog, current: SearchPass) -> str:
    commits = (" beside " if current.state.paired else ", ").join(map(short, current.next_probes))
    progress = f"{wording.cost(log)} so far"
    if current.state.in_question > 1:
        progress = f"{text.count(current.state.in_question, 'commit')} in question; {progress}"
    return f"Round {log.rounds + 1}: {commits} ({current.state.why}). {progress}."


def _report(hunt: Hunt, study: Study, log: TrialLog, answer: HuntAnswer) -> Report:
    simulated = study.settings.simulate
    contents = stored_contents(study.folder)
    document = report.document(hunt, log, answer, simulated, contents)
    return Report(document, report.as_json(hunt, log, answer, simulated, contents), answer.exit_code)

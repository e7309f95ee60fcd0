"""From judged attempts to a stage's result, and from those to the run's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from orchestrator import __version__, redaction
from orchestrator.errors import InfrastructureError
from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.plan import Plan
from orchestrator.model.result import (
    Attempt,
    GateResult,
    Measurement,
    Reason,
    RunResult,
    StageResult,
    overall,
)
from orchestrator.model.stage import Gate
from orchestrator.runs.folder import full_disk
from orchestrator.runs.folder.run import Run, StageFolder
from orchestrator.verdicts import judge
from orchestrator.verdicts.gates import decide as gates

SKIPPED = "skipped"  # the code of a reason to stop that is no fault of the stage


def stored_verdict(attempt: AttemptFolder) -> StageResult | None:
    return formats.VERDICT.load(StageResult, attempt.path)


def judged(run: Run, attempt: AttemptFolder, plan: Plan, history: str | None) -> StageResult:
    """It reads every log, which can take minutes. It writes nothing, so it may be cut off anywhere."""

    def baseline(stage: StageResult, measurement: Measurement, gate: Gate) -> GateResult:
        from orchestrator.history import service

        return service.compare(history, stage, run.settings.origin, measurement, gate, run_id=run.id)

    return _charted(run, judge.judge(attempt, plan, run.settings.cluster.signatures, baseline), history)


def unjudged(attempt: AttemptFolder, plan: Plan, cancellation: Reason) -> StageResult:
    """Stands for a verdict that a cancellation could not wait for."""
    message = f"{cancellation.message}, and there was no time to read the logs"
    reason = dataclasses.replace(cancellation, message=message, advice="`stagectl judge` reads them")
    job = attempt.job()
    return dataclasses.replace(
        judge.blank(plan),
        outcome="censored",
        attempts=attempt.number,
        job_id=job.id if job else None,
        reasons=(reason,),
    )


def store_verdict(attempt: AttemptFolder, verdict: StageResult) -> StageResult:
    """The first one stands, since the history that it was compared with moves on."""
    verdict = redaction.redacted(_as_watched(attempt, verdict))
    is_first = formats.VERDICT.save(attempt.path, verdict, exclusive=True)
    return verdict if is_first else stored_verdict(attempt) or verdict


def _as_watched(attempt: AttemptFolder, result: StageResult) -> StageResult:
    """Add what only the watcher knows."""
    stop, job = attempt.stop(), attempt.job()
    if result.reasons and stop == full_disk.REASON:  # its logs are cut short, so they prove nothing
        result = dataclasses.replace(result, reasons=(full_disk.REASON,))
    if stop and job and job.id and not (job.ended or attempt.end()):
        notice = (
            f"the scheduler did not confirm the end of job {job.id}. The job stops by itself as soon as "
            "it runs, and `stagectl cancel` tries again"
        )
        result = dataclasses.replace(result, notices=(*result.notices, notice))
    return result


def _charted(run: Run, stage: StageResult, history: str | None) -> StageResult:
    """A fixed gate's metric is shown against its history too."""

    def chart(measurement: Measurement, gate: GateResult) -> GateResult:
        from orchestrator.history import service

        points = service.recent(history, stage, run.settings.origin, measurement, gate.metric, run_id=run.id)
        return dataclasses.replace(gate, history=points)

    measurements = (
        dataclasses.replace(m, gates=tuple(chart(m, g) if g.basis == "fixed" else g for g in m.gates))
        for m in stage.measurements
    )
    return dataclasses.replace(stage, measurements=tuple(measurements))


def is_marginal(stage: StageResult) -> bool:
    """Whether one more run could change the outcome."""
    results = [gate for measurement in stage.measurements for gate in measurement.gates]
    settled = stage.reasons or any(gate.decision == "regressed" and not gate.marginal for gate in results)
    return not settled and any(gate.marginal for gate in results)


def of_stage(
    run: Run, stage: StageFolder, verdicts: Sequence[StageResult], stop: Reason | None = None
) -> StageResult:
    """`stop` is why a stage that needed a job, or a further one, did not get it."""
    result = verdicts[-1] if verdicts else judge.blank(stage.plan)
    if stop:
        result = dataclasses.replace(result, outcome="censored", reasons=(stop, *result.reasons))
    result = _with_confirmation(result, [verdict for verdict in verdicts if not verdict.reasons])
    if result.reasons and result.reasons[0].code == SKIPPED:
        notices = (result.reasons[0].message, *result.notices)
        result = dataclasses.replace(result, outcome="skipped", reasons=(), checks=(), notices=notices)
    attempts = tuple(_attempt(stage.attempt(n), verdict) for n, verdict in enumerate(verdicts, 1))
    return dataclasses.replace(
        result, attempts=len(attempts), attempt_list=attempts, repeat=run.settings.repeat.get(stage.name)
    )


def _with_confirmation(last: StageResult, valid: Sequence[StageResult]) -> StageResult:
    """A figure stands where the infrastructure, or the budget, denied it a confirming run."""
    if len(valid) > 1:
        return _confirmed(valid[0], valid[-1])
    if valid and last.reasons and last.reasons[0].blame == "infrastructure":
        notice = f"the loss is marginal, and the confirming run gave no figure: {last.reasons[0].message}"
    elif is_marginal(last):
        notice = "the loss is marginal and not confirmed: the run had used up limits.confirmations"
    else:
        return last
    return dataclasses.replace(valid[0], notices=(*valid[0].notices, notice))


def _attempt(folder: AttemptFolder, verdict: StageResult) -> Attempt:
    attempt = Attempt(
        folder.number, verdict.outcome, folder.relative(), verdict.job_id, gpu_hours=verdict.gpu_hours
    )
    if not verdict.reasons:
        return attempt
    reason = verdict.reasons[0]
    if reason.code == SKIPPED:
        return dataclasses.replace(attempt, outcome="skipped", message=reason.message)
    return dataclasses.replace(attempt, code=reason.code, blame=reason.blame, message=reason.message)


def _confirmed(first: StageResult, second: StageResult) -> StageResult:
    from orchestrator.history import service

    def final(before: GateResult, after: GateResult) -> GateResult:
        return service.confirm(before, after) if before.basis == "history" else after

    measurements = (
        dataclasses.replace(after, gates=tuple(map(final, before.gates, after.gates)))
        for before, after in zip(first.measurements, second.measurements, strict=True)
    )
    return gates.decided(dataclasses.replace(second, measurements=tuple(measurements)))


def of_run(run: Run, stages: Sequence[StageResult]) -> RunResult:
    settings = run.settings
    return RunResult(
        overall(tuple(stages)), tuple(stages), run.id, settings.origin, settings.command, __version__
    )


def publish(run: Run, stages: Sequence[StageResult], history: str | None) -> RunResult:
    """result.json comes last, because it marks the run as over."""
    from orchestrator.reports.write import write_reports

    result = of_run(run, stages)
    if run.settings.recorded:
        from orchestrator.history import service

        try:
            service.record(history, result, run.path)
        except InfrastructureError as error:
            notice = (
                f"not recorded: {error.problems[0].message}; `stagectl history import` adds the run later"
            )
            result = of_run(run, [dataclasses.replace(s, notices=(*s.notices, notice)) for s in stages])
    write_reports(run.path, result)
    formats.RUN_RESULT.save(run.path, result)
    return result

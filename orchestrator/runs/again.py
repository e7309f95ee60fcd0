"""Judging a run folder again, perhaps by other rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from orchestrator.errors import UserError
from orchestrator.model import codec
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.plan import Plan
from orchestrator.model.result import GateResult, Measurement, RunResult, StageResult
from orchestrator.model.stage import Gate, Stage
from orchestrator.runs import environment, results
from orchestrator.runs.folder import Run, StageFolder
from orchestrator.verdicts import gates, judge


def judge_again(run: Run, changed: Sequence[Stage] = ()) -> RunResult:
    """Each changed stage gives its rules and gates to the run's stage of its name, or to its only one."""
    by_name = {stage.name: stage for stage in changed}
    if len(changed) == 1 and len(run.stages) == 1:
        by_name = {run.stages[0].name: changed[0]}
    if changed and not any(stage.name in by_name for stage in run.stages):
        raise UserError(f"the run has no stage {changed[0].name}", "`stagectl status` lists its stages")
    result = results.of_run(run, [_stage(run, stage, by_name.get(stage.name)) for stage in run.stages])
    return codec.decode(RunResult, environment.redact(codec.encode(result)))


def _stage(run: Run, stage: StageFolder, changed: Stage | None) -> StageResult:
    attempts, recorded = stage.attempts(), stage.result()
    if recorded and not attempts:
        return recorded
    if not recorded and not (attempts and attempts[-1].end()):
        raise UserError(f"{stage.name} has not ended", "`stagectl watch` the run first")
    plan = _with_rules(stage.plan, changed) if changed else stage.plan
    signatures = run.settings.cluster.signatures
    verdicts = [judge.judge(attempt, plan, signatures, _as_it_was(attempt)) for attempt in attempts]
    return results.of_stage(run, stage, verdicts, stage.stop())


def _with_rules(plan: Plan, stage: Stage) -> Plan:
    by_selector = {case.selector: case for case in stage.cases}
    sources = [by_selector.get(case.selector, stage.cases[0]) for case in plan.cases]
    pairs = zip(plan.cases, sources, strict=True)
    cases = (dataclasses.replace(case, evidence=new.evidence, gates=new.gates) for case, new in pairs)
    return dataclasses.replace(plan, cases=tuple(cases))


def _as_it_was(attempt: AttemptFolder) -> gates.Baseline:
    """What history said at the time, since the folder alone must give the verdict."""
    stored = results.stored_verdict(attempt)

    def baseline(stage: StageResult, measurement: Measurement, gate: Gate) -> GateResult:
        same = (
            m for m in (stored.measurements if stored else ()) if m.fingerprint == measurement.fingerprint
        )
        found = (
            g
            for m in same
            for g in m.gates
            if (m.case, g.metric, g.basis) == (measurement.case, gate.metric, "history")
        )
        return next(found, None) or gates.no_history(stage, measurement, gate)

    return baseline

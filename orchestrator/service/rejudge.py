"""Judging after the fact: a run folder, perhaps by other rules, or the logs of another harness."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import __version__, redaction
from orchestrator.errors import Problem, UserError
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.plan import Plan
from orchestrator.model.result import Origin, RunResult, StageResult, overall
from orchestrator.model.stage import Stage
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.runs.folder.run import Run, StageFolder
from orchestrator.runs.watcher import results
from orchestrator.verdicts.gates.stage import gate_stage, gates_of, stored_comparisons
from orchestrator.verdicts.harness_logs.judge import judge_harness_logs
from orchestrator.verdicts.harness_logs.layout import HarnessLogs
from orchestrator.verdicts.judge import judge_attempt


@dataclass(frozen=True)
class Changes:
    """What the command line says about the stage."""

    stage: str | None = None
    stages_dir: Path | None = None
    overlay: Path | None = None
    sets: Sequence[str] = ()

    def select(self, *names: str) -> Sequence[Stage]:
        from orchestrator.definitions.selection import Selection, select

        return select(Selection(names), self.stages_dir, self.sets, self.overlay).stages

    def applied_to(self, run: Run) -> Sequence[Stage]:
        if self.stage:
            return self.select(self.stage)
        if not (self.sets or self.overlay):
            return ()
        from orchestrator.definitions.native.documents import raise_errors
        from orchestrator.definitions.native.drafts import Draft
        from orchestrator.definitions.selection import build_all

        stored = (folder.stage() for folder in run.stages)
        stages, problems = build_all((Draft(s.document, s.name) for s in stored), self.sets, self.overlay)
        raise_errors(problems)
        return stages


def judge_run(folder: Path, changes: Changes) -> RunResult:
    """Each changed stage gives its rules and gates to the run's stage of its name, or to its only one."""
    run = Run.open(folder)
    changed = changes.applied_to(run)
    by_name = {stage.name: stage for stage in changed}
    if len(changed) == 1 and len(run.stages) == 1:
        by_name = {run.stages[0].name: changed[0]}
    if changed and not any(stage.name in by_name for stage in run.stages):
        raise UserError(f"the run has no stage {changed[0].name}", "`stagectl status` lists its stages")
    return redaction.redacted(
        results.of_run(run, [_stage(run, stage, by_name.get(stage.name)) for stage in run.stages])
    )


def judge_logs(folder: Path, changes: Changes, profile: str | None, history: str | None) -> RunResult:
    """The history is read for gates that have no reference. Nothing is recorded in it."""
    from orchestrator.definitions.native.clusters import load_cluster

    if not (found := HarnessLogs(folder)):
        fix = "name a folder that `run` wrote, or one that holds files such as gen_server_0.log"
        raise UserError([Problem("there is no run in this folder, and no harness's logs", fix, str(folder))])
    cluster = load_cluster(profile or "slurm")
    plans = [planner.plan(stage, cluster, Host.here()) for stage in _stages_of(found, changes)]
    judged = tuple(
        _gate_logs(judge_harness_logs(folder, plan, cluster.signatures), plan, history) for plan in plans
    )
    return redaction.redacted(RunResult(overall(judged), judged, stagectl=__version__))


def _stages_of(found: HarnessLogs, changes: Changes) -> Sequence[Stage]:
    fix = "give the stage that was run as --stage NAME or --stage FILE: it says what was planned"
    if changes.stage:
        stages = changes.select(changes.stage)
        if len(stages) > 1:
            raise UserError(f"{changes.stage} means {len(stages)} stages, and the logs are of one", fix)
        return stages
    if not found.selectors():
        raise UserError("nothing in the folder's names says which stage was run", fix)
    try:
        return changes.select(*found.selectors())
    except UserError as error:
        raise UserError([*error.problems, Problem("the names in the folder give no stage", fix)]) from None


def _stage(run: Run, stage: StageFolder, changed: Stage | None) -> StageResult:
    attempts, recorded = stage.attempts(), stage.result()
    if recorded and not attempts:
        return recorded
    if not recorded and not (attempts and attempts[-1].end()):
        raise UserError(f"{stage.name} has not ended", "`stagectl watch` the run first")
    plan = _with_rules(stage.plan, changed) if changed else stage.plan
    verdicts = [_rejudge_attempt(run, attempt, plan) for attempt in attempts]
    return results.of_stage(run, stage, verdicts, stage.stop(), plan=plan)


def _with_rules(plan: Plan, stage: Stage) -> Plan:
    by_selector = {case.selector: case for case in stage.cases}
    sources = [by_selector.get(case.selector, stage.cases[0]) for case in plan.cases]
    pairs = zip(plan.cases, sources, strict=True)
    cases = (dataclasses.replace(case, evidence=new.evidence, gates=new.gates) for case, new in pairs)
    return dataclasses.replace(plan, cases=tuple(cases))


def _rejudge_attempt(run: Run, attempt: AttemptFolder, plan: Plan) -> StageResult:
    """History gates keep what the history said at the time, since the folder alone must give the verdict."""
    verdict = judge_attempt(attempt, plan, run.settings.cluster.signatures)
    stored = results.stored_verdict(attempt)
    comparisons = stored_comparisons(stored, plan) if stored else {}
    changed_workload = plan.name in run.settings.changed_workloads
    return gate_stage(verdict, plan, comparisons, changed_workload=changed_workload)


def _gate_logs(verdict: StageResult, plan: Plan, history: str | None) -> StageResult:
    """Gate a harness's logs. The history is opened only for gates that have no reference."""
    gates = [(key, measured) for key, measured in gates_of(verdict, plan) if key.gate.reference is None]
    if not gates:
        return gate_stage(verdict, plan)
    from orchestrator.history import service  # SQLAlchemy is slow to import

    return gate_stage(verdict, plan, service.read_histories(history, verdict, Origin(), gates))

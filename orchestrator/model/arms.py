"""Several arms in one job. They run in turn on the same nodes, so what differs between nodes cancels out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.model.result import StageResult
from orchestrator.model.stage import Limits, Stage

# Of an experiment, of a hunt's pair, and of a narrowing.
_STUDY_ARMS = ("control", "treatment", "first", "second", "patched", "parent")


def selector(case: str, arm: str) -> str:
    """The name of an arm's case within the job."""
    return f"{case}@{arm}"


def arm_of(case: str) -> str:
    """The arm in the name of a case within the job."""
    return case.rpartition("@")[2]


def is_of_study(case: str) -> bool:
    """Whether that is the name of a case within a study's job."""
    return "@" in case and arm_of(case) in _STUDY_ARMS


def in_one_job(stages: Mapping[str, Stage]) -> Stage:
    """One stage that runs these, which are given by arm and ask for the same hardware."""
    cases = [
        replace(case, selector=selector(case.selector, arm))
        for arm, stage in stages.items()
        for case in stage.cases
    ]
    limits = [stage.limits for stage in stages.values()]
    return replace(
        next(iter(stages.values())),
        cases=tuple(cases),
        limits=Limits(
            total=sum(limit.total for limit in limits),
            startup=max(limit.startup for limit in limits),
            stall=max(limit.stall or 0 for limit in limits) or None,
            shutdown=max(limit.shutdown for limit in limits),
            precheck=max(limit.precheck or 0 for limit in limits) or None,
        ),
    )


def result_of(job: StageResult, arm: str) -> StageResult:
    """One arm's part of the job's result, with its cases under their own names again."""
    suffix = selector("", arm)
    own = {case.selector: case.selector.removesuffix(suffix) for case in job.cases}
    own = {in_job: name for in_job, name in own.items() if name != in_job}
    measurements = [replace(one, case=own[one.case]) for one in job.measurements if one.case in own]
    reasons = [reason for reason in job.reasons if reason.case is None or reason.case in own]
    if not (measurements or reasons):  # it never had its turn, because of what befell another arm
        reasons = list(job.reasons)
    checks = [check for check in job.checks if check.case is None or check.case in own]
    return replace(
        job,
        outcome="censored" if reasons else "passed",
        reasons=tuple(replace(reason, case=own.get(reason.case or "", reason.case)) for reason in reasons),
        checks=tuple(replace(check, case=own.get(check.case or "")) for check in checks),
        cases=tuple(replace(case, selector=own[case.selector]) for case in job.cases if case.selector in own),
        measurements=tuple(measurements),
    )

"""The verdict on logs that another harness left."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from orchestrator.model.cluster import Signature
from orchestrator.model.plan import Plan
from orchestrator.model.result import StageResult
from orchestrator.verdicts import judge
from orchestrator.verdicts.harness_logs.facts import HarnessFacts
from orchestrator.verdicts.harness_logs.layout import HarnessLogs


def judge_harness_logs(folder: Path, plan: Plan, site: Sequence[Signature] = ()) -> StageResult:
    """Judge the cases of a plan that left logs in the folder. `site` is the profile's signatures."""
    verdicts = []
    for case, case_logs in HarnessLogs(folder).of_cases(plan):
        facts = HarnessFacts(case, case_logs, site)
        verdicts.append(judge.judge_case(facts, [facts.allocation()]))
    judged = {verdict.result.selector for verdict in verdicts}
    notices = [f"{case.selector} left no logs here" for case in plan.cases if case.selector not in judged]
    stage = dataclasses.replace(judge.blank(plan), attempts=1, notices=tuple(notices))
    return judge.with_cases(stage, verdicts)

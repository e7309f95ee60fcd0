"""The load checks on a report alone."""

from orchestrator.engines.api import Report
from orchestrator.model.plan import CasePlan, LoadPlan
from orchestrator.model.result import Proof
from orchestrator.verdicts import checks
from orchestrator.verdicts.checks.api import Finding
from orchestrator.verdicts.facts import LoadResult


def check(load: LoadPlan, report: Report, source: Proof) -> list[Finding]:
    return checks.of_load(LoadResult(CasePlan("case", "case-1", "trtllm"), load, report, source, {}))

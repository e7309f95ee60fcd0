"""The checks that a case must pass to be valid.

To add one, write a module here whose `CHECK` is a `LoadCheck` or a `CaseCheck`, and add it to `CHECKS`. It
then judges run folders and other harnesses' logs alike. It may give a reason code of its own.

`allocation` is not in the list, because it judges the job once and not each case.
"""

from __future__ import annotations

import dataclasses

from orchestrator.verdicts.checks import (
    clean_shutdown,
    evidence_rules,
    gated_metrics,
    rates,
    requests,
    servers_alive,
    tokens,
)
from orchestrator.verdicts.checks.api import CaseCheck, Finding, LoadCheck
from orchestrator.verdicts.facts import CaseFacts, LoadResult, NoResult

# In the order in which a result lists them: first those of each load, and then those of the case.
CHECKS: list[LoadCheck | CaseCheck] = [
    requests.CHECK,
    tokens.CHECK,
    rates.CHECK,
    gated_metrics.CHECK,
    evidence_rules.CHECK,
    servers_alive.CHECK,
    clean_shutdown.CHECK,
]


def of_loads(facts: CaseFacts) -> list[Finding]:
    """Run the load checks on each load. Where a case has several, a check's name says which load it is of."""
    findings = []
    for result in facts.load_results:
        suffix = f" at {result.load.name}" if len(facts.case.loads) > 1 else ""
        for check, reason in of_load(result):
            findings.append(Finding(dataclasses.replace(check, name=check.name + suffix), reason))
    return findings


def of_case(facts: CaseFacts) -> list[Finding]:
    """Run the case checks."""
    findings: list[Finding] = []
    for check in CHECKS:
        if isinstance(check, CaseCheck):
            findings += check.decide(facts)
    return findings


def of_load(result: LoadResult | NoResult) -> list[Finding]:
    """Run the load checks on one load."""
    if isinstance(result, NoResult):
        return [requests.without_result(result)]
    findings: list[Finding] = []
    for check in CHECKS:
        if not isinstance(check, LoadCheck):
            continue
        if check.skip_after_failure and any(finding.reason for finding in findings):
            continue
        if finding := check.decide(result):
            findings.append(finding)
    return findings

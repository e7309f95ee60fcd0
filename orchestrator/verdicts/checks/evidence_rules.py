"""Check: each of the stage's evidence rules holds. The result lists one check for each."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.verdicts.checks.api import CaseCheck, Finding, failed, passed, unknown
from orchestrator.verdicts.facts import CaseFacts


def _decide(facts: CaseFacts) -> Iterator[Finding]:
    roles = {step.role for step in facts.case.steps}
    for result in facts.rule_results():
        rule, violation = result.rule, result.violation
        name = f"rule {rule.name}"
        if violation:
            fields = {"role": rule.role, "rule": rule.name, "advice": violation.advice, **result.where}
            yield failed(name, violation.code, violation.message, result.proofs, violation.blame, **fields)
        elif rule.role not in roles:
            yield unknown(name, f"this run has no {rule.role}")
        elif result.undecided:
            yield unknown(name, result.undecided)
        else:
            yield passed(name, result.found, result.proofs)


CHECK = CaseCheck(_decide)

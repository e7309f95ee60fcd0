"""A case's evidence rules against its finished logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.evidence import logs, rules
from orchestrator.evidence.patterns import Hit
from orchestrator.evidence.rules import RankLog, RuleState, Violation
from orchestrator.model.result import Proof
from orchestrator.model.stage import Rule
from orchestrator.verdicts.checks.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.record import CaseRecord


def check(record: CaseRecord) -> list[Finding]:
    rank_logs = rules.rank_logs(record.case)
    tallies = [RuleState(rule, rank_logs) for rule in record.case.evidence]
    ready, stop = record.sizes("benchmark"), record.sizes("shutdown")
    for log in rank_logs:
        windows = [
            (t, w) for t in tallies if (w := rules.window(t.rule, ready.get(log.path), stop.get(log.path)))
        ]
        for offset, block in logs.blocks(record.path(log.path)) if any(t.wants(log) for t in tallies) else ():
            windows = [(t, w) for t, w in windows if t.wants(log) and (w[1] is None or offset < w[1])]
            for tally, window in windows:
                tally.feed(log, offset, block, window)
            if not windows:
                break
    return [_finding(record, tally) for tally in tallies]


def title(rule: Rule) -> str:
    return f"rule {rule.name}"


def values(hit: Hit) -> str:
    return "".join(f", {group}={value}" for group, value in hit.groups.items())


def failure(breach: Violation, proofs: Sequence[Proof], where: Mapping[str, Any]) -> Finding:
    more = {"role": breach.rule.role, "rule": breach.rule.name, "advice": breach.advice, **where}
    return failed(title(breach.rule), breach.code, breach.message, proofs, breach.blame, **more)


def _cut_short(record: CaseRecord, tally: RuleState) -> RankLog | None:
    """A log that has lost lines since the teardown began, if those lines could break the rule."""
    sizes = record.sizes("shutdown")
    read_to_the_end = tally.logs if tally.rule.ranks == "none" or tally.rule.expect else ()
    return next(
        (log for log in read_to_the_end if logs.size(record.path(log.path)) < sizes.get(log.path, 0)), None
    )


def _finding(record: CaseRecord, tally: RuleState) -> Finding:
    rule, name = tally.rule, title(tally.rule)
    stopped_for_it = record.fault is not None and record.fault.rule == rule.name
    over = record.whole or (rule.during == "startup" and (stopped_for_it or record.phase("benchmark")))
    if breach := tally.breach or (tally.absence() if over else None):
        if not (log := breach.log):
            return failure(breach, [], {})
        proof = record.proof(log.path, breach.hit) if breach.hit else Proof(record.relative(log.path))
        return failure(breach, [proof], record.where(log.worker, log.rank or 0))
    if record.whole and (cut := _cut_short(record, tally)):
        message = f"rule {rule.name!r} cannot be decided: the log of {cut} is shorter than it was in the job"
        advice = "judge the complete run folder"
        breach = Violation(rule, "missing_marker", message, advice, blame="infrastructure")
        return failure(breach, [Proof(record.relative(cut.path))], {})
    if not tally.logs:
        return unknown(name, f"this run has no {rule.role}")
    if tally.absence() or (rule.ranks == "none" and not over):
        return unknown(name)
    if rule.ranks == "none":
        searched = [Proof(record.relative(log.path)) for log in tally.logs]
        return passed(name, f"none of the {len(tally.logs)} {rule.role} logs holds the line", searched)
    detail = f"found on {len(tally.seen)} of {len(tally.logs)} {rule.role} ranks"
    proofs = [record.proof(log.path, hit) for log, hit in tally.seen.items()]
    return passed(name, detail + values(next(iter(tally.seen.values()))), proofs)

"""A case's evidence rules against its finished logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.evidence import logs, rules
from orchestrator.evidence.patterns import Hit
from orchestrator.evidence.rules import Breach, Tally
from orchestrator.model.result import Proof
from orchestrator.model.stage import Rule
from orchestrator.verdicts.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.story import Story


def check(story: Story) -> list[Finding]:
    rank_logs = rules.rank_logs(story.case)
    tallies = [Tally(rule, rank_logs) for rule in story.case.evidence]
    ready, stop = story.sizes("benchmark"), story.sizes("shutdown")
    for log in rank_logs:
        windows = [
            (t, w) for t in tallies if (w := rules.window(t.rule, ready.get(log.path), stop.get(log.path)))
        ]
        for offset, block in logs.blocks(story.path(log.path)) if any(t.wants(log) for t in tallies) else ():
            windows = [(t, w) for t, w in windows if t.wants(log) and (w[1] is None or offset < w[1])]
            for tally, window in windows:
                tally.feed(log, offset, block, window)
            if not windows:
                break
    return [_finding(story, tally) for tally in tallies]


def title(rule: Rule) -> str:
    return f"rule {rule.name}"


def values(hit: Hit) -> str:
    return "".join(f", {group}={value}" for group, value in hit.groups.items())


def failure(breach: Breach, proofs: Sequence[Proof], where: Mapping[str, Any]) -> Finding:
    more = {"role": breach.rule.role, "rule": breach.rule.name, "advice": breach.advice, **where}
    return failed(title(breach.rule), breach.code, breach.message, proofs, breach.blame, **more)


def _finding(story: Story, tally: Tally) -> Finding:
    rule, name = tally.rule, title(tally.rule)
    stopped_for_it = story.fault is not None and story.fault.rule == rule.name
    over = story.whole or (rule.during == "startup" and (stopped_for_it or story.phase("benchmark")))
    if breach := tally.breach or (tally.absence() if over else None):
        if not (log := breach.log):
            return failure(breach, [], {})
        proof = story.proof(log.path, breach.hit) if breach.hit else Proof(story.relative(log.path))
        return failure(breach, [proof], story.where(log.worker, log.rank or 0))
    if not tally.logs:
        return unknown(name, f"this run has no {rule.role}")
    if tally.absence() or (rule.ranks == "none" and not over):
        return unknown(name)
    if rule.ranks == "none":
        searched = [Proof(story.relative(log.path)) for log in tally.logs]
        return passed(name, f"none of the {len(tally.logs)} {rule.role} logs holds the line", searched)
    detail = f"found on {len(tally.seen)} of {len(tally.logs)} {rule.role} ranks"
    proofs = [story.proof(log.path, hit) for log, hit in tally.seen.items()]
    return passed(name, detail + values(next(iter(tally.seen.values()))), proofs)

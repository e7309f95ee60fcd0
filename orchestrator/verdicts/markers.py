"""A case's evidence rules against its finished logs."""

from __future__ import annotations

from orchestrator.evidence import logs, rules
from orchestrator.evidence.rules import Breach, Tally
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


def _finding(story: Story, tally: Tally) -> Finding:
    rule = tally.rule
    name = f"rule {rule.name}"
    stopped_for_absence = story.fault is not None and story.fault.code == "missing_marker"
    phase_over = story.whole or (
        rule.during == "startup" and (stopped_for_absence or story.phase("benchmark"))
    )
    breach = tally.breach or (tally.absence() if phase_over else None)
    if breach:
        return _failure(story, tally, name, breach)
    if tally.absence() or (rule.ranks == "none" and not phase_over):
        return unknown(name)
    if rule.ranks == "none":
        return passed(name, f"none of the {len(tally.logs)} {rule.role} logs holds the line")
    values = "".join(f", {group}={value}" for group, value in next(iter(tally.seen.values())).groups.items())
    detail = f"found on {len(tally.seen)} of {len(tally.logs)} {rule.role} ranks{values}"
    return passed(name, detail, [story.proof(log.path, hit) for log, hit in tally.seen.items()])


def _failure(story: Story, tally: Tally, name: str, breach: Breach) -> Finding:
    log = breach.log
    where = {
        "role": log.role,
        "worker": log.worker,
        "rank": log.rank,
        "node": story.node_of(log.worker, log.rank),
    }
    if tally.too_slow:
        advice = "simplify the pattern: nested repeats such as (a+)+ backtrack without end"
    elif breach.hit:
        advice = "make the ranks run the intended build and settings, or correct the rule"
    else:
        advice = "the path that prints this line did not run, or the log level hides it"
    return failed(
        name,
        breach.code,
        breach.message,
        [story.proof(log.path, breach.hit)] if breach.hit else [],
        "definition" if tally.too_slow else "product",
        **where,
        log=story.relative(log.path),
        rule=tally.rule.name,
        advice=advice,
    )

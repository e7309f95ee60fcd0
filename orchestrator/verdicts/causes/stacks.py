"""What was saved before a hung case was torn down: where its ranks stood, and each role's last progress."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from orchestrator.evidence import logs
from orchestrator.evidence.rules import RankLog, listed, rank_logs
from orchestrator.model.result import Reason
from orchestrator.verdicts.record import CaseRecord

_THREAD = re.compile(r"(?m)^Thread .*\n((?:[ \t]+\S.*\n?)+)")  # as py-spy prints it: innermost first
_PARKED = re.compile(r"\((\S*/)?(threading|queue|selectors|socket|socketserver|thread)\.py:\d+\)$")
_GROUPS = 12


def attach(record: CaseRecord, reason: Reason) -> Reason:
    if reason.code not in ("deadlock", "timeout"):
        return reason
    frames = _by_frame(record) or ["no stacks: py-spy is not on the ranks' PATH, or may not trace them"]
    return dataclasses.replace(reason, excerpt=(*_last_progress(record), *frames, *reason.excerpt))


def _last_progress(record: CaseRecord) -> list[str]:
    samples = [sample for load in record.all("load")[-1:] for sample in record.all("progress", load.step)]
    if not samples:
        return []
    last = samples[-1].data or {}
    lines = [f"last progress: {last['requests']} requests done"]
    for role in sorted({step.role for step in record.case.servers if step.program.progress}):
        tokens = last["tokens"].get(role, 0)
        since = next(e.time for e in samples if (e.data or {})["tokens"].get(role, 0) == tokens)
        idle = max(samples[-1].time - since, last["idle"])
        lines.append(f"last progress: {role} at {tokens:,} tokens, {idle:.0f} s before the stop")
    return lines


def _by_frame(record: CaseRecord) -> list[str]:
    """Frames of the fewest ranks first: those are the ranks that the others wait for."""
    groups: dict[str, list[RankLog]] = {}
    for log in rank_logs(record.case):
        path = record.path(log.path).with_suffix(".stacks.txt")
        for frame in dict.fromkeys(_frames(path.read_text(errors="replace") if path.exists() else "")):
            groups.setdefault(frame, []).append(log)
    ordered = sorted(groups.items(), key=lambda group: len(group[1]))[:_GROUPS]
    return [f"stack: {logs.quote(frame)} on {listed(ranks)}" for frame, ranks in ordered]


def _frames(dump: str) -> Iterator[str]:
    """Each thread's innermost frame that is more than a wait in the standard library."""
    for stack in _THREAD.findall(dump):
        yield from [frame.strip() for frame in stack.splitlines() if not _PARKED.search(frame)][:1]

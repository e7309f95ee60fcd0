"""What was saved before a hung case was torn down: where its ranks stood, and each role's last progress."""

from __future__ import annotations

import dataclasses
import re

from orchestrator.model.result import Reason
from orchestrator.verdicts.story import Story

# In `py-spy dump`, the innermost frame stands right below its thread's heading.
_INNERMOST = re.compile(r'(?m)^Thread \S+ \((?:active|idle)[^)]*\)(?:: "MainThread")?\n +(.+)$')
_GROUPS = 12


def attach(story: Story, reason: Reason) -> Reason:
    if story.fault is None or story.fault.code not in ("deadlock", "timeout"):
        return reason
    return dataclasses.replace(reason, excerpt=(*_last_progress(story), *_by_frame(story), *reason.excerpt))


def _last_progress(story: Story) -> list[str]:
    samples = story.all("progress")
    if not samples:
        return []
    last = samples[-1].data or {}
    lines = [f"last progress: {last['requests']} requests done"]
    for role in sorted({step.role for step in story.case.servers if step.program.progress}):
        tokens = last["tokens"].get(role, 0)
        since = next(e.time for e in samples if (e.data or {})["tokens"].get(role, 0) == tokens)
        idle = max(samples[-1].time - since, last["idle"])
        lines.append(f"last progress: {role} at {tokens:,} tokens, {idle:.0f} s before the stop")
    return lines


def _by_frame(story: Story) -> list[str]:
    groups: dict[str, dict[str, list[str]]] = {}
    for step in story.case.servers:
        for rank in range(step.tasks):
            path = story.path(f"logs/{step.name}.{rank}.stacks.txt")
            text = path.read_text(errors="replace") if path.exists() else ""
            for frame in dict.fromkeys(_INNERMOST.findall(text)):
                groups.setdefault(frame, {}).setdefault(step.name, []).append(str(rank))
    return [
        f"stack: {frame} on " + "; ".join(f"{step} rank {', '.join(ranks)}" for step, ranks in steps.items())
        for frame, steps in list(groups.items())[:_GROUPS]
    ]

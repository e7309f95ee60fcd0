"""Which workers served requests during a load. The supervisor and the judge both decide by this.

Silence alone proves nothing, since a build may log in another way. A worker counts as idle only where
another shows its work by the very sign that this one lacks.

A load's part of a log also holds its warm-up, and requests that probe a worker's health. So a worker that
shows a few requests is idle too, where the rest of its role served as many as the load measures.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from orchestrator.evidence import logs, patterns
from orchestrator.evidence.patterns import Hit
from orchestrator.model.plan import CasePlan, Counter, LoadPlan, Step
from orchestrator.model.stage import WORKER_ROLES

# What uvicorn and most other HTTP servers log for each request. No plan can say whether that log is on.
ACCESS_LINE = Counter(r"POST /(?:v1/(?:chat/)?completions|generate)\b")
_ENOUGH_SPARSE_LINES = 8  # of one worker, for another that has none to have done next to nothing
_FEW = 0.25  # of an equal share of a load's requests


class LogPart(NamedTuple):
    """The bytes of a log between two offsets. None is its end."""

    path: Path
    start: int = 0
    end: int | None = None


@dataclass(frozen=True)
class Activity:
    """What one worker left during a load."""

    worker: Step
    logs: Sequence[LogPart]
    page_counts: Mapping[str, float]  # by pattern: how far each counter rose, if its page could be read

    @functools.cached_property
    def has_served(self) -> bool:
        """Whether any sign shows work."""
        return any(self.marks(sign, 1) for sign in signs(self.worker))

    def marks(self, sign: Counter, at_most: int) -> float | None:
        """How often the sign shows work. None where its page or a part of the log is missing."""
        if sign.url:
            return self.page_counts.get(sign.pattern)
        found = len(list(islice(self.lines(sign), at_most)))
        is_whole = all(logs.size(part.path) >= (part.end or 1) for part in self.logs)
        return found if found or (self.logs and is_whole) else None

    def lines(self, sign: Counter) -> Iterator[tuple[Path, Hit]]:
        """The lines in which the sign shows work."""
        pattern = patterns.compiled(sign.pattern)
        for path, start, end in self.logs:
            for offset, block in logs.blocks(path, start, end):
                if sign.iteration is None:
                    yield from ((path, hit) for hit in pattern.search(offset, block))
                elif pattern.search(offset, block, limit=1):
                    yield from ((path, hit) for hit in _passes_with_work(sign, offset, block))


class IdleWorker(NamedTuple):
    """A worker that served nothing, and the sign by which another shows that it did."""

    activity: Activity
    witness: Activity
    sign: Counter
    unmeasured: int = 0  # its requests, which a warm-up or a probe accounts for


def workers(case: CasePlan) -> list[Step]:
    """The steps of a case's workers."""
    return [step for step in case.servers if step.role in WORKER_ROLES]


def signs(worker: Step) -> list[Counter]:
    """All that may show that the worker served a request, the surest first."""
    totals = [counter for counter in worker.program.progress if not counter.is_level]
    return [*worker.program.served, *totals, ACCESS_LINE]


def idle_workers(load: LoadPlan, activities: Sequence[Activity]) -> Iterator[IdleWorker]:
    """The workers that served nothing, of the roles that the load should reach whole."""
    for activity in activities:
        if activity.worker.role not in load.reach:
            continue
        if activity.has_served:
            yield from islice(_proofs_of_being_left_out(load, activity, activities), 1)
        else:
            yield from islice(_proofs_of_idleness(activity, activities), 1)


def _proofs_of_being_left_out(
    load: LoadPlan, activity: Activity, activities: Sequence[Activity]
) -> Iterator[IdleWorker]:
    """The counts of requests in which the worker has few, and the rest of its role has the whole load."""
    role = activity.worker.role
    others = [other for other in activities if other.worker.role == role and other is not activity]
    few = int(_FEW * load.requests / (1 + len(others)))
    if not (others and few):
        return
    for sign in (*activity.worker.program.served, ACCESS_LINE):
        own = activity.marks(sign, few)
        if not own:
            continue
        if own >= few:
            return
        counts = [other.marks(sign, load.requests) or 0 for other in others]
        if sum(counts) >= load.requests:
            yield IdleWorker(activity, others[counts.index(max(counts))], sign, unmeasured=int(own))


def _proofs_of_idleness(silent: Activity, activities: Sequence[Activity]) -> Iterator[IdleWorker]:
    for sign in signs(silent.worker):
        if silent.marks(sign, 1) is None:
            continue
        needed = _ENOUGH_SPARSE_LINES if sign.is_sparse else 1
        for other in activities:
            if (
                _is_comparable(sign, silent.worker, other.worker)
                and (other.marks(sign, needed) or 0) >= needed
            ):
                yield IdleWorker(silent, other, sign)


def _is_comparable(sign: Counter, worker: Step, other: Step) -> bool:
    """Whether `worker` would show the sign as `other` does. Across roles, only a plan's promise says so."""
    if other.role == worker.role:
        return other is not worker
    is_promised = sign is not ACCESS_LINE and not sign.is_sparse
    return is_promised and any(sign.pattern == theirs.pattern for theirs in signs(other))


def _passes_with_work(sign: Counter, offset: int, block: bytes) -> Iterator[Hit]:
    for raw in block.split(b"\n"):
        line = logs.text(raw[:4096])
        if (match := re.search(sign.pattern, line)) and _shows_work(sign, match):
            yield Hit(offset, logs.quote(line), {})
        offset += len(raw) + 1


def _shows_work(sign: Counter, match: re.Match[str]) -> bool:
    """An idle engine may log passes of its loop: with no request scheduled, or before any has arrived."""
    assert sign.iteration
    for field in (sign.iteration.batch, sign.iteration.arrivals):
        if (numbers := re.search(field, match[0])) and _are_zero(numbers):
            return False
    return True


def _are_zero(match: re.Match[str]) -> bool:
    return not any(digits.strip("0") for digits in match.groups())

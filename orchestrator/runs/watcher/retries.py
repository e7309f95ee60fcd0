"""Which stages get another job: after a fault of the infrastructure, or to confirm a marginal loss."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator import files
from orchestrator.model.result import Reason, StageResult
from orchestrator.runs.folder import full_disk
from orchestrator.runs.folder.run import Run
from orchestrator.runs.watcher import results

NO_ROOM = "no-room-without-avoided-nodes"
_FREE = (NO_ROOM, full_disk.REASON.signature)  # stagectl ended these attempts itself, so they cost no retry


def needs_another(run: Run, verdicts: Sequence[StageResult]) -> bool:
    *earlier, last = verdicts
    if last.reasons:
        faults = sum(v.reasons[0].signature not in _FREE for v in verdicts if v.reasons)
        return all(root.retry for root in _roots(last)) and faults <= run.settings.cluster.limits.retries
    first_figure = all(verdict.reasons for verdict in earlier)
    return first_figure and results.is_marginal(last) and _take_confirmation(run, last.name)


def found_no_room(verdicts: Sequence[StageResult]) -> bool:
    """Whether the last attempt could not start because of the nodes that it avoided."""
    return any(reason.signature == NO_ROOM for verdict in verdicts[-1:] for reason in verdict.reasons)


def _roots(verdict: StageResult) -> list[Reason]:
    """The first reason of each case. A retry must not erase a product fault in another case."""
    return list({reason.case: reason for reason in reversed(verdict.reasons)}.values())


def _take_confirmation(run: Run, stage: str) -> bool:
    """The budget is kept as files, so that a watcher that takes over neither loses nor doubles a place."""
    for slot in range(run.settings.cluster.limits.confirmations):
        path = run.path / "confirmations" / str(slot + 1)
        if files.write_text(path, stage, exclusive=True) or path.read_text("utf-8", "replace") == stage:
            return True
    return False

"""Cancelling from outside, whether the watcher is alive, frozen or gone."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence

from orchestrator.errors import InfrastructureError, Problem, UserError
from orchestrator.runs.folder import full_disk, status
from orchestrator.runs.folder.index import Entry
from orchestrator.runs.folder.run import request_cancel
from orchestrator.runs.schedulers.api import Unreachable
from orchestrator.runs.watcher import loop as watcher
from orchestrator.service import background

_REPORTS_WAIT = 30.0
_WHY = "`stagectl cancel` was run"


class _Late(Exception):
    """The reports are not waited for any longer."""


def cancel(entries: Sequence[Entry]) -> list[str]:
    """Gives the ids of those that were live. An error in one is raised once all the others are cancelled."""
    live = [entry for entry in entries if status.state(entry.path) != "over"]
    errors: list[UserError] = []
    had_jobs: list[Entry] = []

    def each(step: Callable[[Entry], object], among: Sequence[Entry]) -> list[Entry]:
        """Gives those for which the scheduler did not answer."""
        unreached = []
        for entry in among:
            try:
                had_jobs.extend([entry] if step(entry) else [])
            except Unreachable:
                unreached.append(entry)
            except UserError as error:
                errors.append(error)
        return unreached

    unreached, deadline = each(_stop_jobs, entries), time.monotonic() + _REPORTS_WAIT
    each(lambda entry: _write_reports(entry, deadline), live)
    errors += map(_unconfirmed, each(_stop_jobs, unreached))
    raise_together(errors)
    return [entry.id for entry in entries if entry in live or entry in had_jobs]


def raise_together(errors: Sequence[UserError]) -> None:
    if errors:
        merged = UserError(dict.fromkeys(problem for error in errors for problem in error.problems))
        merged.exit_code = errors[0].exit_code
        raise merged


def _stop_jobs(entry: Entry) -> bool:
    """Of a run that is over too, which may have had to leave one behind in an outage."""
    with full_disk.explained(entry.path):
        try:
            if entry.is_study and status.state(entry.path) != "over":
                request_cancel(entry.path, _WHY)
        finally:  # even where nothing can be written
            had_jobs = [watcher.cancel(run, _WHY) for run in status.runs_of(entry)]
    return any(had_jobs)


def _write_reports(entry: Entry, deadline: float) -> None:
    """Or wait for the watcher to. One that hangs keeps the reports, but not the jobs."""

    def give_up() -> None:
        if time.monotonic() > deadline:
            raise _Late

    with contextlib.suppress(_Late):
        for run in status.runs_of(entry):
            watcher.watch(run, entry.history, give_up)
    if entry.is_study:
        background.hand_over(entry)


def _unconfirmed(entry: Entry) -> InfrastructureError:
    message = f"the scheduler does not answer, so jobs of {entry.id} may still be in its queue"
    fix = "each stops by itself as soon as it runs; repeat this command to remove them before that"
    return InfrastructureError([Problem(message, fix)])

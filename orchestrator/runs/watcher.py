"""The one loop that submits, watches and retries. Kill it at any instant, and another takes over."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import time
from collections.abc import Callable

from orchestrator import locks
from orchestrator.errors import Exit
from orchestrator.model.result import Reason, RunResult
from orchestrator.runs import results
from orchestrator.runs.folder import Run, request_cancel
from orchestrator.runs.preparation import Preparation
from orchestrator.runs.tracker import Tracker
from orchestrator.schedulers import scheduler_of
from orchestrator.schedulers.api import ENDED, Ticket, Unreachable

_EAGER_POLL = 0.25
_LONGEST_BACKOFF = 60.0
_DRAIN = 4.0  # for ended jobs to leave the queue, so that the command returns to an empty one


def watch(run: Run, history: str | None = None, on_tick: Callable[[], None] = lambda: None) -> RunResult:
    """Take the run to its end. While another process is doing so, wait for it or for its death.

    `on_tick` is called several times a second. It may raise, which leaves the jobs running.
    """
    while (result := run.result()) is None:
        with locks.holding(run.path / locks.WATCHER, wait=False) as ours:
            if ours:
                return run.result() or _Watcher(run, history, on_tick).run()
        on_tick()
        time.sleep(0.2)
    return result


def cancel(run: Run, message: str) -> None:
    """Stop the jobs at once, whatever state their watcher is in. `watch` then writes the result."""
    if run.result() is not None:
        return
    request_cancel(run.path, message)
    attempts = (attempt for stage in run.stages for attempt in stage.attempts())
    tickets = [Ticket(a, job) for a in attempts if not a.end() and (job := a.job()) and not job.ended]
    for ticket in tickets:
        ticket.attempt.save(Reason("cancelled", "user", message))
    scheduler = scheduler_of(run.settings.cluster)
    with contextlib.suppress(Unreachable):  # the watcher tries again, and each supervisor reads stop.json
        sightings = scheduler.query(tickets) if tickets else {}
        if live := [s.id for t in tickets for s in sightings.get(t.job.name, ()) if s.state not in ENDED]:
            scheduler.cancel(live)


class _Watcher:
    def __init__(self, run: Run, history: str | None, on_tick: Callable[[], None]) -> None:
        self._run, self._history, self._on_tick = run, history, on_tick
        self._scheduler = scheduler_of(run.settings.cluster)
        self._preparation = Preparation(run, watch)
        self._all = [Tracker(run, stage, history) for stage in run.stages]
        self._open = list(self._all)
        self._stop: Reason | None = None
        self._polled, self._pause, self._eager = float("-inf"), _EAGER_POLL, _EAGER_POLL
        self._submit_after, self._backoff = 0.0, 1.0

    def run(self) -> RunResult:
        for tracker in self._all:
            if tracker.result is None and (why := tracker.stage.plan.waived):
                tracker.stop(Reason(results.SKIPPED, "user", f"waived: {why}"))
        self._step()
        if self._run.settings.recorded:
            importlib.import_module("orchestrator.history.service")  # slow, and now there is time for it
        while self._open:
            time.sleep(min(0.5, 0.03 + len(self._open) / 400))
            self._step()
        self._preparation.close()
        self._drain()
        return results.publish(self._run, [t.result for t in self._all if t.result], self._history)

    def _step(self) -> None:
        self._on_tick()
        for tracker in self._open:
            tracker.advance()
        self._heed()
        self._submit()
        self._poll()

    def _heed(self) -> None:
        """Cancellation, and fail-fast: an infrastructure fault says nothing about the other stages."""
        finished = (
            tracker.result for tracker in self._open if tracker.result and self._run.settings.fail_fast
        )
        failed = next((r for r in finished if r.exit_code in (Exit.REGRESSED, Exit.CENSORED)), None)
        self._stop = self._stop or self._run.cancellation()
        if failed and not self._stop:
            self._stop = Reason(
                results.SKIPPED, "user", f"stopped by fail-fast: {failed.name} is {failed.outcome}"
            )
        if self._stop:
            for tracker in self._open:
                tracker.stop(self._stop)
        self._open = [tracker for tracker in self._open if tracker.result is None]

    def _submit(self) -> None:
        flying = [tracker for tracker in self._open if tracker.ticket and not tracker.unsent]
        jobs, gpus = len(flying), sum(tracker.gpus for tracker in flying)
        began = time.monotonic()
        for tracker in (t for t in self._open if (not t.ticket or t.unsent) and t.stopping is None):
            if not tracker.ticket and (outcome := self._preparation.outcome(tracker.stage.plan)) is not True:
                tracker.stop(outcome) if outcome else None
                continue
            if not self._submit_after <= time.monotonic() < began + 0.5 or not self._has_room(
                jobs, gpus + tracker.gpus
            ):
                return
            try:
                tracker.submit(self._scheduler)
                self._backoff = 1.0
            except Unreachable:  # one outage, so every stage waits
                self._submit_after = time.monotonic() + self._backoff
                self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
            jobs, gpus = jobs + 1, gpus + tracker.gpus
            self._polled, self._pause = time.monotonic(), min(self._pause, 1.0)

    def _has_room(self, jobs: int, gpus: int) -> bool:
        """A stage that is larger than the cap runs alone."""
        cluster, simulate = self._run.settings.cluster, self._run.settings.simulate
        machine = None if cluster.scheduler == "slurm" else (os.cpu_count() or 1) if simulate else 1
        most_jobs, most_gpus = cluster.limits.jobs or machine, cluster.limits.gpus
        return not jobs or not ((most_jobs and jobs >= most_jobs) or (most_gpus and gpus > most_gpus))

    def _poll(self) -> None:
        """One query for all jobs. The pause doubles while nothing changes, and halves when something does."""
        flying = [(tracker, tracker.ticket) for tracker in self._open if tracker.ticket]
        urgent = any(tracker.needs_news for tracker, _ in flying)
        self._eager = self._eager if urgent else 0.0
        asked = time.monotonic()
        if not flying or asked < self._polled + (min(self._eager, self._pause) if urgent else self._pause):
            return
        with contextlib.suppress(Unreachable):
            sightings = self._scheduler.query([ticket for _, ticket in flying])
            doomed = [
                id_ for t, ticket in flying for id_ in t.hear(sightings.get(ticket.job.name, ()), asked)
            ]
            if doomed:
                self._scheduler.cancel(doomed)
        changed = any(tracker.ticket and tracker.ticket.job.state != was.job.state for tracker, was in flying)
        self._pause = (
            max(1.0, self._pause / 2) if changed else min(2 * self._pause, self._scheduler.quiet_poll)
        )
        self._polled, self._eager = time.monotonic(), max(_EAGER_POLL, 1.3 * self._eager)

    def _drain(self) -> None:
        """Also cancels a second copy of a job that an unclear submission left waiting."""
        attempts = (attempt for stage in self._run.stages for attempt in stage.attempts())
        tickets = [Ticket(a, dataclasses.replace(job, id=None)) for a in attempts if (job := a.job())]
        deadline, pause = time.monotonic() + _DRAIN, 0.05
        with contextlib.suppress(Unreachable):
            while tickets and time.monotonic() < deadline:
                sightings = self._scheduler.query(tickets)
                live = [s for t in tickets for s in sightings.get(t.job.name, ()) if s.state not in ENDED]
                if not live:
                    return
                if waiting := [seen.id for seen in live if seen.state == "PENDING"]:
                    self._scheduler.cancel(waiting)
                time.sleep(pause := pause * 1.5)

"""The one loop that submits, watches and retries. Kill it at any instant, and another takes over."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from orchestrator import locks
from orchestrator.errors import Exit
from orchestrator.model.result import Reason, RunResult
from orchestrator.runs import full_disk, results
from orchestrator.runs.dispatcher import Dispatcher
from orchestrator.runs.folder import Run, request_cancel
from orchestrator.runs.preparation import Preparation
from orchestrator.runs.tracker import Tracker, waited_too_long
from orchestrator.schedulers import scheduler_of
from orchestrator.schedulers.api import Ticket, Unreachable

_JUDGING = 0.5  # seconds of it, after which signals and the scheduler get their turn
_RELEASE_WAIT = 10.0
_HISTORY = "orchestrator.history.service"


def watch(run: Run, history: str | None = None, on_tick: Callable[[], None] = lambda: None) -> RunResult:
    """Take the run to its end. While another process is doing so, wait for it or for its death.

    `on_tick` is called at least once a second. It may raise, which leaves the jobs running.
    """
    with full_disk.explained(run.path):
        while (result := run.result()) is None:
            with locks.holding(run.path / locks.WATCHER, wait=False) as ours:
                if ours:
                    return run.result() or _lead(run, history, on_tick)
            on_tick()
            time.sleep(max(0.2, _tick(len(run.stages))))
    return result


def cancel(run: Run, message: str) -> None:
    """Stop the jobs at once, whatever state their watcher is in. `watch` then writes the result."""
    tickets = [ticket for ticket in _tickets(run) if not (ticket.job.ended or ticket.attempt.end())]
    try:
        if run.result() is None:
            request_cancel(run.path, message)
            for ticket in tickets:
                ticket.attempt.save(Reason("cancelled", "user", message))
    finally:  # even where nothing can be written
        with contextlib.suppress(Unreachable):  # the watcher tries again, and each supervisor reads stop.json
            _cancel_jobs(run, tickets)


def _lead(run: Run, history: str | None, on_tick: Callable[[], None]) -> RunResult:
    try:
        with contextlib.closing(_Watcher(run, history, on_tick)) as watcher:
            return watcher.run()
    except OSError as error:
        if full_disk.is_full(error):
            _release(run)
        raise


def _release(run: Run) -> None:
    """On a full disk no job can give a result, so none may keep its GPUs."""
    tickets = [ticket for ticket in _tickets(run) if not (ticket.attempt.path / "verdict.json").exists()]
    for ticket in tickets:
        full_disk.mark(ticket.attempt)
    deadline = time.monotonic() + _RELEASE_WAIT
    with contextlib.suppress(Unreachable):
        while _cancel_jobs(run, tickets) and time.monotonic() < deadline:
            time.sleep(0.5)


def _tickets(run: Run) -> list[Ticket]:
    attempts = (attempt for stage in run.stages for attempt in stage.attempts())
    return [Ticket(attempt, job) for attempt in attempts if (job := attempt.job())]


def _cancel_jobs(run: Run, tickets: Sequence[Ticket]) -> bool:
    """Whether any had not ended. They are looked up by name, since an old id may be another job's now."""
    scheduler = scheduler_of(run.settings.cluster)
    by_name = [Ticket(attempt, dataclasses.replace(job, id=None)) for attempt, job in tickets]
    sightings = [seen for found in (scheduler.query(by_name) if tickets else {}).values() for seen in found]
    if ids := [seen.id for seen in sightings if seen.cancellable]:
        scheduler.cancel(ids)
    return not all(seen.ended for seen in sightings)


def _tick(stages: int) -> float:
    """The pause between two looks into the stages' folders."""
    return min(1.0, 0.05 + stages / 200)


class _Watcher:
    def __init__(self, run: Run, history: str | None, on_tick: Callable[[], None]) -> None:
        self._run, self._history, self._on_tick = run, history, on_tick
        self._limits = run.settings.cluster.limits
        self._dispatcher = Dispatcher(run)
        self._preparation = Preparation(run, watch)
        self._all = [Tracker(run, stage, history) for stage in run.stages]
        self._open = list(self._all)
        self._stop: Reason | None = None
        self._needs_history = run.settings.recorded

    def run(self) -> RunResult:
        for tracker in self._all:
            if tracker.result is None and (why := tracker.stage.plan.waived):
                tracker.stop(Reason(results.SKIPPED, "user", f"waived: {why}"))
        while self._open:
            self._step()
        self._preparation.close()
        self._dispatcher.drain()
        return results.publish(self._run, [t.result for t in self._all if t.result], self._history)

    def close(self) -> None:
        self._dispatcher.interrupt()

    def _step(self) -> None:
        full_disk.probe(self._run.path)
        caught_up = self._advance()
        self._on_tick()
        self._heed()
        self._open = [tracker for tracker in self._open if tracker.result is None]
        if not self._open:
            return
        self._dispatcher.poll(self._open)
        self._dispatcher.submit(self._admitted() if caught_up else ())
        if self._needs_history and not self._dispatcher.is_submitting:  # slow, and the jobs have yet to end
            self._needs_history = False
            threading.Thread(target=importlib.import_module, args=[_HISTORY], daemon=True).start()
        self._dispatcher.wait(_tick(0 if self._stop else len(self._open)) if caught_up else 0)

    def _advance(self) -> bool:
        """False if there was more to judge than one step may take."""
        deadline = time.monotonic() + _JUDGING
        for tracker in self._open:
            judging = tracker.flight
            tracker.advance()
            if judging and not tracker.flight and time.monotonic() > deadline:
                return False
        return True

    def _heed(self) -> None:
        """Stop every stage once there is a reason to. A cancellation after fail-fast hurries it."""
        reason = self._run.cancellation() or self._stop or self._fail_fast()
        if reason and reason != self._stop:
            if self._stop is None:
                self._dispatcher.interrupt()
            self._stop = reason
            for tracker in self._open:
                tracker.stop(reason)
        for tracker in self._open:
            self._dispatcher.see_off(tracker)
            if not tracker.flight and (why := reason or self._cannot_submit()):
                tracker.stop(why)

    def _fail_fast(self) -> Reason | None:
        """An infrastructure fault says nothing about the other stages."""
        finished = (tracker.result for tracker in self._open if tracker.result)
        failed = next((r for r in finished if r.exit_code in (Exit.REGRESSED, Exit.CENSORED)), None)
        if failed is None or not self._run.settings.fail_fast:
            return None
        return Reason(results.SKIPPED, "user", f"stopped by fail-fast: {failed.name} is {failed.outcome}")

    def _cannot_submit(self) -> Reason | None:
        """The stages behind a failing submission have been waiting just as long."""
        outage = self._dispatcher.submit_outage
        if outage and time.time() - outage.since > self._limits.queue:
            return waited_too_long(self._limits.queue, outage.message)
        return None

    def _admitted(self) -> Iterator[Tracker]:
        """The stages that may be submitted now, in order, so that a large one is not passed for ever."""
        flying = [tracker.gpus for tracker in self._open if tracker.flight and not tracker.needs_job]
        flying += self._dispatcher.leaving() if self._limits.jobs or self._limits.gpus else []
        jobs, gpus = len(flying), sum(flying)
        for tracker in self._open:
            if tracker.needs_job and (tracker.flight or self._is_prepared(tracker)):
                jobs, gpus = jobs + 1, gpus + tracker.gpus
                if jobs > 1 and self._exceeds_caps(jobs, gpus):  # a stage larger than the cap runs alone
                    return
                yield tracker

    def _is_prepared(self, tracker: Tracker) -> bool:
        outcome = self._preparation.outcome(tracker.stage.plan)
        if isinstance(outcome, Reason):
            tracker.stop(outcome)
        return outcome is True

    def _exceeds_caps(self, jobs: int, gpus: int) -> bool:
        """This machine has no queue: its GPUs serve one stage at a time, and each core one simulation."""
        most = self._limits.jobs
        if most is None and self._run.settings.cluster.scheduler == "local":
            most = (os.cpu_count() or 1) if self._run.settings.simulate else 1
        return jobs > (most or jobs) or gpus > (self._limits.gpus or gpus)

"""The one loop that submits, watches and retries. Kill it at any instant, and another takes over."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from orchestrator import locks, threads
from orchestrator.errors import Exit, UserError
from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.result import Reason, RunResult, StageResult
from orchestrator.runs.folder import full_disk
from orchestrator.runs.folder.run import Run, request_cancel
from orchestrator.runs.prepare.preparation import Preparation
from orchestrator.runs.schedulers import scheduler_of
from orchestrator.runs.schedulers.api import JobHandle, JobState, Unreachable
from orchestrator.runs.watcher import results
from orchestrator.runs.watcher.dispatcher import Dispatcher
from orchestrator.runs.watcher.tracker import Tracker, waited_too_long

_JUDGING = 0.5  # seconds of it, after which signals and the scheduler get their turn
_PULSE = 0.5  # within one long verdict, signals get their turn so often
_CANCEL_FIRST, _VERDICT_WAIT = 1.5, 8.0  # after a cancellation: when long verdicts go on, and until when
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


def cancel(run: Run, message: str) -> bool:
    """Stop the jobs at once, whatever state their watcher is in, and say whether there were any.

    `watch` then writes the result. Raises Unreachable, after which each supervisor still reads stop.json.
    """
    attempts = _attempts_without(run, formats.END)
    try:
        if not run.is_over():
            request_cancel(run.path, message)
            for attempt in attempts:
                attempt.save_stop(Reason("cancelled", "user", message))
    finally:  # even where nothing can be written
        found = _cancel_jobs(run, attempts)
    return any(seen.cancellable for seen in found)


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
    attempts = _attempts_without(run, formats.VERDICT)
    for attempt in attempts:
        full_disk.mark(attempt)
    deadline = time.monotonic() + _RELEASE_WAIT
    with contextlib.suppress(Unreachable):
        while not all(seen.ended for seen in _cancel_jobs(run, attempts)) and time.monotonic() < deadline:
            time.sleep(0.5)


def _attempts_without(run: Run, file: formats.Format) -> list[AttemptFolder]:
    return [one for stage in run.stages for one in stage.attempts() if not file.exists(one.path)]


def _cancel_jobs(run: Run, attempts: Sequence[AttemptFolder]) -> list[JobState]:
    """Gives the jobs as it found them: by name, since an old id may be another job's now."""
    tickets = []
    for attempt in attempts:
        with contextlib.suppress(UserError):  # one damaged file must not keep the other jobs alive
            if (job := attempt.job()) and not job.ended:
                tickets.append(JobHandle(attempt, dataclasses.replace(job, id=None)))
    scheduler = scheduler_of(run.settings.cluster)
    sightings = [seen for found in (scheduler.query(tickets) if tickets else {}).values() for seen in found]
    if ids := [seen.id for seen in sightings if seen.cancellable]:
        scheduler.cancel(ids)
    return sightings


def _tick(stages: int) -> float:
    """The pause between two looks into the stages' folders."""
    return min(1.0, 0.05 + stages / 200)


class _Cancelled(BaseException):
    """Cuts a verdict off."""


@contextlib.contextmanager
def _pulsing(pulse: Callable[[], None]) -> Iterator[None]:
    """Call `pulse`, which may raise, in the middle of long work.

    The judge cannot have a thread instead: only the main one can stop a pattern that backtracks for ever.
    """
    if threading.current_thread() is not threading.main_thread():  # a build, which is quick to judge
        yield
        return

    def on_alarm(*_: object) -> None:
        if working:
            pulse()
            signal.setitimer(signal.ITIMER_REAL, _PULSE)

    working, previous = True, signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, _PULSE)
    try:
        yield
    finally:
        working = False  # or a last alarm could set the timer again
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class _Watcher:
    def __init__(self, run: Run, history: str | None, on_tick: Callable[[], None]) -> None:
        self._run, self._history, self._on_tick = run, history, on_tick
        self._limits = run.settings.cluster.limits
        self._dispatcher = Dispatcher(run)
        self._preparation = Preparation(run, watch)
        self._all = [Tracker(run, stage) for stage in run.stages]
        self._open = list(self._all)
        self._stop: Reason | None = None
        self._cancelled: float | None = None  # when this watcher acted on a cancellation
        self._postponed: set[Tracker] = set()  # their verdicts were cut off by it
        self._needs_history = run.settings.recorded

    def run(self) -> RunResult:
        for tracker in self._all:
            if tracker.result is None and (why := tracker.stage.outline.waived):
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
        self._apply_stop()
        self._open = [tracker for tracker in self._open if tracker.result is None]
        if not self._open:
            return
        self._dispatcher.poll(self._open)
        self._dispatcher.submit(self._admitted() if caught_up else ())
        if self._needs_history and not self._dispatcher.is_submitting:  # slow, and the jobs have yet to end
            self._needs_history = False
            threads.start(lambda: importlib.import_module(_HISTORY))
        self._dispatcher.wait(_tick(len(self._open) // (5 if self._stop else 1)) if caught_up else 0)

    def _advance(self) -> bool:
        """False if there was more to judge than one step may take."""
        deadline = time.monotonic() + _JUDGING
        for tracker in self._open:
            if (attempt := tracker.ended_attempt()) and (verdict := self._verdict(tracker, attempt)):
                tracker.conclude(verdict)
                if time.monotonic() > deadline:
                    return False
        return True

    def _verdict(self, tracker: Tracker, attempt: AttemptFolder) -> StageResult | None:
        """None where it has to wait until the jobs are cancelled."""
        if tracker in self._postponed and self._since_cancelled() < _CANCEL_FIRST:
            return None
        plan = tracker.stage.plan
        try:
            with _pulsing(self._pulse):
                return results.judged(self._run, attempt, plan, self._history)
        except _Cancelled:
            if self._cancelled and self._stop:
                return results.unjudged(attempt, plan, self._stop)
            self._postponed.add(tracker)
            self._apply_stop()
            self._dispatcher.poll(self._open)
            return None

    def _pulse(self) -> None:
        self._on_tick()
        if self._since_cancelled() > _VERDICT_WAIT if self._cancelled else self._run.cancellation():
            raise _Cancelled

    def _since_cancelled(self) -> float:
        return time.monotonic() - self._cancelled if self._cancelled else 0

    def _apply_stop(self) -> None:
        """Stop every stage once there is a reason to. A cancellation after fail-fast hurries it."""
        if cancellation := self._run.cancellation():
            self._cancelled = self._cancelled or time.monotonic()
        reason = cancellation or self._stop or self._fail_fast()
        if reason and reason != self._stop:
            if self._stop is None:
                self._dispatcher.interrupt()
            self._stop = reason
            for tracker in self._open:
                tracker.stop(reason)
        for tracker in self._open:
            self._dispatcher.take_judged(tracker)
            if not tracker.live and (why := reason or self._cannot_submit()):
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
        active = [tracker.gpus for tracker in self._open if tracker.live and not tracker.needs_job]
        active += self._dispatcher.gpus_leaving() if self._limits.jobs or self._limits.gpus else []
        jobs, gpus = len(active), sum(active)
        for tracker in self._open:
            if tracker.needs_job and (tracker.live or self._is_prepared(tracker)):
                jobs, gpus = jobs + 1, gpus + tracker.gpus
                if jobs > 1 and self._exceeds_caps(jobs, gpus):  # a stage larger than the cap runs alone
                    return
                yield tracker

    def _is_prepared(self, tracker: Tracker) -> bool:
        outcome = self._preparation.outcome(tracker.stage)
        if isinstance(outcome, Reason):
            tracker.stop(outcome)
        return outcome is True

    def _exceeds_caps(self, jobs: int, gpus: int) -> bool:
        """This machine has no queue: its GPUs serve one stage at a time, and each core one simulation."""
        most = self._limits.jobs
        if most is None and self._run.settings.cluster.scheduler == "local":
            most = (os.cpu_count() or 1) if self._run.settings.simulate else 1
        return jobs > (most or jobs) or gpus > (self._limits.gpus or gpus)

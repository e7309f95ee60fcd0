"""The watcher's dealings with the scheduler: when to submit, ask and cancel.

Each call runs in a thread, and its answer is taken in by the watcher's own. So a controller that hangs keeps
neither a signal nor a job's recorded end waiting.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import queue
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from orchestrator import threads
from orchestrator.model import formats
from orchestrator.runs import environment
from orchestrator.runs.folder.run import Outage, Run
from orchestrator.runs.schedulers import scheduler_of
from orchestrator.runs.schedulers.api import JobHandle, JobState, Refused, Unreachable
from orchestrator.runs.watcher.tracker import LiveAttempt, Tracker

T = TypeVar("T")
Sightings = Mapping[str, Sequence[JobState]]

_EAGER_POLL, _FIRST_POLL, _BUSY_POLL = 0.2, 1.0, 10.0
_LONGEST_BACKOFF = 30.0
_SLOW_SBATCH = 5.0  # after which one whose job has been found is not waited for
_LINGERING = 10.0  # a job that is still running so long after its verdict is cancelled
_DRAIN, _DRAIN_SILENCE = 5.0, 1.0


class _Leaving(NamedTuple):
    """The job of a judged attempt, until the scheduler lists it no more."""

    ticket: JobHandle
    gpus: int
    since: float


class _Pace:
    """Pauses double, from a second to the scheduler's longest. News that is needed is asked for sooner."""

    def __init__(self, longest: float) -> None:
        self._longest, self._pause, self._eager = longest, _FIRST_POLL, _EAGER_POLL
        self._urgent: set[str] = set()
        self.last = float("-inf")

    def is_due(self, urgent: set[str]) -> bool:
        if urgent - self._urgent:
            self._eager = _EAGER_POLL
        self._urgent = urgent
        return time.monotonic() >= self.last + (min(self._eager, self._pause) if urgent else self._pause)

    def answered(self, *, changed: bool) -> None:
        self.last, self._eager = time.monotonic(), 1.3 * self._eager
        self._pause = min(2 * self._pause, self._longest, _BUSY_POLL if changed else self._longest)


class Dispatcher:
    def __init__(self, run: Run) -> None:
        self._run, self._scheduler = run, scheduler_of(run.settings.cluster)
        self._env = environment.for_job(run.settings.cluster, clean=run.settings.clean_env)
        self._calls: set[str] = set()  # at most one of each kind at a time
        self._answers: queue.Queue[tuple[str, Callable[[], None]]] = queue.Queue()
        self._waiting: collections.deque[Tracker] = collections.deque()
        self._sending: LiveAttempt | None = None
        self._submit_after, self._backoff = 0.0, 1.0
        self._pace = _Pace(self._scheduler.quiet_poll)
        self._leaving: dict[str, _Leaving] = {}
        self._unwanted: set[str] = set()
        self._outages: dict[str, Outage] = {}  # by kind of call
        formats.OUTAGE.remove(run.path)

    @property
    def is_submitting(self) -> bool:
        return "submit" in self._calls

    @property
    def submit_outage(self) -> Outage | None:
        return self._outages.get("submit")

    def wait(self, seconds: float) -> None:
        """Take in the answers that come within that time."""
        deadline = time.monotonic() + seconds
        while self._take_answer(deadline - time.monotonic()) and time.monotonic() < deadline:
            pass

    def interrupt(self) -> None:
        self._waiting.clear()
        self._scheduler.interrupt()

    def submit(self, trackers: Iterable[Tracker]) -> None:
        """In turn. They take the place of those that were still waiting for theirs."""
        self._waiting = collections.deque(trackers)
        self._submit_next()

    def _submit_next(self) -> None:
        while self._waiting and not self.is_submitting and time.monotonic() >= self._submit_after:
            tracker = self._waiting.popleft()
            if tracker.needs_job and (live := tracker.begin_sending()):
                self._sending = live
                work = functools.partial(self._scheduler.submit, live.ticket, tracker.stage.plan, self._env)
                self._call("submit", work, functools.partial(self._submitted, tracker, live))

    def _submitted(self, tracker: Tracker, live: LiveAttempt, answer: Future[str]) -> None:
        said: str | Refused | Unreachable
        try:
            said = answer.result()
        except (Refused, Unreachable) as error:
            said = error
        tracker.sent(live, said)
        if live is not tracker.live:  # it was given up while sbatch hung, so its job may be new
            self._see_out(live.ticket, tracker.gpus)
        if isinstance(said, Unreachable) and live is tracker.live and not live.job.id:
            self._submit_after = time.monotonic() + self._backoff  # one outage, so every stage waits
            self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
            self._note("submit", said)
        else:
            self._submissions_work()
        self._submit_next()

    def _submissions_work(self) -> None:
        self._submit_after, self._backoff = 0.0, 1.0
        self._note("submit", None)

    def take_judged(self, tracker: Tracker) -> None:
        """Take over the jobs of the attempts that have been judged."""
        while tracker.judged:
            self._see_out(tracker.judged.pop(), tracker.gpus)

    def _see_out(self, ticket: JobHandle, gpus: int) -> None:
        """It is asked for by name alone, which spares the accounting: its fate is of no interest."""
        by_name = JobHandle(ticket.attempt, dataclasses.replace(ticket.job, id=None))
        self._leaving[ticket.job.name] = _Leaving(by_name, gpus, time.monotonic())

    def gpus_leaving(self) -> list[int]:
        """The GPUs of each job whose supervisor has only just ended."""
        return [leaving.gpus for leaving in self._leaving.values() if time.monotonic() - leaving.since < 1]

    def poll(self, trackers: Sequence[Tracker]) -> None:
        """Cancel what is unwanted, and when it is time, ask about all jobs in one query."""
        active = [(tracker, tracker.live) for tracker in trackers if tracker.live]
        self._unwanted.update(*(live.take_unwanted() for _, live in active))
        self._cancel()
        if self.submit_outage and all(tracker.live and tracker.live.job.id for tracker in trackers):
            self._submissions_work()  # the stages that failed to get a job have given up
        if not active and not self._leaving:
            self._pace.last = time.monotonic()
        elif self._pace.is_due({live.job.name for tracker, live in active if tracker.needs_query}):
            self._query(active)

    def _query(self, active: Sequence[tuple[Tracker, LiveAttempt]]) -> None:
        if "query" not in self._calls:
            leaving = list(self._leaving.values())
            tickets = [live.ticket for _, live in active] + [one.ticket for one in leaving]
            then = functools.partial(self._queried, active, leaving, time.monotonic())
            self._call("query", functools.partial(self._scheduler.query, tickets), then)

    def _queried(
        self,
        active: Sequence[tuple[Tracker, LiveAttempt]],
        leaving: Sequence[_Leaving],
        asked: float,
        answer: Future[Sightings],
    ) -> None:
        try:
            sightings = answer.result()
        except Unreachable as error:
            self._note("query", error)
            self._pace.answered(changed=False)
            return
        self._note("query", None)
        before = [live.job.state for _, live in active]
        for tracker, live in active:
            tracker.observe(live, sightings.get(live.job.name, ()), asked)
        for one in leaving:
            self._sweep(one, sightings.get(one.ticket.job.name, ()))
        self._pace.answered(changed=before != [live.job.state for _, live in active])
        if (last := self._sending) and any(seen.id for seen in sightings.get(last.job.name, ())):
            self._submissions_work()  # whatever sbatch said, or has yet to say
            if last.sending and asked - last.sending > _SLOW_SBATCH:
                self._scheduler.interrupt()

    def _sweep(self, leaving: _Leaving, sightings: Sequence[JobState]) -> None:
        """A job that is on its way out is left to go, so that the accounting shows how it ended."""
        if all(seen.ended for seen in sightings):
            if self._leaving.get(leaving.ticket.job.name) is leaving:  # else sbatch has answered since
                del self._leaving[leaving.ticket.job.name]
            return
        attempt = leaving.ticket.attempt
        claim = attempt.claim() if attempt.end() and time.monotonic() - leaving.since < _LINGERING else None
        self._unwanted |= {s.id for s in sightings if s.cancellable and not (claim and s.id == claim.job_id)}

    def _cancel(self) -> None:
        def done(answer: Future[None]) -> None:
            with contextlib.suppress(Unreachable):  # the next query finds the jobs again
                answer.result()

        if self._unwanted and "cancel" not in self._calls:
            # The youngest first, or queued jobs would start on the nodes that older ones give up.
            ids, self._unwanted = sorted(self._unwanted, key=lambda id_: (len(id_), id_), reverse=True), set()
            self._call("cancel", functools.partial(self._scheduler.cancel, ids), done)

    def drain(self) -> None:
        """Wait a little for the last jobs to leave the queue, unless the scheduler is silent."""
        deadline, pause = time.monotonic() + _DRAIN, 0.05
        while self._leaving and time.monotonic() < deadline:
            self._query([])
            while "query" in self._calls and self._take_answer(_DRAIN_SILENCE):
                pass
            if "query" in self._calls or "query" in self._outages:
                break
            self._cancel()
            self.wait((pause := 1.5 * pause) if self._leaving else 0)
        formats.OUTAGE.remove(self._run.path)

    def _note(self, kind: str, error: Exception | None) -> None:
        """Keep outage.json true, for those who watch."""
        if error and kind not in self._outages:
            self._outages[kind] = Outage(time.time(), str(error))
        elif error or not self._outages.pop(kind, None):
            return
        if self._outages:
            formats.OUTAGE.save(self._run.path, next(iter(self._outages.values())))
        else:
            formats.OUTAGE.remove(self._run.path)

    def _call(self, kind: str, work: Callable[[], T], then: Callable[[Future[T]], None]) -> None:
        self._calls.add(kind)
        threads.start(work).add_done_callback(lambda done: self._answers.put((kind, lambda: then(done))))

    def _take_answer(self, seconds: float) -> bool:
        try:
            kind, then = self._answers.get(timeout=max(0, seconds))
        except queue.Empty:
            return False
        self._calls.discard(kind)
        then()
        return True

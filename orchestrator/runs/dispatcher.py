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
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from orchestrator.model import codec
from orchestrator.runs import environment
from orchestrator.runs.folder import Outage, Run
from orchestrator.runs.tracker import Flight, Tracker
from orchestrator.schedulers import scheduler_of
from orchestrator.schedulers.api import Refused, Sighting, Ticket, Unreachable

T = TypeVar("T")
Sightings = Mapping[str, Sequence[Sighting]]

_EAGER_POLL, _FIRST_POLL, _BUSY_POLL = 0.2, 1.0, 10.0
_LONGEST_BACKOFF = 30.0
_SLOW_SBATCH = 5.0  # after which one whose job has been found is not waited for
_LINGERING = 10.0  # a job that is still running so long after its verdict is cancelled
_DRAIN, _DRAIN_SILENCE = 5.0, 1.0


class _Landed(NamedTuple):
    """The job of a judged attempt, until the scheduler lists it no more."""

    ticket: Ticket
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
        self._answers: queue.SimpleQueue[tuple[str, Callable[[], None]]] = queue.SimpleQueue()
        self._line: collections.deque[Tracker] = collections.deque()
        self._sending: Flight | None = None
        self._submit_after, self._backoff = 0.0, 1.0
        self._pace = _Pace(self._scheduler.quiet_poll)
        self._landed: dict[str, _Landed] = {}
        self._unwanted: set[str] = set()
        self._outages: dict[str, Outage] = {}  # by kind of call
        (run.path / "outage.json").unlink(missing_ok=True)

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
        self._line.clear()
        self._scheduler.interrupt()

    def submit(self, trackers: Iterable[Tracker]) -> None:
        """In turn. They take the place of those that were still waiting for theirs."""
        self._line = collections.deque(trackers)
        self._submit_next()

    def _submit_next(self) -> None:
        while self._line and not self.is_submitting and time.monotonic() >= self._submit_after:
            tracker = self._line.popleft()
            if tracker.needs_job and (flight := tracker.begin_sending()):
                self._sending = flight
                work = functools.partial(self._scheduler.submit, flight.ticket, tracker.stage.plan, self._env)
                self._call("submit", work, functools.partial(self._submitted, tracker, flight))

    def _submitted(self, tracker: Tracker, flight: Flight, answer: Future[str]) -> None:
        said: str | Refused | Unreachable
        try:
            said = answer.result()
        except (Refused, Unreachable) as error:
            said = error
        tracker.sent(flight, said)
        if isinstance(said, Unreachable) and flight is tracker.flight and not flight.job.id:
            self._submit_after = time.monotonic() + self._backoff  # one outage, so every stage waits
            self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
            self._note("submit", said)
        else:
            self._submissions_work()
        self._submit_next()

    def _submissions_work(self) -> None:
        self._submit_after, self._backoff = 0.0, 1.0
        self._note("submit", None)

    def see_off(self, tracker: Tracker) -> None:
        """Take over the jobs of the attempts that have been judged."""
        while tracker.landed:
            attempt, job = tracker.landed.pop()
            by_name = Ticket(attempt, dataclasses.replace(job, id=None))  # its fate is of no interest
            self._landed[job.name] = _Landed(by_name, tracker.gpus, time.monotonic())

    def leaving(self) -> list[int]:
        """The GPUs of each job whose supervisor has only just ended."""
        return [landed.gpus for landed in self._landed.values() if time.monotonic() - landed.since < 1]

    def poll(self, trackers: Sequence[Tracker]) -> None:
        """Cancel what is unwanted, and when it is time, ask about all jobs in one query."""
        flying = [(tracker, tracker.flight) for tracker in trackers if tracker.flight]
        self._unwanted.update(*(flight.take_unwanted() for _, flight in flying))
        self._cancel()
        if not flying and not self._landed:
            self._pace.last = time.monotonic()
        elif self._pace.is_due({flight.job.name for tracker, flight in flying if tracker.needs_news}):
            self._query(flying)

    def _query(self, flying: Sequence[tuple[Tracker, Flight]]) -> None:
        if "query" not in self._calls:
            landed = list(self._landed.values())
            tickets = [flight.ticket for _, flight in flying] + [one.ticket for one in landed]
            then = functools.partial(self._heard, flying, landed, time.monotonic())
            self._call("query", functools.partial(self._scheduler.query, tickets), then)

    def _heard(
        self,
        flying: Sequence[tuple[Tracker, Flight]],
        landed: Sequence[_Landed],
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
        before = [flight.job.state for _, flight in flying]
        for tracker, flight in flying:
            tracker.hear(flight, sightings.get(flight.job.name, ()), asked)
        for one in landed:
            self._sweep(one, sightings.get(one.ticket.job.name, ()))
        self._pace.answered(changed=before != [flight.job.state for _, flight in flying])
        if (last := self._sending) and any(seen.id for seen in sightings.get(last.job.name, ())):
            self._submissions_work()  # whatever sbatch said, or has yet to say
            if last.sending and asked - last.sending > _SLOW_SBATCH:
                self._scheduler.interrupt()

    def _sweep(self, landed: _Landed, sightings: Sequence[Sighting]) -> None:
        """A job that is on its way out is left to go, so that the accounting shows how it ended."""
        if all(seen.ended for seen in sightings):
            del self._landed[landed.ticket.job.name]
            return
        attempt = landed.ticket.attempt
        claim = attempt.claim() if attempt.end() and time.monotonic() - landed.since < _LINGERING else None
        self._unwanted |= {s.id for s in sightings if s.cancellable and not (claim and s.id == claim.job_id)}

    def _cancel(self) -> None:
        def done(answer: Future[None]) -> None:
            with contextlib.suppress(Unreachable):  # the next query finds the jobs again
                answer.result()

        if self._unwanted and "cancel" not in self._calls:
            # The youngest first, or queued jobs would start on the nodes that older ones give up.
            ids, self._unwanted = sorted(self._unwanted, key=int, reverse=True), set()
            self._call("cancel", functools.partial(self._scheduler.cancel, ids), done)

    def drain(self) -> None:
        """Wait a little for the last jobs to leave the queue, unless the scheduler is silent."""
        deadline, pause = time.monotonic() + _DRAIN, 0.05
        while self._landed and time.monotonic() < deadline:
            self._query([])
            while "query" in self._calls and self._take_answer(_DRAIN_SILENCE):
                pass
            if "query" in self._calls or "query" in self._outages:
                break
            self._cancel()
            self.wait((pause := 1.5 * pause) if self._landed else 0)
        (self._run.path / "outage.json").unlink(missing_ok=True)

    def _note(self, kind: str, error: Exception | None) -> None:
        """Keep outage.json true, for those who watch."""
        if error and kind not in self._outages:
            self._outages[kind] = Outage(time.time(), str(error))
        elif error or not self._outages.pop(kind, None):
            return
        if self._outages:
            codec.save(self._run.path / "outage.json", next(iter(self._outages.values())))
        else:
            (self._run.path / "outage.json").unlink(missing_ok=True)

    def _call(self, kind: str, work: Callable[[], T], then: Callable[[Future[T]], None]) -> None:
        def call() -> None:
            answer: Future[T] = Future()
            try:
                answer.set_result(work())
            except Exception as error:  # noqa: BLE001 - raised again in the watcher's thread
                answer.set_exception(error)
            self._answers.put((kind, functools.partial(then, answer)))

        self._calls.add(kind)
        threading.Thread(target=call, daemon=True).start()

    def _take_answer(self, seconds: float) -> bool:
        try:
            kind, then = self._answers.get(timeout=max(0, seconds))
        except queue.Empty:
            return False
        self._calls.discard(kind)
        then()
        return True

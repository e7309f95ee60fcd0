"""One stage on its way through its attempts. All that it knows it can read again from the folder.

A job's name is on disk before the scheduler hears of it. So after any unclear submission the job is looked
for by name, and is sent again only once the scheduler has said that there is none.
"""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Sequence
from typing import Any

from orchestrator import files, locks
from orchestrator.model import codec
from orchestrator.model.attempt import Job
from orchestrator.model.result import Reason, StageResult
from orchestrator.runs import avoided_nodes, results, retries
from orchestrator.runs.folder import Run, StageFolder
from orchestrator.schedulers.api import Refused, Sighting, Ticket, Unexplained, Unreachable

_SBATCH_LAG = 2.0  # an sbatch that was cut off may still get its job in for so long
_ORPHAN_WAIT = 20.0  # for an sbatch that a killed watcher left running
_UNEXPLAINED_TRIES = 4
_CANCEL_WAIT = 12.0  # for a cancelled job to end; under Jenkins's 20 s, and stop.json ends it in any case
_STOP_WAIT = 300.0  # for a job that was stopped for another reason, where nobody is in a hurry


class Flight:
    """The attempt that is under way."""

    def __init__(self, ticket: Ticket, *, unsent: bool) -> None:
        self.ticket = ticket
        self.unsent = unsent  # the scheduler is known not to have the job
        self.sending: float | None = None  # since when
        self.doubted = self.begun = time.monotonic()  # when a submission was last seen that may have worked
        self.unexplained = 0
        self.alive: set[str] = set()  # the jobs of its name that this process has seen alive
        self.claimed = False
        self.signalled = False  # the job was ended from outside, and only the scheduler knows why
        self.give_up: float | None = None  # once it is told to stop: when to wait no longer

    @property
    def job(self) -> Job:
        return self.ticket.job

    @property
    def unclear(self) -> bool:
        """A submission is over, and nobody knows whether it made a job."""
        return self.job.id is None and not self.unsent and self.sending is None

    def update(self, **changes: Any) -> None:
        if (job := dataclasses.replace(self.job, **changes)) != self.job:
            self.ticket.attempt.save(job)
            self.ticket = Ticket(self.ticket.attempt, job)

    def stop(self, reason: Reason) -> None:
        self.ticket.attempt.save(reason)
        wait = _CANCEL_WAIT if reason.code == "cancelled" or self.job.id is None else _STOP_WAIT
        self.give_up = min(self.give_up or float("inf"), time.monotonic() + wait)

    def take_unwanted(self) -> set[str]:
        """The jobs to cancel: all once it is told to stop, else the copies that lost the claim."""
        own = set() if self.give_up else {self.job.id} if self.claimed else self.alive
        unwanted = self.alive - own
        self.alive -= unwanted
        return unwanted


class Tracker:
    def __init__(self, run: Run, stage: StageFolder, history: str | None) -> None:
        self.stage, self.result = stage, stage.result()
        self.flight: Flight | None = None
        self.landed: list[Ticket] = []  # attempts that are judged, whose jobs may not have left the queue
        self._verdicts: list[StageResult] = []
        self._run, self._history, self._cluster = run, history, run.settings.cluster
        self._resume()

    def _resume(self) -> None:
        for ticket in (Ticket(attempt, job) for attempt in self.stage.attempts() if (job := attempt.job())):
            if self.result:
                self.landed.append(ticket)
            elif verdict := results.stored_verdict(ticket.attempt):
                self.landed.append(ticket)
                self._verdicts.append(verdict)
            else:
                self.flight = Flight(ticket, unsent=False)
                if reason := ticket.attempt.stop():
                    self.flight.stop(reason)
        if self._verdicts and not self.flight:
            self._decide()

    @property
    def gpus(self) -> int:
        return self.stage.plan.nodes * self.stage.plan.gpus_per_node

    @property
    def needs_job(self) -> bool:
        flight = self.flight
        return self.result is None and (flight is None or (flight.unsent and flight.give_up is None))

    @property
    def needs_news(self) -> bool:
        """Only the scheduler can say how to go on."""
        if (flight := self.flight) is None or flight.unsent or flight.job.ended:
            return False
        lookup_due = flight.unclear and time.monotonic() - flight.doubted >= _SBATCH_LAG
        overdue = flight.job.state == "PENDING" and self._overdue(flight)
        return lookup_due or overdue or flight.signalled or flight.give_up is not None

    def begin_sending(self) -> Flight | None:
        """None where another watcher was quicker, on a file system without locks."""
        if self.flight is None:
            name = f"stagectl-{files.safe_name(self._run.id)[:40]}-{os.urandom(4).hex()}"
            exclude = () if retries.found_no_room(self._verdicts) else avoided_nodes.avoided(self._cluster)
            attempt, job = (
                self.stage.attempt(len(self._verdicts) + 1),
                Job(name, time.time(), exclude=exclude),
            )
            if not codec.save(attempt.path / "job.json", job, exclusive=True):
                self.flight = Flight(Ticket(attempt, attempt.job() or job), unsent=False)
                return None
            self.flight = Flight(Ticket(attempt, job), unsent=True)
        self.flight.unsent, self.flight.sending = False, time.monotonic()
        return self.flight

    def sent(self, flight: Flight, answer: str | Refused | Unreachable) -> None:
        """Take in the job's id, or why there is none. The job may have been found by name meanwhile."""
        flight.sending, flight.doubted = None, time.monotonic()
        if flight is not self.flight or flight.job.id:
            return
        if isinstance(answer, str):
            flight.alive.add(answer)
            flight.update(id=answer, state="PENDING", detail=None)
        elif isinstance(answer, Unreachable):
            flight.unexplained += isinstance(answer, Unexplained)
            flight.update(detail=str(answer))
        elif flight.job.exclude:  # a doubtful node is better than none
            flight.unsent = True
            flight.update(exclude=())
        else:
            flight.unsent = True
            advice = "correct the cluster profile or the stage's size; `stagectl doctor` tests the profile"
            flight.stop(Reason("submit_failed", "definition", str(answer), advice=advice))

    def stop(self, reason: Reason) -> None:
        if self.flight:
            self.flight.stop(reason)
        elif self.result is None:
            codec.save(self.stage.path / "stop.json", reason)
            self._finish(reason)

    def hear(self, flight: Flight, sightings: Sequence[Sighting], asked: float) -> None:
        """Take in what the scheduler said of the jobs of that name, when it was asked."""
        if flight is not self.flight:
            return
        claim, job = flight.ticket.attempt.claim(), flight.job
        own_id = claim.job_id if claim else job.id or next((seen.id for seen in sightings), None)
        flight.claimed = claim is not None
        flight.alive |= {seen.id for seen in sightings if seen.cancellable}
        flight.alive -= {seen.id for seen in sightings if not seen.cancellable}
        if own := next((seen for seen in sightings if seen.id == own_id), None):
            ended = (job.ended or time.time()) if own.ended else None
            flight.update(id=own.id, state=own.state, detail=own.reason, nodes=own.nodes, ended=ended)
            if not claim and flight.give_up is None and (reason := self._never_starts(flight, own)):
                flight.stop(reason)
        elif own_id:
            flight.update(id=own_id)  # so that the next query looks in the accounting
        if own_id:
            flight.unsent = False
        elif flight.unclear and asked - flight.doubted >= _SBATCH_LAG:
            flight.unsent = True

    def _never_starts(self, flight: Flight, seen: Sighting) -> Reason | None:
        message = f"the job can never start: Slurm's reason is {seen.reason}"
        if seen.held:
            return Reason("submit_failed", "infrastructure", message, retry=True)
        if seen.hopeless and flight.job.exclude:
            return Reason("submit_failed", "infrastructure", message, retry=True, signature=retries.NO_ROOM)
        if seen.hopeless:
            advice = "compare the stage's size and limits.total with the limits of the partition and the QOS"
            return Reason("submit_failed", "definition", message, advice=advice)
        if seen.state == "PENDING" and self._overdue(flight):
            return waited_too_long(self._cluster.limits.queue, seen.reason, code="timeout")
        return None

    def _overdue(self, flight: Flight) -> bool:
        return not flight.claimed and time.time() - flight.job.submitted > self._cluster.limits.queue

    def advance(self) -> None:
        """Look into the attempt's folder, and judge the attempt if it is over."""
        if (flight := self.flight) is None:
            return
        attempt = flight.ticket.attempt
        present = os.listdir(attempt.path)  # noqa: PTH208 - unlike `stat`, this makes NFS look again
        end = attempt.end() if "end.json" in present else None
        flight.signalled = end is not None and end.signalled
        if flight.job.id is None and "claim.json" not in present:
            self._mind_submission(flight)
        recorded = end is not None and (not end.signalled or flight.give_up or flight.job.ended)
        if recorded or self._is_lost(flight, began="claim.json" in present):
            self.landed.append(flight.ticket)
            self._verdicts.append(results.verdict(self._run, attempt, self.stage.plan, self._history))
            self.flight = None
            self._decide()

    def _mind_submission(self, flight: Flight) -> None:
        now = time.monotonic()
        if flight.unclear and now < flight.begun + _ORPHAN_WAIT and locks.is_held(flight.ticket.lock):
            flight.doubted = now
        if flight.give_up is not None or flight.sending is not None:
            return
        if self._overdue(flight):
            flight.stop(waited_too_long(self._cluster.limits.queue, flight.job.detail))
        elif flight.unsent and flight.unexplained >= _UNEXPLAINED_TRIES:
            message = f"the submission failed {flight.unexplained} times: {flight.job.detail}"
            flight.stop(Reason("submit_failed", "infrastructure", message, advice="run `stagectl doctor`"))

    def _is_lost(self, flight: Flight, *, began: bool) -> bool:
        """Whether no last word of the supervisor is to be waited for any more."""
        if flight.give_up is not None and (flight.unsent or time.monotonic() > flight.give_up):
            return True
        patience = self._cluster.limits.log_lag if began or flight.give_up is None else 0
        return flight.job.ended is not None and time.time() >= flight.job.ended + patience

    def _decide(self) -> None:
        """Leave the stage open for another attempt, or finish it."""
        last = self._verdicts[-1]
        for reason in last.reasons:
            if reason.blames_node and reason.node:
                avoided_nodes.remember(self._cluster, reason.node, reason.message, last.ended or time.time())
        if not retries.needs_another(self._run, self._verdicts):
            self._finish(None)

    def _finish(self, stop: Reason | None) -> None:
        result = results.of_stage(self._run, self.stage, self._verdicts, stop)
        codec.save(self.stage.path / "result.json", result)
        self.result = result


def waited_too_long(limit: float, why: str | None, code: str = "submit_failed") -> Reason:
    said = f"; the scheduler says: {why}" if why else ""
    message = f"the job did not start within limits.queue ({limit:g} s){said}"
    advice = "run it again later, or raise limits.queue in the profile"
    return Reason(code, "infrastructure", message, advice=advice)

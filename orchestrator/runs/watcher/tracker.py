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
from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder, Job
from orchestrator.model.result import Reason, StageResult
from orchestrator.runs.folder.run import Run, StageFolder
from orchestrator.runs.schedulers.api import JobHandle, JobState, Refused, Unexplained, Unreachable
from orchestrator.runs.watcher import avoided_nodes, results, retries

_SBATCH_LAG = 2.0  # an sbatch that was cut off may still get its job in for so long
_ORPHAN_WAIT = 20.0  # for an sbatch that a killed watcher left running
_UNEXPLAINED_TRIES = 4
_CANCEL_WAIT = 12.0  # for a cancelled job to end; under Jenkins's 20 s, and stop.json ends it in any case
_STOP_WAIT = 300.0  # for a job that was stopped for another reason, where nobody is in a hurry


class LiveAttempt:
    """The attempt that is under way."""

    def __init__(self, ticket: JobHandle, *, unsent: bool) -> None:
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
            self.ticket.attempt.save_job(job)
            self.ticket = JobHandle(self.ticket.attempt, job)

    def stop(self, reason: Reason) -> None:
        self.ticket.attempt.save_stop(reason)
        wait = _CANCEL_WAIT if reason.code == "cancelled" or self.job.id is None else _STOP_WAIT
        self.give_up = min(self.give_up or float("inf"), time.monotonic() + wait)

    def take_unwanted(self) -> set[str]:
        """The jobs to cancel: all once it is told to stop, else the copies that lost the claim."""
        own = set() if self.give_up else {self.job.id} if self.claimed else self.alive
        unwanted = self.alive - own
        self.alive -= unwanted
        return unwanted


class Tracker:
    def __init__(self, run: Run, stage: StageFolder) -> None:
        self.stage, self.result = stage, stage.result()
        self.live: LiveAttempt | None = None
        self.judged: list[JobHandle] = []  # attempts whose jobs may not have left the queue
        self._verdicts: list[StageResult] = []
        self._run, self._cluster = run, run.settings.cluster
        self._resume()

    def _resume(self) -> None:
        for ticket in (
            JobHandle(attempt, job) for attempt in self.stage.attempts() if (job := attempt.job())
        ):
            if self.result:
                self.judged.append(ticket)
            elif verdict := results.stored_verdict(ticket.attempt):
                self.judged.append(ticket)
                self._verdicts.append(verdict)
            else:
                self.live = LiveAttempt(ticket, unsent=False)
                if reason := ticket.attempt.stop():
                    self.live.stop(reason)
        if self._verdicts and not self.live:
            self._decide()

    @property
    def gpus(self) -> int:
        return self.stage.outline.nodes * self.stage.outline.gpus_per_node

    @property
    def needs_job(self) -> bool:
        live = self.live
        return self.result is None and (live is None or (live.unsent and live.give_up is None))

    @property
    def needs_query(self) -> bool:
        """Only the scheduler can say how to go on."""
        if (live := self.live) is None or live.unsent or live.job.ended:
            return False
        lookup_due = live.unclear and time.monotonic() - live.doubted >= _SBATCH_LAG
        overdue = live.job.state == "PENDING" and self._overdue(live)
        return lookup_due or overdue or live.signalled or live.give_up is not None

    def begin_sending(self) -> LiveAttempt | None:
        """None where another watcher was quicker, on a file system without locks."""
        if self.live is None:
            name = f"stagectl-{files.safe_name(self._run.id)[:40]}-{os.urandom(4).hex()}"
            exclude = () if retries.found_no_room(self._verdicts) else avoided_nodes.current(self._cluster)
            attempt, job = (
                self.stage.attempt(len(self._verdicts) + 1),
                Job(name, time.time(), exclude=exclude),
            )
            if not formats.JOB.save(attempt.path, job, exclusive=True):
                self.live = LiveAttempt(JobHandle(attempt, attempt.job() or job), unsent=False)
                return None
            self.live = LiveAttempt(JobHandle(attempt, job), unsent=True)
        self.live.unsent, self.live.sending = False, time.monotonic()
        return self.live

    def sent(self, live: LiveAttempt, answer: str | Refused | Unreachable) -> None:
        """Take in the job's id, or why there is none. The job may have been found by name meanwhile."""
        live.sending, live.doubted = None, time.monotonic()
        if live is not self.live or live.job.id:
            return
        if isinstance(answer, str):
            live.alive.add(answer)
            live.update(id=answer, state="PENDING", detail=None)
        elif isinstance(answer, Unreachable):
            live.unexplained += isinstance(answer, Unexplained)
            live.update(detail=str(answer))
        elif live.job.exclude:  # a doubtful node is better than none
            live.unsent = True
            live.update(exclude=())
        else:
            live.unsent = True
            advice = "correct the cluster profile or the stage's size; `stagectl doctor` tests the profile"
            live.stop(Reason("submit_failed", "definition", str(answer), advice=advice))

    def stop(self, reason: Reason) -> None:
        if self.live:
            self.live.stop(reason)
        elif self.result is None:
            formats.STAGE_STOP.save(self.stage.path, reason)
            self._finish(reason)

    def observe(self, live: LiveAttempt, sightings: Sequence[JobState], asked: float) -> None:
        """Take in what the scheduler said of the jobs of that name, when it was asked."""
        if live is not self.live:
            return
        claim, job = live.ticket.attempt.claim(), live.job
        own_id = claim.job_id if claim else job.id or next((seen.id for seen in sightings), None)
        live.claimed = claim is not None
        live.alive |= {seen.id for seen in sightings if seen.cancellable}
        live.alive -= {seen.id for seen in sightings if not seen.cancellable}
        if own := next((seen for seen in sightings if seen.id == own_id), None):
            ended = (job.ended or time.time()) if own.ended else None
            live.update(id=own.id, state=own.state, detail=own.reason, nodes=own.nodes, ended=ended)
            if not claim and live.give_up is None and (reason := self._never_starts(live, own)):
                live.stop(reason)
        elif own_id:
            live.update(id=own_id)  # so that the next query looks in the accounting
        if own_id:
            live.unsent = False
        elif live.unclear and asked - live.doubted >= _SBATCH_LAG:
            live.unsent = True

    def _never_starts(self, live: LiveAttempt, seen: JobState) -> Reason | None:
        message = f"the job can never start: Slurm's reason is {seen.reason}"
        if seen.held:
            return Reason("submit_failed", "infrastructure", message, retry=True)
        if seen.hopeless and live.job.exclude:
            return Reason("submit_failed", "infrastructure", message, retry=True, signature=retries.NO_ROOM)
        if seen.hopeless:
            advice = "compare the stage's size and limits.total with the limits of the partition and the QOS"
            return Reason("submit_failed", "definition", message, advice=advice)
        if seen.state == "PENDING" and self._overdue(live):
            return waited_too_long(self._cluster.limits.queue, seen.reason, code="timeout")
        return None

    def _overdue(self, live: LiveAttempt) -> bool:
        return not live.claimed and time.time() - live.job.submitted > self._cluster.limits.queue

    def ended_attempt(self) -> AttemptFolder | None:
        """Look into the folder of the live attempt, and give it if it is ready to be judged."""
        if (live := self.live) is None:
            return None
        attempt = live.ticket.attempt
        present = os.listdir(attempt.path)  # noqa: PTH208 - unlike `stat`, this makes NFS look again
        end = attempt.end() if formats.END.name in present else None
        live.signalled = end is not None and end.signalled
        if live.job.id is None and formats.CLAIM.name not in present:
            self._check_submission(live)
        recorded = end is not None and (not end.signalled or live.give_up or live.job.ended)
        return attempt if recorded or self._is_lost(live, began=formats.CLAIM.name in present) else None

    def conclude(self, verdict: StageResult) -> None:
        assert self.live
        ticket, self.live = self.live.ticket, None
        self.judged.append(ticket)
        self._verdicts.append(results.store_verdict(ticket.attempt, verdict))
        self._decide()

    def _check_submission(self, live: LiveAttempt) -> None:
        now = time.monotonic()
        if live.unclear and now < live.begun + _ORPHAN_WAIT and locks.is_held(live.ticket.lock):
            live.doubted = now
        if live.give_up is not None or live.sending is not None:
            return
        if self._overdue(live):
            live.stop(waited_too_long(self._cluster.limits.queue, live.job.detail))
        elif live.unsent and live.unexplained >= _UNEXPLAINED_TRIES:
            message = f"the submission failed {live.unexplained} times: {live.job.detail}"
            live.stop(Reason("submit_failed", "infrastructure", message, advice="run `stagectl doctor`"))

    def _is_lost(self, live: LiveAttempt, *, began: bool) -> bool:
        """Whether no last word of the supervisor is to be waited for any more."""
        if live.give_up is not None and (live.unsent or time.monotonic() > live.give_up):
            return True
        patience = self._cluster.limits.log_lag if began or live.give_up is None else 0
        return live.job.ended is not None and time.time() >= live.job.ended + patience

    def _decide(self) -> None:
        """Leave the stage open for another attempt, or finish it."""
        avoided_nodes.learn(self._cluster, self._verdicts[-1])
        if not retries.needs_another(self._run, self._verdicts):
            self._finish(None)

    def _finish(self, stop: Reason | None) -> None:
        result = results.of_stage(self._run, self.stage, self._verdicts, stop)
        formats.STAGE_RESULT.save(self.stage.path, result)
        self.result = result


def waited_too_long(limit: float, why: str | None, code: str = "submit_failed") -> Reason:
    said = f"; the scheduler says: {why}" if why else ""
    message = f"the job did not start within limits.queue ({limit:g} s){said}"
    advice = "run it again later, or raise limits.queue in the profile"
    return Reason(code, "infrastructure", message, advice=advice)

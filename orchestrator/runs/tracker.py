"""One stage on its way through its attempts. All that it knows it can read again from the folder."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Sequence
from typing import Any

from orchestrator import files
from orchestrator.model import codec
from orchestrator.model.attempt import Job
from orchestrator.model.result import Reason, StageResult
from orchestrator.runs import environment, results, suspects
from orchestrator.runs.folder import Run, StageFolder
from orchestrator.schedulers.api import ENDED, Refused, Scheduler, Sighting, Ticket, Unreachable

_SBATCH_LAG = 2.0  # an sbatch that was cut off may still get its job in for so long
_STOP_WAIT = 12.0  # for a stopped job to end; under Jenkins's 20 s, and stop.json ends it in any case


class Tracker:
    def __init__(self, run: Run, stage: StageFolder, history: str | None) -> None:
        self.stage, self.result = stage, stage.result()
        self.ticket: Ticket | None = None  # of the attempt in flight
        self.verdicts: list[StageResult] = []
        self.stopping: float | None = None  # since when
        self.unsent = False  # the scheduler is known not to have the ticket's job
        self._run, self._history, self._cluster = run, history, run.settings.cluster
        self._doubted = time.monotonic()
        self._signalled = False
        for attempt in () if self.result else stage.attempts():
            if verdict := results.stored_verdict(attempt):
                self.verdicts.append(verdict)
            elif job := attempt.job():
                self.ticket = Ticket(attempt, job)
                self.stopping = time.monotonic() if attempt.stop() else None
        if self.verdicts and not self.ticket:
            self._decide()

    @property
    def gpus(self) -> int:
        return self.stage.plan.nodes * self.stage.plan.gpus_per_node

    @property
    def needs_news(self) -> bool:
        """Only the scheduler can say how to go on."""
        unclear = self.ticket is not None and self.ticket.job.id is None and not self.unsent
        return self.ticket is not None and (unclear or self._signalled or self.stopping is not None)

    def submit(self, scheduler: Scheduler) -> None:
        """The job's name is on disk before the scheduler hears of it. Raises Unreachable."""
        if self.ticket is None:
            name = f"stagectl-{files.safe_name(self._run.id)[:40]}-{os.urandom(4).hex()}"
            job = Job(
                name, time.time(), exclude=() if self._could_not_fit() else suspects.avoided(self._cluster)
            )
            self.ticket = Ticket(self.stage.attempt(len(self.verdicts) + 1), job)
            if not codec.save(self.ticket.attempt.path / "job.json", job, exclusive=True):
                self.ticket = Ticket(self.ticket.attempt, self.ticket.attempt.job() or job)
                return  # another watcher's, on a file system without locks
        self.unsent = False
        env = environment.for_job(self._cluster, clean=self._run.settings.clean_env)
        try:
            self._update(id=scheduler.submit(self.ticket, self.stage.plan, env), state="PENDING", detail=None)
        except Unreachable as error:
            self._doubted = time.monotonic()
            self._update(detail=str(error))
            raise
        except Refused as error:
            self.unsent = True
            if self.ticket.job.exclude:  # a doubtful node is better than none
                self._update(exclude=())
                self.submit(scheduler)
                return
            advice = "correct the cluster profile or the stage's size; `stagectl doctor` tests the profile"
            self.stop(Reason("submit_failed", "definition", str(error), advice=advice))

    def stop(self, reason: Reason) -> None:
        if self.result is None and self.ticket is None:
            codec.save(self.stage.path / "stop.json", reason)
            self._finish(reason)
        elif self.ticket and self.stopping is None:
            self.ticket.attempt.save(reason)
            self.stopping = time.monotonic()

    def hear(self, sightings: Sequence[Sighting], asked: float) -> list[str]:
        """Take in what the scheduler said when it was asked. Returns the jobs to cancel."""
        assert self.ticket
        claim, job = self.ticket.attempt.claim(), self.ticket.job
        own_id = claim.job_id if claim else job.id or next((seen.id for seen in sightings), None)
        if own := next((seen for seen in sightings if seen.id == own_id), None):
            ended = job.ended or (time.time() if own.state in ENDED else None)
            self._update(id=own.id, state=own.state, detail=own.reason, nodes=own.nodes, ended=ended)
            if not claim and (reason := self._never_starts(own)):
                self.stop(reason)
        elif own_id:
            self._update(id=own_id)  # so that the next query looks in the accounting
        self.unsent = own_id is None and asked - self._doubted >= _SBATCH_LAG
        live = [seen.id for seen in sightings if seen.state not in (*ENDED, "COMPLETING")]
        return [id_ for id_ in live if self.stopping is not None or (claim and id_ != own_id)]

    def advance(self) -> None:
        """Judge the attempt if it is over, and give up on one that has waited too long."""
        if self.ticket is None:
            return
        attempt, job = self.ticket
        present = os.listdir(attempt.path)  # noqa: PTH208 - unlike `stat`, this makes NFS look again
        end = attempt.end() if "end.json" in present else None
        self._signalled = end is not None and end.signalled
        waited = time.time() - job.submitted
        if "claim.json" not in present and not job.ended and waited > self._cluster.limits.queue:
            self.stop(_queue_limit(job, self._cluster.limits.queue))
        recorded = end is not None and (not end.signalled or self.stopping is not None or job.ended)
        patience = self._cluster.limits.log_lag if "claim.json" in present or self.stopping is None else 0
        vanished = job.ended is not None and time.time() >= job.ended + patience
        given_up = self.stopping is not None and (
            self.unsent or time.monotonic() > self.stopping + _STOP_WAIT
        )
        if recorded or vanished or given_up:
            self._conclude()

    def _conclude(self) -> None:
        assert self.ticket
        verdict = results.verdict(self._run, self.ticket.attempt, self.stage.plan, self._history)
        for reason in verdict.reasons:
            if reason.blames_node and reason.node:
                suspects.remember(self._cluster, reason.node, reason.message)
        self.verdicts.append(verdict)
        self.ticket, self.stopping, self.unsent, self._signalled = None, None, False, False
        self._decide()

    def _decide(self) -> None:
        """Leave the stage open for another attempt, or finish it."""
        last = self.verdicts[-1]
        if last.reasons:
            faults = sum(
                bool(v.reasons) and not self._could_not_fit(n) for n, v in enumerate(self.verdicts, 1)
            )
            again = all(r.retry for r in _roots(last)) and faults <= self._cluster.limits.retries
        else:
            first_figure = all(verdict.reasons for verdict in self.verdicts[:-1])
            again = first_figure and results.is_marginal(last) and self._take_confirmation()
        if not again:
            self._finish(None)

    def _could_not_fit(self, number: int | None = None) -> bool:
        """Whether an attempt, by default the last, found no room because of the nodes that it avoided."""
        number = number or len(self.verdicts)
        reasons = self.verdicts[number - 1].reasons if number else ()
        return bool(reasons) and reasons[0].signature == _NO_ROOM

    def _take_confirmation(self) -> bool:
        for slot in range(self._cluster.limits.confirmations):
            path = self._run.path / "confirmations" / str(slot + 1)
            if files.write_text(path, self.stage.name, exclusive=True) or path.read_text() == self.stage.name:
                return True
        return False

    def _never_starts(self, seen: Sighting) -> Reason | None:
        assert self.ticket
        message = f"the job can never start: Slurm's reason is {seen.reason}"
        if seen.held:
            return Reason("submit_failed", "infrastructure", message, retry=True)
        if seen.hopeless and self.ticket.job.exclude:
            return Reason("submit_failed", "infrastructure", message, retry=True, signature=_NO_ROOM)
        advice = "compare the stage's size and limits.total with the limits of the partition and the QOS"
        return Reason("submit_failed", "definition", message, advice=advice) if seen.hopeless else None

    def _finish(self, stop: Reason | None) -> None:
        self.result = results.of_stage(self._run, self.stage, self.verdicts, stop)
        codec.save(self.stage.path / "result.json", self.result)

    def _update(self, **changes: Any) -> None:
        assert self.ticket
        if (job := dataclasses.replace(self.ticket.job, **changes)) != self.ticket.job:
            self.ticket = Ticket(self.ticket.attempt, job)
            self.ticket.attempt.save(job)


_NO_ROOM = "no-room-without-avoided-nodes"


def _roots(verdict: StageResult) -> list[Reason]:
    """The first reason of each case. A retry must not erase a product fault in another case."""
    return list({reason.case: reason for reason in reversed(verdict.reasons)}.values())


def _queue_limit(job: Job, limit: float) -> Reason:
    why = f"; the scheduler says: {job.detail}" if job.detail else ""
    message = f"the job did not start within limits.queue ({limit:g} s){why}"
    code = "timeout" if job.id else "submit_failed"
    return Reason(
        code, "infrastructure", message, advice="run it again later, or raise limits.queue in the profile"
    )

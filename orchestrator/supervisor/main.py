"""The supervisor: the one process of the batch job. It needs no watcher to finish what it starts."""

from __future__ import annotations

import errno
import os
import signal
import sys
import time
from pathlib import Path

from orchestrator.model import codec
from orchestrator.model.attempt import AttemptFolder, Claim, End
from orchestrator.model.plan import Plan
from orchestrator.model.result import Reason
from orchestrator.supervisor import nodes
from orchestrator.supervisor.case import CaseRun, Context
from orchestrator.supervisor.journal import Journal

_STOP_POLL = 2.0


def supervise(path: str) -> None:
    attempt = AttemptFolder(Path(path))
    journal = Journal(attempt)
    stop = _StopRequests(attempt, journal)
    plan = attempt.plan()
    assert plan
    job_id = os.environ["SLURM_JOB_ID"] if plan.scheduler == "slurm" else str(os.getpid())
    if not attempt.save_claim(Claim(job_id)):
        return  # a submission was repeated, and the other copy came first
    try:
        healthy = _run(plan, attempt, job_id, journal, stop)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "free space in the run folder" if full else None
        reason = Reason("node_failure", "infrastructure", f"the job could not go on: {error}", advice=advice)
        journal.note("fault", data=codec.encode(reason))
        healthy = False
    attempt.save_end(End(time.time(), stop.signalled))
    if not healthy:
        sys.exit(3)  # so that Slurm's accounting shows the job as failed


def _run(plan: Plan, attempt: AttemptFolder, job_id: str, journal: Journal, stop: _StopRequests) -> bool:
    shape = nodes.shape(plan)
    journal.note("job", data={"id": job_id, **shape})
    if shape != {"nodes": plan.nodes, "tasks": plan.tasks}:
        return False
    names = {"run.dir": str(attempt.run), "run.secret": os.urandom(32).hex(), "job.id": job_id}
    job = Context(plan, attempt.path, journal, names, time.monotonic() + _time_allowed(plan), stop.requested)
    healthy = True
    for case in plan.cases:
        if stop.requested():
            return False
        journal.case = case.folder
        fault = CaseRun(case, job).run()
        journal.case = None  # what follows takes nothing from a finished case
        if fault and (fault.blame == "infrastructure" or time.monotonic() > job.deadline):
            return False
        healthy = healthy and not fault
    return healthy and not stop.signalled


def _time_allowed(plan: Plan) -> float:
    """End a little before Slurm would, so that there is time to save stacks and to tear down in order."""
    if "time" not in plan.sbatch:
        return plan.limits.total
    granted = -(-plan.limits.total // 60) * 60
    return min(plan.limits.total, granted - min(30, granted / 6))


class _StopRequests:
    """Signals, and the file that stands in for them when the controller is down."""

    def __init__(self, attempt: AttemptFolder, journal: Journal) -> None:
        self.signalled = False
        self._attempt, self._journal = attempt, journal
        self._stopped, self._looked = False, float("-inf")
        # submitit's own handlers would ignore the signal, or requeue the job.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self.signalled = True

    def requested(self) -> bool:
        due = time.monotonic() - self._looked > _STOP_POLL
        if not self._stopped and (self.signalled or due):
            self._looked = time.monotonic()
            if self.signalled or self._attempt.stop():
                self._stopped = True
                self._journal.note("signal")
        return self._stopped

"""The limits on the jobs and GPUs that one run may have in flight."""

from __future__ import annotations

import os
from collections.abc import Sequence

from orchestrator.runs.folder.run import Settings
from orchestrator.runs.watcher.shared_base import SharedBase


def fits(gpus_by_job: Sequence[int], settings: Settings) -> bool:
    """Whether jobs of these sizes may be in flight together. A stage larger than the limit runs alone."""
    if len(gpus_by_job) == 1:
        return True
    most_jobs = _most_jobs(settings)
    if most_jobs and len(gpus_by_job) > most_jobs:
        return False
    most_gpus = settings.cluster.limits.gpus
    return not most_gpus or sum(gpus_by_job) <= most_gpus


def start_bases(bases: Sequence[SharedBase], gpus_by_job: Sequence[int], settings: Settings) -> bool:
    """Start the merge bases that fit beside these jobs, in order. Gives whether all are under way.

    A base counts as a job of every run that waits for it, since any of them may be the one to submit it.
    """
    in_flight = [*gpus_by_job, *(base.gpus for base in bases if base.has_joined)]
    for base in bases:
        if not base.has_joined:
            in_flight.append(base.gpus)
            if not fits(in_flight, settings):
                return False
            base.start()
    return True


def _most_jobs(settings: Settings) -> int | None:
    cluster = settings.cluster
    if cluster.limits.jobs is not None or cluster.scheduler != "local":
        return cluster.limits.jobs
    # This machine has no queue: its GPUs serve one stage at a time, and each core one simulation.
    if settings.simulate:
        return os.cpu_count() or 1
    return 1

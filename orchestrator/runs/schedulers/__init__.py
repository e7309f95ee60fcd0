"""Where a job runs: Slurm, through submitit, or this machine.

`api` says what a scheduler does. A job's state is read in each scheduler's `query`.
"""

import shutil
import sys
from typing import Literal

from orchestrator.model.cluster import Cluster
from orchestrator.runs.schedulers.api import Scheduler
from orchestrator.runs.schedulers.local import Local
from orchestrator.runs.schedulers.slurm import Slurm


def scheduler_of(cluster: Cluster) -> Scheduler:
    """The scheduler that a cluster's profile names."""
    python = cluster.python or sys.executable  # not from `Host`: a watcher's working folder may be gone
    if cluster.scheduler == "slurm":
        return Slurm(python, cluster.sbatch)
    return Local(python)


def without_profile(kind: Literal["slurm", "local"] | None) -> list[Scheduler]:
    """Schedulers for finding and cancelling jobs whose profile is lost: that kind, or all that are here."""
    schedulers: list[Scheduler] = []
    if kind != "slurm":
        schedulers.append(Local(sys.executable))
    if kind == "slurm" or (kind is None and shutil.which("squeue")):
        schedulers.append(Slurm(sys.executable))
    return schedulers

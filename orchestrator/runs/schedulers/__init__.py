"""Where a job runs: Slurm, through submitit, or this machine.

`api` says what a scheduler does. A job's state is read in each scheduler's `query`.
"""

import shutil
import sys

from orchestrator.model.cluster import Cluster
from orchestrator.planning.jobs import python
from orchestrator.runs.schedulers.api import Scheduler
from orchestrator.runs.schedulers.local import Local
from orchestrator.runs.schedulers.slurm import Slurm


def scheduler_of(cluster: Cluster) -> Scheduler:
    """The scheduler that a cluster's profile names."""
    if cluster.scheduler == "slurm":
        return Slurm(python(cluster))
    return Local(python(cluster))


def available() -> list[Scheduler]:
    """Every scheduler that this machine has, for finding jobs whose profile is lost."""
    if shutil.which("squeue"):
        return [Local(sys.executable), Slurm(sys.executable)]
    return [Local(sys.executable)]

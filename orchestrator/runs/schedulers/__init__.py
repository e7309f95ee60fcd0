"""Where a job runs: Slurm, through submitit, or this machine."""

from orchestrator.model.cluster import Cluster
from orchestrator.planning.jobs import python
from orchestrator.runs.schedulers.api import Scheduler
from orchestrator.runs.schedulers.local import Local
from orchestrator.runs.schedulers.slurm import Slurm


def scheduler_of(cluster: Cluster) -> Scheduler:
    return (Slurm if cluster.scheduler == "slurm" else Local)(python(cluster))

"""Where a job runs: Slurm, through submitit, or this machine."""

from orchestrator.model.cluster import Cluster
from orchestrator.planning.jobs import python
from orchestrator.schedulers.api import Scheduler
from orchestrator.schedulers.local import Local
from orchestrator.schedulers.slurm import Slurm


def scheduler_of(cluster: Cluster) -> Scheduler:
    return (Slurm if cluster.scheduler == "slurm" else Local)(python(cluster))

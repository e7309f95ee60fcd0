"""The allocation that a plan asks for."""

from __future__ import annotations

import math
import sys

from orchestrator.model.cluster import Cluster, Flags
from orchestrator.model.plan import RUNTIME, CasePlan, Plan, Program, Step
from orchestrator.model.stage import WORKER_ROLES, Hardware, Limits
from orchestrator.planning.steps import EVERY_STEP, as_arguments


def python(cluster: Cluster) -> str:
    return cluster.python or sys.executable


def job(
    name: str,
    cases: tuple[CasePlan, ...],
    cluster: Cluster,
    hardware: Hardware,
    limits: Limits,
    *,
    simulated: bool = False,
    sbatch: Flags | None = None,
) -> Plan:
    """A plan that runs `cases` in turn on `hardware.nodes` nodes. `sbatch` wins over the profile."""
    nodes, gpus = hardware.nodes or 1, hardware.gpus_per_node
    minutes = math.ceil(limits.total / 60)
    flags: Flags = {
        "partition": cluster.partition or False,
        "account": cluster.account or False,
        "qos": cluster.qos or False,
        "nodes": nodes,
        "ntasks": nodes * max(gpus, 1),
        "ntasks-per-node": max(gpus, 1),
        **_gpu_request(cluster, gpus),
        "cpus-per-gpu": hardware.cpus_per_gpu or False,
        "segment": cluster.segment and nodes > 1 and nodes,
        "time": minutes,
        "no-requeue": True,  # retries have one owner, and it is not Slurm
        **cluster.sbatch,
        **(sbatch or {}),
    }
    return Plan(
        name=name,
        nodes=nodes,
        tasks=nodes * max(gpus, 1),
        gpus_per_node=gpus,
        workers={r: max(sum(s.role == r for s in case.servers) for case in cases) for r in WORKER_ROLES},
        gpu=hardware.gpu,
        gpu_hours=round(nodes * gpus * minutes / 60, 2),
        cluster=cluster.name,
        scheduler=cluster.scheduler,
        simulated=simulated,
        sbatch={k: v for k, v in flags.items() if v is not False and cluster.scheduler == "slurm"},
        agent=_agent(cluster, nodes),
        limits=limits,
        node_silence=cluster.limits.node_silence,
        log_lag=cluster.limits.log_lag,
        cases=cases,
    )


def _gpu_request(cluster: Cluster, gpus: int) -> Flags:
    count = f"{cluster.gpu_type}:{gpus}" if cluster.gpu_type else gpus
    if not gpus or cluster.gpu_request == "none":
        return {}
    return {"gres": f"gpu:{count}"} if cluster.gpu_request == "gres" else {"gpus-per-node": count}


def _agent(cluster: Cluster, nodes: int) -> Step:
    command = (python(cluster), "-I", "-S", f"${{run.dir}}/{RUNTIME}/orchestrator/supervisor/agent.py")
    flags: Flags = {"job-name": "agent", "nodes": nodes, "ntasks": nodes, "ntasks-per-node": 1}
    flags = {**flags, "mpi": "none", "kill-on-bad-exit": 0, **EVERY_STEP}
    srun = as_arguments(flags) if cluster.scheduler == "slurm" else ()
    return Step("agent", "agent", "service", tuple(range(nodes)), nodes, Program(command), srun=srun)

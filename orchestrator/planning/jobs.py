"""The allocation that a plan asks for."""

from __future__ import annotations

import dataclasses
import math

from orchestrator.model.cluster import Cluster, Flags
from orchestrator.model.plan import RUNTIME, CasePlan, Plan, Program, Step
from orchestrator.model.stage import WORKER_ROLES, Hardware, Limits
from orchestrator.planning import stage_flags
from orchestrator.planning.host import Host
from orchestrator.planning.steps import EVERY_STEP, as_arguments


def in_run_folder(path: str) -> str:
    """Where a job finds its run's copy of a file of this package."""
    return f"${{run.dir}}/{RUNTIME}/orchestrator/{path}"


def job(
    name: str,
    cases: tuple[CasePlan, ...],
    cluster: Cluster,
    host: Host,
    hardware: Hardware,
    limits: Limits,
    sbatch: Flags | None = None,
) -> Plan:
    """A plan that runs `cases` in turn on `hardware.nodes` nodes. `sbatch` wins over the profile."""
    nodes = hardware.nodes or 1
    minutes = math.ceil(limits.total / 60)
    flags = {**_sbatch(cluster, hardware, nodes, minutes), **(sbatch or {})}
    if cluster.scheduler != "slurm":
        flags = {}
    return Plan(
        name=name,
        nodes=nodes,
        tasks=nodes * _tasks_per_node(hardware),
        gpus_per_node=hardware.gpus_per_node,
        workers={role: max(_workers(case, role) for case in cases) for role in WORKER_ROLES},
        gpu=hardware.gpu,
        gpu_hours=round(nodes * hardware.gpus_per_node * minutes / 60, 2),
        cluster=cluster.name,
        scheduler=cluster.scheduler,
        simulated=False,
        sbatch={key: value for key, value in flags.items() if value is not False},
        agent=_agent(cluster, host, nodes),
        limits=limits,
        node_silence=cluster.limits.node_silence,
        log_lag=cluster.limits.log_lag,
        cases=cases,
    )


def with_stage_flags(plan: Plan, own: stage_flags.StageFlags) -> Plan:
    """The plan with the sbatch flags of its stage.

    A job has a task for each GPU. A stage that gives `cpus-per-task` means the tasks that run, of which
    most engines have one on a node. With one for each GPU, it would ask for more CPUs than a node has.
    """
    flags = stage_flags.over(plan.sbatch, own.sbatch)
    if not own.sizes_tasks:
        return dataclasses.replace(plan, sbatch=flags)
    per_node = max(step.tasks // len(step.nodes) for case in plan.cases for step in case.steps)
    tasks = plan.nodes * per_node
    return dataclasses.replace(
        plan, sbatch={**flags, "ntasks": tasks, "ntasks-per-node": per_node}, tasks=tasks
    )


def _workers(case: CasePlan, role: str) -> int:
    return sum(step.role == role for step in case.servers)


def _tasks_per_node(hardware: Hardware) -> int:
    return max(hardware.gpus_per_node, 1)


def _sbatch(cluster: Cluster, hardware: Hardware, nodes: int, minutes: int) -> Flags:
    return {
        "partition": cluster.partition or False,
        "account": cluster.account or False,
        "qos": cluster.qos or False,
        "nodes": nodes,
        "ntasks": nodes * _tasks_per_node(hardware),
        "ntasks-per-node": _tasks_per_node(hardware),
        **_gpu_request(cluster, hardware.gpus_per_node),
        "cpus-per-gpu": hardware.cpus_per_gpu or False,
        "segment": nodes if cluster.segment and nodes > 1 else False,
        "time": minutes,
        "no-requeue": True,  # retries have one owner, and it is not Slurm
        **cluster.sbatch,
    }


def _gpu_request(cluster: Cluster, gpus: int) -> Flags:
    if not gpus or cluster.gpu_request == "none":
        return {}
    count = f"{cluster.gpu_type}:{gpus}" if cluster.gpu_type else gpus
    return {"gres": f"gpu:{count}"} if cluster.gpu_request == "gres" else {"gpus-per-node": count}


def _agent(cluster: Cluster, host: Host, nodes: int) -> Step:
    """One task on each node, outside the container. It runs none of the product, so it ends with its node."""
    flags: Flags = {
        "job-name": "agent",
        "nodes": nodes,
        "ntasks": nodes,
        "ntasks-per-node": 1,
        "mpi": "none",
        "kill-on-bad-exit": 0,
        **EVERY_STEP,
    }
    command = [host.python_for(cluster), "-I", "-S", in_run_folder("supervisor/agent.py")]
    if cluster.network_interface:
        command.append(cluster.network_interface)
    return Step(
        name="agent",
        role="agent",
        kind="service",
        blame="infrastructure",
        nodes=tuple(range(nodes)),
        tasks=nodes,
        program=Program(tuple(command)),
        srun=as_arguments(flags) if cluster.scheduler == "slurm" else (),
    )

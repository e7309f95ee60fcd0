"""A program, placed: its tasks, srun flags, container and environment."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.model.cluster import Cluster, Flags
from orchestrator.model.plan import Program, Step, StepKind

_FOR_ENROOT = re.compile(r"(?:NVIDIA|MELLANOX|ENROOT)_\w+=[^,$'\"]*")  # --export cannot carry a comma

# Every step overlaps the others, so none waits for resources and none is held to one CPU. Each also sees all
# of the job's GPUs, which the shared container needs whichever step starts it; a worker is given its own
# through CUDA_VISIBLE_DEVICES. Without --wait=0, a site's WaitTime ends a step soon after its first rank.
EVERY_STEP: Flags = {"overlap": True, "mem": 0, "cpu-bind": "none", "wait": 0, "export": "ALL"}


def shell(command: str) -> Program:
    """A user's shell command, which stops at its first error."""
    return Program(("bash", "-e", "-o", "pipefail", "-c", command))


def container_flags(image: str, name: str, mounts: list[str], cluster: Cluster) -> Flags:
    """pyxis's flags. Steps that give the same name share one writable file system on each node.

    Without `no_exec` a step joins the namespaces of one that is running: it then lacks its own mounts,
    PMIx's among them, and fails if the other ends meanwhile.

    enroot's hooks choose devices before a step's script sets any variable, so srun sets those that they
    read. Only the profile's count: a stage may come from a pull request.
    """
    home = cluster.container is not None and cluster.container.mount_home
    early = filter(_FOR_ENROOT.fullmatch, (f"{key}={value}" for key, value in cluster.env.items()))
    return {
        "export": ",".join(("ALL", *early)),
        "container-image": image,
        "container-name": f"stagectl-${{job.id}}-{name}:no_exec",
        "container-writable": True,
        "container-mounts": ",".join(mounts),
        "container-workdir": "${case.dir}",
        "container-mount-home" if home else "no-container-mount-home": True,
    }


def as_arguments(flags: Flags) -> tuple[str, ...]:
    """Always `--key=value`: Slurm 25.11 misreads some values that come as a word of their own."""
    return tuple(f"--{k}" if v is True else f"--{k}={v}" for k, v in flags.items() if v is not False)


@dataclass(frozen=True)
class StepMaker:
    """What all the steps of a case have in common."""

    cluster: Cluster
    container: Flags = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # a role's own wins over it
    forced_env: Mapping[str, str] = field(default_factory=dict)  # wins over everything

    def step(
        self,
        name: str,
        role: str,
        kind: StepKind,
        program: Program,
        nodes: tuple[int, ...],
        gpus: tuple[int, ...] = (),
        env: Mapping[str, str] | None = None,
    ) -> Step:
        per_node = len(gpus) if program.mpi else 1
        merged = {"PYTHONUNBUFFERED": "1", **program.env, **self.cluster.env, **self.env, **(env or {})}
        program = dataclasses.replace(
            program, env={**merged, **self.forced_env}, unset=(*self.cluster.unset_env, *program.unset)
        )
        flags = self.srun(name, nodes, per_node, mpi=program.mpi)
        return Step(name, role, kind, nodes, len(nodes) * per_node, program, gpus, flags)

    def srun(self, name: str, nodes: tuple[int, ...], per_node: int, *, mpi: bool) -> tuple[str, ...]:
        if self.cluster.scheduler != "slurm":
            return ()
        flags: Flags = {
            "job-name": name,
            "nodelist": ",".join(f"${{node.{node}}}" for node in nodes),
            "nodes": len(nodes),
            "ntasks": len(nodes) * per_node,
            "ntasks-per-node": per_node,
            "distribution": "block",
            "mpi": self.cluster.mpi if mpi else "none",
            "kill-on-bad-exit": 1,
            **EVERY_STEP,
            **self.container,
            **self.cluster.srun,
        }
        return as_arguments(flags)

"""The doctor's job. It is planned, submitted and supervised as a stage is, so it proves the real path."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.plan import CasePlan, Plan, Program
from orchestrator.model.stage import Case, Hardware, Limits, Source
from orchestrator.planning import jobs, locations
from orchestrator.planning.steps import StepMaker, container_flags, shell

_LIMITS = Limits(total=15 * 60, startup=12 * 60)  # nearly all of it for pyxis to unpack an image
_IN_CONTAINER = 'touch "written-by-$STAGECTL_RANK"'
_RANKS = """\
test -n "${PMIX_RANK-}${PMI_RANK-}" || { echo "srun gave this task neither PMIX_RANK nor PMI_RANK"; exit 1; }
python3 -c 'import mpi4py' 2>/dev/null || exit 0
python3 -c 'from mpi4py import MPI; print("ranks counted:", MPI.COMM_WORLD.allreduce(1))'
"""


def plan(cluster: Cluster, nodes: int, gpus: int, image: str | None) -> Plan:
    """One case for each concern, because a failing case does not stop the later ones."""
    case = locations.resolve(Case("", "", "", {}, (), source=Source(image=image)), cluster)
    everywhere, bare = tuple(range(nodes)), StepMaker(cluster)
    cases = [
        CasePlan(
            "nodes",
            "nodes",
            setup=(bare.step("nodes", "setup", "task", _node_check(cluster, nodes), everywhere),),
        )
    ]
    maker, cached = bare, locations.image_file(case.image, cluster)

    def add(name: str, program: Program) -> None:
        step = maker.step(name, "setup", "task", program, everywhere, (0,) if program.mpi else ())
        cases.append(CasePlan(name, name, setup=(step,), image=case.image, image_file=cached))

    if case.image:
        mounts = locations.mounts(case, cluster, ("${run.dir}",), ())
        maker = StepMaker(cluster, container_flags(cached or case.image, "doctor", mounts, cluster))
        add("container", shell(_IN_CONTAINER))
    if cluster.scheduler == "slurm" and cluster.mpi != "none":
        add("mpi", dataclasses.replace(shell(_RANKS), mpi=True))
    return jobs.job("doctor", tuple(cases), cluster, Hardware("", gpus, nodes), _LIMITS)


def _node_check(cluster: Cluster, nodes: int) -> Program:
    peers = ",".join(f"${{host.{node}}}:${{port.{node}.doctor}}" for node in range(nodes))
    command = (jobs.python(cluster), "-I", "-S", "node_check.py", peers, *paths(cluster))
    return Program(command, files={"node_check.py": Path(__file__).with_name("node_check.py").read_text()})


def paths(cluster: Cluster) -> list[str]:
    """Those of the profile that the nodes must have. One inside a mount exists only in the container."""
    mounts = [mount.split(":") for mount in (cluster.container or Container()).mounts]
    named = [cluster.models_root or "", *cluster.models.values()]
    outside = [path for path in named if not any(m[1:] and Path(path).is_relative_to(m[1]) for m in mounts)]
    return [path for path in (*outside, *(mount[0] for mount in mounts)) if path.startswith("/")]

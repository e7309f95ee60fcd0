"""The doctor's job. It is planned, submitted and supervised as a stage is, so it proves the real path."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import CasePlan, Plan, Program
from orchestrator.model.stage import Hardware, Limits, Source
from orchestrator.planning import confinement, containers, jobs
from orchestrator.planning.host import Host
from orchestrator.planning.locations import Locations
from orchestrator.planning.steps import StepBuilder, setup_task, shell
from orchestrator.runs.prepare import images

_LIMITS = Limits(total=15 * 60, startup=12 * 60)  # nearly all of it for unpacking an image
_IN_CONTAINER = 'touch "written-by-$STAGECTL_RANK"'
_RANKS = """\
test -n "${PMIX_RANK-}${PMI_RANK-}" || { echo "srun gave this task neither PMIX_RANK nor PMI_RANK"; exit 1; }
python3 -c 'import mpi4py' 2>/dev/null || exit 0
python3 -c 'from mpi4py import MPI; print("ranks counted:", MPI.COMM_WORLD.allreduce(1))'
"""


def plan(cluster: Cluster, nodes: int, gpus: int, image: str | None) -> Plan:
    """The plan of the doctor's job, as this machine submits it.

    It has one case for each concern, because a failing case does not stop the later ones.
    """
    host = Host.here()
    locations = Locations(cluster, host)
    image = locations.chosen_image(image)
    image_id = images.identify(image, cluster, host) if image else None
    everywhere = tuple(range(nodes))
    steps = StepBuilder(cluster)
    node_check = steps.step(setup_task("nodes", _node_check(cluster, host, nodes), everywhere))
    cases = [CasePlan("nodes", "nodes", setup=(node_check,))]

    in_container = []
    if image:
        container = confinement.alone(locations, locations.image_to_start(image, image_id), "doctor")
        steps = StepBuilder(cluster, container, protected=locations.protected(()))
        in_container.append(setup_task("container", shell(_IN_CONTAINER), everywhere))
    if cluster.scheduler == "slurm" and cluster.mpi != "none":
        ranks = setup_task("mpi", dataclasses.replace(shell(_RANKS), mpi=True), everywhere)
        in_container.append(dataclasses.replace(ranks, gpus=(0,)))  # one rank on each node
    for task in in_container:
        cases.append(
            CasePlan(
                task.name,
                task.name,
                setup=(steps.step(task),),
                source=Source(image_id=image_id),
                image=image,
                image_file=locations.image_file(image, image_id),
                protected=steps.protected,
            )
        )
    return jobs.job("doctor", tuple(cases), cluster, host, Hardware("", gpus, nodes), _LIMITS)


def _node_check(cluster: Cluster, host: Host, nodes: int) -> Program:
    peers = ",".join(f"${{host.{node}}}:${{port.{node}.doctor}}" for node in range(nodes))
    command = (host.python_for(cluster), "-I", "-S", "node_check.py", peers, *paths(cluster))
    return Program(command, files={"node_check.py": Path(__file__).with_name("node_check.py").read_text()})


def paths(cluster: Cluster) -> list[str]:
    """The profile's paths that every node must have. One inside a mount exists only in the container."""
    mounts = [mount.split(":") for mount in containers.settings_of(cluster).mounts]
    sources = [parts[0] for parts in mounts]
    targets = [parts[1] for parts in mounts if len(parts) > 1]
    models = [cluster.models_root or "", *cluster.models.values()]
    outside = [path for path in models if not any(Path(path).is_relative_to(target) for target in targets)]
    return [path for path in (*outside, *sources) if path.startswith("/")]

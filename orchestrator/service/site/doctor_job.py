"""The doctor's job. It is planned, submitted and supervised as a stage is, so it proves the real path."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from orchestrator.engines import ENGINES
from orchestrator.engines.api import MPI_VARIABLES
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import CasePlan, Plan, Program, Step
from orchestrator.model.stage import Hardware, Limits, Source
from orchestrator.planning import confinement, containers, jobs
from orchestrator.planning.host import Host
from orchestrator.planning.locations import Locations
from orchestrator.planning.steps import StepBuilder, setup_task, shell
from orchestrator.runs.prepare import images

_LIMITS = Limits(total=15 * 60, startup=12 * 60)  # nearly all of it for unpacking an image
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

    if image:
        container = confinement.alone(locations, locations.image_to_start(image, image_id), "doctor")
        steps = StepBuilder(cluster, container, protected=locations.protected(()))
    in_container: list[tuple[Step, ...]] = []
    if cluster.scheduler == "slurm" and cluster.mpi != "none":
        ranks = setup_task("mpi", dataclasses.replace(shell(_RANKS), mpi=True), everywhere)
        in_container.append((steps.step(dataclasses.replace(ranks, gpus=(0,))),))  # one rank on each node
    inside = steps.step(setup_task("inside", _inside(), everywhere))
    in_container.append((inside, *_removal(inside, cluster)))
    for setup in in_container:
        cases.append(
            CasePlan(
                setup[0].name,
                setup[0].name,
                setup=setup,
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


def _inside() -> Program:
    files = {"inside.sh": Path(__file__).with_name("inside.sh").read_text()}
    engines = [f"{python}:{package}" for package, python in engine_packages().items()]
    return Program(("bash", "inside.sh", *engines), unset=MPI_VARIABLES, files=files)


def engine_packages() -> dict[str, str]:
    """The Python package of each engine that can serve by itself, and the interpreter that it runs under."""
    engines = (ENGINES[name] for name in ENGINES)
    return {engine.package: engine.python for engine in engines if engine.package and not engine.only_behind}


def _removal(step: Step, cluster: Cluster) -> tuple[Step, ...]:
    """The step that removes another's container, if it has one.

    An agent does the same after every case, but nobody hears how that went. Like an agent, it gets none of
    the profile's variables.
    """
    if step.container is None or not step.container.removal:
        return ()
    outside = StepBuilder(dataclasses.replace(cluster, env={}, unset_env=()))
    return (outside.step(setup_task("removal", Program(step.container.removal), step.nodes)),)


def paths(cluster: Cluster) -> list[str]:
    """The profile's paths that every node must have. One inside a mount exists only in the container."""
    mounts = [mount.split(":") for mount in containers.settings_of(cluster).mounts]
    sources = [parts[0] for parts in mounts]
    targets = [parts[1] for parts in mounts if len(parts) > 1]
    models = [cluster.models_root or "", *cluster.models.values()]
    outside = [path for path in models if not any(Path(path).is_relative_to(target) for target in targets)]
    return [path for path in (*outside, *sources) if path.startswith("/")]

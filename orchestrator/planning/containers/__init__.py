"""The container runtimes. No other code knows how a container is started or an image is fetched."""

from __future__ import annotations

from orchestrator.engines.registry import Registry
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster, Container
from orchestrator.planning.containers.api import ContainerRuntime

RUNTIMES: Registry[ContainerRuntime] = Registry(
    {
        "pyxis": "orchestrator.planning.containers.pyxis:RUNTIME",
        "apptainer": "orchestrator.planning.containers.apptainer:RUNTIME",
    }
)


def settings_of(cluster: Cluster) -> Container:
    """A profile's `container`, or the defaults where it has none."""
    return cluster.container or Container()


def runtime_of(cluster: Cluster) -> ContainerRuntime:
    """The runtime that a profile names."""
    name = settings_of(cluster).runtime
    if name not in RUNTIMES:
        message = f"the profile {cluster.name} names the container runtime {name!r}, which is unknown"
        raise UserError(message, f"set container.runtime to {' or '.join(RUNTIMES)}")
    return RUNTIMES[name]

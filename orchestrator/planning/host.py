"""What a plan depends on of the machine that submits it."""

from __future__ import annotations

import dataclasses
import os
import platform
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import places
from orchestrator.model.cluster import Cluster
from orchestrator.planning.containers import RUNTIMES


@dataclass(frozen=True)
class Host:
    """The submitting machine, as data, so that planning itself looks at nothing."""

    cwd: Path  # relative paths lie under it
    state_home: Path  # the working folder of a cluster that names none
    arch: str  # of a cluster that names none
    python: str  # likewise
    image_tools: frozenset[str]  # of the container runtimes; without its tool, none can cache an image
    is_guess: bool = False  # it stands in for a login node, which was not asked
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)  # it may hold secrets
    own_folders: tuple[str, ...] = ()  # of stagectl itself: its code, its profiles and its history

    @classmethod
    def here(cls) -> Host:
        """This machine."""
        tools = frozenset(runtime.tool for runtime in RUNTIMES.values() if shutil.which(runtime.tool))
        return cls(
            Path.cwd(),
            places.state_home(),
            platform.machine(),
            sys.executable,
            tools,
            environ=dict(os.environ),
            own_folders=(str(places.PACKAGE), sys.prefix, *map(str, places.homes())),
        )

    @classmethod
    def of(cls, cluster: Cluster) -> Host:
        """The machine that would submit to a cluster, as far as it is known without asking another."""
        if cluster.login is None:
            return cls.here()
        every_tool = frozenset(runtime.tool for runtime in RUNTIMES.values())
        return dataclasses.replace(
            cls.here(), python=cluster.login.python, image_tools=every_tool, is_guess=True
        )

    def python_for(self, cluster: Cluster) -> str:
        """The interpreter on the cluster's nodes."""
        return cluster.python or self.python

    def arch_for(self, cluster: Cluster) -> str:
        """The architecture of the cluster's nodes."""
        return cluster.arch or self.arch

    def workdir_for(self, cluster: Cluster) -> Path:
        """The folder of the cluster's runs, builds and images."""
        return Path(cluster.workdir) if cluster.workdir else self.state_home

    def absolute(self, *parts: str) -> str:
        """A path as this machine would resolve it, without following links."""
        return os.path.normpath(self.cwd.joinpath(*parts))

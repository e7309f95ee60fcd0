"""From the names that a user gives to the cluster, the stages and the source that they mean."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import sources
from orchestrator.definitions.native import clusters
from orchestrator.definitions.selection import Selection, select
from orchestrator.errors import Problem
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import Plan
from orchestrator.model.result import Origin
from orchestrator.model.stage import Source, Stage, with_source
from orchestrator.planning import planner
from orchestrator.planning.host import Host


@dataclass(frozen=True)
class Definitions:
    """Where the names of stages are looked up, and how the stages are changed."""

    stages_dir: str | None = None
    overlay: str | None = None
    sets: tuple[str, ...] = ()

    @property
    def stages_path(self) -> Path | None:
        return Path(self.stages_dir) if self.stages_dir else None

    @property
    def overlay_path(self) -> Path | None:
        return Path(self.overlay) if self.overlay else None


@dataclass(frozen=True)
class StageChoice:
    """Which stages are meant."""

    names: tuple[str, ...] = ()  # names, selectors, patterns or paths
    stage_list: tuple[str, ...] = ()
    extra_stage: tuple[str, ...] = ()
    gpu_type: tuple[str, ...] = ()
    pre_merge: bool = False
    post_merge: bool = False

    def selection(self) -> Selection:
        return Selection(
            self.names, self.stage_list, self.extra_stage, self.gpu_type, self.pre_merge, self.post_merge
        )


@dataclass(frozen=True)
class SourceChoice:
    """Which code is measured."""

    repo: str | None = None
    commit: str | None = None
    patches: tuple[str, ...] = ()
    artifact: str | None = None
    image: str | None = None

    def identify(self) -> Source:
        """Resolve the commit and the patches."""
        if not (self.repo or self.commit or self.patches):
            return Source()
        if self.artifact and self.commit and not (self.repo or self.patches):
            return Source(commit=self.commit)  # it only says what the artifact was built from
        patches = [Path(patch) for patch in self.patches]
        return sources.identify(Path(self.repo or "."), self.commit or "HEAD", patches)


@dataclass(frozen=True)
class RunRequest:
    """What `run` is asked to do, and what `plan` shows."""

    stages: StageChoice
    source: SourceChoice = field(default_factory=SourceChoice)
    cluster: str | None = None
    simulate: bool = False
    origin: Origin = field(default_factory=Origin)
    fail_fast: bool = True
    clean_env: bool = False
    definitions: Definitions = field(default_factory=Definitions)
    nsys: tuple[str, ...] = ()
    changed_workloads: tuple[str, ...] = ()  # the stages whose fixed references are for another workload


def load_cluster(name: str | None, *, simulate: bool = False) -> Cluster:
    """Read the named profile. The default is `slurm`, or `local` for a simulation."""
    default = "local" if simulate else "slurm"
    return clusters.load_cluster(name or default)


def resolve_stages(request: RunRequest, artifact: str | None, warn: Callable[[Problem], None]) -> list[Stage]:
    """The selected stages, each with the source under test. `artifact` is where that will lie."""
    definitions = request.definitions
    selected = select(
        request.stages.selection(), definitions.stages_path, definitions.sets, definitions.overlay_path
    )
    for warning in selected.warnings:
        warn(warning)
    source = dataclasses.replace(request.source.identify(), artifact=artifact, image=request.source.image)
    return [_profiled(with_source(stage, source), request.nsys) for stage in selected.stages]


def _profiled(stage: Stage, ranks: tuple[str, ...]) -> Stage:
    cases = tuple(dataclasses.replace(case, nsys=ranks) for case in stage.cases)
    return dataclasses.replace(stage, cases=cases)


def plans(request: RunRequest, warn: Callable[[Problem], None]) -> list[Plan]:
    """Plan the stages as `run` would, without fetching their artifact."""
    cluster = load_cluster(request.cluster, simulate=request.simulate)
    artifact = request.source.artifact
    if artifact and Path(artifact).is_dir():
        artifact = str(Path(artifact).absolute())
    elif artifact:
        artifact = "${artifact.dir}"
    host = Host.of(cluster)
    stages = resolve_stages(request, artifact, warn)
    return [planner.plan(stage, cluster, host, simulate=request.simulate) for stage in stages]

"""A case's `dependencies`: their builds, and their part of `setup`."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Sequence

from orchestrator.model.plan import CasePlan
from orchestrator.model.stage import Case, Dependency, Source
from orchestrator.planning import builds
from orchestrator.planning.confinement import CaseContainers
from orchestrator.planning.locations import Locations
from orchestrator.planning.steps import StepBuilder


def built(case: Case, locations: Locations) -> Iterator[CasePlan]:
    """A plan that only builds, for each dependency of a resolved case that has a source."""
    for dependency in case.dependencies:
        alone = _as_case(dependency, case, locations)
        folder = locations.build_folder(alone, simulate=False)
        if folder is None:
            continue
        artifact = str(folder / "artifact")
        containers = CaseContainers(alone, "case-1", (), artifact, locations)
        steps = StepBuilder(locations.cluster, forced_env={"STAGECTL_ARTIFACT": artifact})
        yield CasePlan(
            case.selector,
            dependency.name,
            source=alone.source,
            image=case.image,
            artifact=artifact,
            build=builds.plan(alone, folder, steps, containers, None, locations),
        )


def with_setup(case: Case, plans: Sequence[CasePlan]) -> Case:
    """The case whose `setup` first installs its dependencies. Each has a shell, and its own artifact."""
    artifacts = {plan.folder: plan.artifact for plan in plans}
    parts = []
    for dependency in case.dependencies:
        artifact = artifacts.get(dependency.name)
        variable = f"STAGECTL_ARTIFACT={shlex.quote(artifact)} " if artifact else ""
        parts.append(f"{variable}bash -e -o pipefail -c {shlex.quote(dependency.setup)}")
    if not parts:
        return case
    return dataclasses.replace(case, setup="\n".join([*parts, case.setup or ""]).rstrip())


def _as_case(dependency: Dependency, case: Case, locations: Locations) -> Case:
    """The dependency as if it were under test. With only the image in common, stages share its build."""
    source = Source(url=dependency.git, commit=dependency.commit, image_id=case.source.image_id)
    return Case(
        case.selector,
        case.engine,
        model="",
        roles={},
        loads=(),
        env=locations.cluster.env,
        image=case.image,
        build=dependency.build,
        setup=dependency.setup,
        source=source,
    )

"""Where on the host lie the files that a case's commands say they need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from orchestrator.model import mounts
from orchestrator.model.plan import Need
from orchestrator.model.stage import Case
from orchestrator.planning.locations import Locations


def of_case(case: Case, locations: Locations) -> tuple[Need, ...]:
    """Those of a resolved case's dependencies and loads, each once."""
    declared = list(map(mounts.Mount.parse, locations.declared_mounts(case.mounts)))

    def on_host(paths: Sequence[str], *, in_container: bool) -> Iterator[str]:
        for path in paths:
            if not in_container:
                yield path
            elif mount := mounts.showing(path, declared):
                yield mount.on_host(path)

    owners = [(dependency.needs, case.image) for dependency in case.dependencies]
    owners += [
        (load.needs, case.image or (load.image and locations.chosen_image(load.image))) for load in case.loads
    ]
    found = [
        Need(paths[0], tuple(on_host(paths, in_container=bool(image))))
        for needs, image in owners
        for paths in needs
    ]
    return tuple(dict.fromkeys(found))

"""Resolving images, artifacts and dependencies to their content, before anything is submitted.

A tag or a path is a name, and what it stands for changes. So it is resolved once, when a run or a study
begins, and the answer is stored in that folder's manifest. Plans, caches and results then go by the content.
Models, datasets and mounts stay known by name.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator import redaction
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.model.contents import Contents
from orchestrator.model.stage import Case, Dependency, Stage
from orchestrator.planning.host import Host
from orchestrator.planning.locations import Locations
from orchestrator.runs.prepare import images
from orchestrator.sources import artifacts, remote


class Move(NamedTuple):
    """A name that no longer stands for what it did, or of which that cannot be told."""

    message: str
    is_certain: bool = True


def resolve(stages: Sequence[Stage], cluster: Cluster, *, simulate: bool = False) -> Contents:
    """Find the content of every image, artifact and dependency that the stages would use on this cluster."""
    host = Host.here()
    image_ids = {image: images.identify(image, cluster, host) for image in _images(stages, cluster)}
    return Contents(image_ids, resolve_artifacts(stages), {} if simulate else _resolve_commits(stages))


def _resolve_commits(stages: Sequence[Stage]) -> dict[str, str]:
    cases = _measured_cases(stages)
    named = {_name_of(each): each for case in cases for each in case.dependencies if each.git}
    return {name: remote.resolve(str(each.git), each.rev) for name, each in named.items()}


def _name_of(dependency: Dependency) -> str:
    """The name of a dependency's source. It is stored and shown, so it holds no password."""
    return redaction.redact(f"{dependency.git}@{dependency.rev}")


def resolve_artifacts(stages: Sequence[Stage]) -> dict[str, str]:
    """The digest of each artifact, by its folder. A missing one is left to preflight, which reports it."""
    folders = dict.fromkeys(case.source.artifact for case in _measured_cases(stages))
    return {name: artifacts.digest_of(Path(name)) for name in folders if name and Path(name).is_dir()}


def refuse_unresolved(stages: Sequence[Stage], contents: Contents, cluster: Cluster) -> None:
    """Refuse an image without an id, as a relative path gives in another folder. No cache could key on it."""
    for image in _images(stages, cluster):
        if image not in contents.images:
            message = f"the image {image} is not the one that this work began with"
            raise UserError(message, "repeat the command in its first folder, or give an absolute path")


def _images(stages: Sequence[Stage], cluster: Cluster) -> list[str]:
    """The images that the stages would use on this cluster, each once."""
    locations = Locations(cluster, Host.here())
    return list(dict.fromkeys(image for case in _measured_cases(stages) for image in locations.images(case)))


def _measured_cases(stages: Sequence[Stage]) -> list[Case]:
    return [case for stage in stages if not stage.waived for case in stage.cases]


def pinned(stages: Iterable[Stage], contents: Contents | None, cluster: Cluster) -> list[Stage]:
    """The stages, with the content of their names in each case's source. Release 0.1.0 stored no contents."""
    known = contents or Contents()
    locations = Locations(cluster, Host.here())

    def pin(case: Case) -> Case:
        image_id = known.images.get(locations.image_of(case) or "")
        digest = known.artifacts.get(case.source.artifact or "")
        others = {name: known.images[name] for name in locations.other_images(case) if name in known.images}
        source = replace(case.source, image_id=image_id, artifact_digest=digest, other_image_ids=others)
        dependencies = [replace(each, commit=known.commits.get(_name_of(each))) for each in case.dependencies]
        return replace(case, source=source, dependencies=tuple(dependencies))

    return [replace(stage, cases=tuple(map(pin, stage.cases))) for stage in stages]


def moves(before: Contents | None, now: Contents) -> list[Move]:
    """How the names of `now` differ from what a folder has stored for them."""
    stored = before or Contents()
    found = [
        *_moves("image", stored.images, now.images),
        *_moves("artifact", stored.artifacts, now.artifacts),
    ]
    for name, commit in now.commits.items():
        if stored.commits.get(name, commit) != commit:
            found.append(
                Move(f"the dependency {name} was {_short(stored.commits[name])}, and is now {_short(commit)}")
            )
    return found


def _moves(kind: str, before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Move]:
    for name, content in now.items():
        earlier = before.get(name)
        if earlier is None and content in before.values():
            continue  # the same content, in another workspace
        if not before or not all(images.is_content(one) for one in (earlier or content, content)):
            yield Move(f"nothing tells whether the {kind} {name} is still the same", is_certain=False)
        elif earlier is None:
            yield Move(f"the {kind} {name} is another one")
        elif earlier != content:
            yield Move(f"the {kind} {name} was {_short(earlier)}, and is now {_short(content)}")


def _short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]

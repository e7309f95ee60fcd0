"""What a stage's names mean on one cluster: models, datasets, images and artifacts."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from orchestrator import files, places
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.plan import Input
from orchestrator.model.stage import Case, Role


def arch(cluster: Cluster) -> str:
    return cluster.arch or platform.machine()


def resolve(case: Case, cluster: Cluster) -> Case:
    """The case with its model, tokenizers, datasets and image as this cluster knows them, and its `env`."""
    loads = tuple(
        dataclasses.replace(
            load,
            dataset=load.dataset and _path(load.dataset, cluster),
            tokenizer=load.tokenizer and _model(load.tokenizer, cluster),
        )
        for load in case.loads
    )
    under_root = case.model_dir and case.model not in cluster.models
    model = _path(case.model_dir or "", cluster) if under_root else _model(case.model, cluster)
    roles = json.dumps(codec.encode(case.roles))
    for name, value in (("${model}", model), ("${models_root}", _path("", cluster))):
        roles = roles.replace(name, json.dumps(value)[1:-1])
    filled = {name: codec.decode(Role, role) for name, role in json.loads(roles).items()}
    named = case.source.image or case.image or (cluster.container or Container()).image
    found = image(named, cluster) if named and cluster.scheduler != "local" else None
    env = {**cluster.env, **case.env}
    return dataclasses.replace(case, model=model, roles=filled, loads=loads, image=found, env=env)


def _model(name: str, cluster: Cluster) -> str:
    name = cluster.models.get(name, name)
    is_hub_id = name.startswith("hf:") or re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
    return name.removeprefix("hf:") if is_hub_id else _path(name, cluster)


def _path(name: str, cluster: Cluster) -> str:
    return os.path.normpath(Path(cluster.models_root or "", name).absolute())


def image(name: str, cluster: Cluster) -> str:
    name = (cluster.container or Container()).images.get(name, name)
    if name.startswith(("/", "./", "../")) or name.endswith(".sqsh"):
        return os.path.normpath(Path(name).absolute())
    # enroot wants `#` after the registry, and would look for REGISTRY/NAME on Docker Hub.
    name = name.removeprefix("docker://")
    return name if "#" in name or "://" in name else re.sub(r"^([^/]*[.:][^/]*|localhost)/", r"\1#", name)


def image_file(image: str | None, cluster: Cluster) -> str | None:
    """Where a registry image is cached; None for an image that is a file already."""
    if image is None or image.startswith("/") or not (cluster.container or Container()).cache:
        return None
    return str(
        places.workdir(cluster.workdir) / "images" / f"{files.digest([image, arch(cluster)])[:24]}.sqsh"
    )


def build_folder(case: Case, cluster: Cluster) -> Path | None:
    if case.source.artifact or not (case.source.tree and case.build):
        return None
    key = files.digest([case.source.tree, case.build, case.setup, case.image, arch(cluster)])
    return places.workdir(cluster.workdir) / "builds" / key[:24]


def artifact(case: Case, cluster: Cluster) -> str | None:
    folder = build_folder(case, cluster)
    return str(folder / "artifact") if folder else case.source.artifact


def inputs(written: Case, cluster: Cluster, others: Iterable[Input] = ()) -> tuple[Input, ...]:
    """The models and data of a case, where they are files, by their paths outside the container."""
    case = resolve(written, cluster)
    drafts = re.findall(
        r'"\$\{models_root\}/([^"\\]+)"', json.dumps(codec.encode(written.roles), ensure_ascii=False)
    )
    named = [("model", path) for path in (case.model, *(_path(draft, cluster) for draft in drafts))]
    named += [
        pair
        for load in case.loads
        for pair in (("dataset", load.dataset or ""), ("tokenizer", load.tokenizer or ""))
    ]
    named += [(item.what, item.path) for item in others if "${" not in item.path]
    found = (
        Input(what, _outside(path, case, cluster) or path) for what, path in named if path.startswith("/")
    )
    return tuple(dict.fromkeys(found))


def mounts(case: Case, cluster: Cluster, writable: tuple[str, ...], readable: tuple[str, ...]) -> list[str]:
    """The declared mounts, and the given paths at their own place unless a declared one covers them."""
    own = [f"{path}:{path}" for path in writable]
    own += [f"{path}:{path}:ro" for path in readable if not _outside(path, case, cluster)]
    declared = [mount if ":" in mount else f"{mount}:{mount}" for mount in _declared(case, cluster)]
    return list(dict.fromkeys(declared + own))


def _declared(case: Case, cluster: Cluster) -> tuple[str, ...]:
    return (*(cluster.container or Container()).mounts, *case.mounts) if case.image else ()


def _outside(path: str, case: Case, cluster: Cluster) -> str | None:
    """The host's path behind one in the container. A later mount covers an earlier one."""
    for mount in reversed(_declared(case, cluster)):
        host, inside, *_ = (*mount.split(":"), mount)
        if PurePosixPath(path).is_relative_to(inside):
            return str(host / PurePosixPath(path).relative_to(inside))
    return None

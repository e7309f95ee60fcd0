"""Cluster profiles and files of signatures."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator import places
from orchestrator.definitions.native import schemas
from orchestrator.definitions.native.documents import beside, check_document, kind_of, read_mapping
from orchestrator.definitions.native.quantities import seconds
from orchestrator.definitions.native.tree import listed
from orchestrator.errors import Problem, UserError
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster, Signature
from orchestrator.spelling import did_you_mean

BUILT_IN = {"slurm": Cluster("slurm"), "local": Cluster("local", scheduler="local")}

_PATH_KEYS = ("workdir", "python", "models_root", "models")
_CONTAINER_PATH_KEYS = ("image", "images", "mounts")
_DURATION_KEYS = {"build": ("time",), "limits": ("queue", "avoid_node", "node_silence", "log_lag")}


def cluster_names() -> list[str]:
    """The names of the built-in profiles, and of the user's."""
    return [*BUILT_IN, *sorted(path.stem for path in _profiles_folder().glob("*.y*ml"))]


def load_cluster(name_or_file: str) -> Cluster:
    """The profile in a file, else the user's of that name, else a built-in one.

    So a user's slurm.yaml becomes the default. A built-in name never means a file in the current folder.
    """
    folder = _profiles_folder()
    candidates = [folder / f"{name_or_file}{suffix}" for suffix in (".yaml", ".yml")]
    if name_or_file not in BUILT_IN:
        candidates.insert(0, Path(name_or_file))
    for path in candidates:
        if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 - pathlib raises on a long name
            return _read_cluster(path)
    if name_or_file in BUILT_IN:
        return BUILT_IN[name_or_file]
    known = cluster_names()
    fix = f"The profiles are {', '.join(known)}; `stagectl init` writes another"
    fix = f"{did_you_mean(name_or_file, known)} {fix}".strip()
    raise UserError(f"{name_or_file!r} is no file, and no cluster profile in {folder}", fix)


def load_signatures(path: Path) -> tuple[Signature, ...]:
    """The signatures in a file that holds nothing else of a profile."""
    profile = schemas.load("cluster")
    keys = ["version", "signatures"]
    schema = {**profile, "properties": {key: profile["properties"][key] for key in keys}, "required": keys}
    written, duplicates = read_mapping(path)
    document = check_document(written, schema, str(path), duplicates)
    return tuple(Signature(**item) for item in document.data["signatures"])


def _profiles_folder() -> Path:
    return places.config_home() / "clusters"


def _read_cluster(path: Path) -> Cluster:
    file = str(path)
    written, duplicates = read_mapping(path)
    if kind_of(written) == "srtslurm.yaml":
        fix = f"write a profile from it with `stagectl convert {file} --out PROFILE.yaml`"
        raise UserError([Problem("this is srt-slurm's cluster file, and no profile", fix, file)])
    data = check_document(written, schemas.load("cluster"), file, duplicates).data
    for name, keys in _DURATION_KEYS.items():
        section = data.get(name, {})
        for key in section.keys() & keys:
            section[key] = seconds(section[key])
    is_remote = "login" in data
    if is_remote:
        data["login"]["hosts"] = listed(data["login"]["hosts"])
    for section, keys in ((data, _PATH_KEYS), (data.get("container", {}), _CONTAINER_PATH_KEYS)):
        for key in section.keys() & keys:
            section[key] = _absolute(section[key], file, is_remote)
    return codec.decode(Cluster, data)


def _absolute(value: Any, file: str, is_remote: bool) -> Any:
    """A path, or each of several, made absolute. `~` is left to a login node, as it means the home there."""
    if isinstance(value, Mapping):
        return {key: _absolute(item, file, is_remote) for key, item in value.items()}
    if isinstance(value, list):
        return [_absolute(item, file, is_remote) for item in value]
    if not is_remote:
        value = os.path.expanduser(value)  # noqa: PTH111 - pathlib would drop the ./ and rewrite a URL
    return beside(value, file)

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

_PATHS = ("workdir", "python", "models_root", "models")
_DURATIONS = (("build", "time"), *(("limits", k) for k in ("queue", "avoid_node", "node_silence", "log_lag")))


def cluster_names() -> list[str]:
    return [*BUILT_IN, *sorted(path.stem for path in (places.config_home() / "clusters").glob("*.y*ml"))]


def load_cluster(name_or_file: str) -> Cluster:
    """A file, else a named profile, else a built-in one. So a user's slurm.yaml becomes the default."""
    folder = places.config_home() / "clusters"
    named = [folder / f"{name_or_file}{suffix}" for suffix in (".yaml", ".yml")]
    for path in named if name_or_file in BUILT_IN else [Path(name_or_file), *named]:
        if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 - pathlib raises on a long name
            return _read_cluster(path)
    if name_or_file in BUILT_IN:
        return BUILT_IN[name_or_file]
    known = cluster_names()
    fix = f"The profiles are {', '.join(known)}; `stagectl init` writes another"
    fix = f"{did_you_mean(name_or_file, known)} {fix}".strip()
    raise UserError(f"{name_or_file!r} is no file, and no cluster profile in {folder}", fix)


def load_signatures(path: Path) -> tuple[Signature, ...]:
    profile = schemas.load("cluster")
    keys = ["version", "signatures"]
    schema = {**profile, "properties": {key: profile["properties"][key] for key in keys}, "required": keys}
    written, problems = read_mapping(path)
    return tuple(
        Signature(**item) for item in check_document(written, schema, str(path), problems).data[keys[1]]
    )


def _read_cluster(path: Path) -> Cluster:
    file, (written, duplicates) = str(path), read_mapping(path)
    if kind_of(written) == "srtslurm.yaml":
        fix = f"write a profile from it with `stagectl convert {file} --out PROFILE.yaml`"
        raise UserError([Problem("this is srt-slurm's cluster file, and no profile", fix, file)])
    data = check_document(written, schemas.load("cluster"), file, duplicates).data
    for section, key in _DURATIONS:
        if key in data.get(section, ()):
            data[section][key] = seconds(data[section][key])
    if "login" in data:
        data["login"]["hosts"] = listed(data["login"]["hosts"])
    for holder, keys in ((data, _PATHS), (data.get("container", {}), ("image", "images", "mounts"))):
        holder |= {key: _absolute(holder[key], file, "login" in data) for key in keys if key in holder}
    return codec.decode(Cluster, data)


def _absolute(value: Any, file: str, remote: bool) -> Any:
    """`~` is left to the login node where there is one, since it means the home there."""
    if isinstance(value, Mapping):
        return {key: _absolute(item, file, remote) for key, item in value.items()}
    if isinstance(value, list):
        return [_absolute(item, file, remote) for item in value]
    return beside(value if remote else os.path.expanduser(value), file)  # noqa: PTH111

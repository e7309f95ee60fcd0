"""Digests that say whether two requests are the same, and that stay the same from release to release.

Run folders, studies and series store such digests, and an upgraded stagectl must arrive at them again. So a
field enters a digest only once it differs from its default: adding a field changes no stored digest.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from orchestrator import files
from orchestrator.model.cluster import Budget, BuildJob, Cluster, Container, Login, Signature
from orchestrator.model.result import Origin
from orchestrator.model.stage import Case, Frontend, Gate, Limits, Load, Role, Rule, Source, Stage

# The fields that the identities of version 1 hold even at their default. This table is a stored format:
# add nothing to it.
_HASHED_AT_DEFAULT: Mapping[type, str] = {
    Budget: "queue retries confirmations avoid_node node_silence log_lag",
    BuildJob: "cpus time sbatch",
    Case: "mode frontend env evidence gates mounts simulator source nsys",
    Cluster: "scheduler gpu_request segment mpi sbatch srun env unset_env pass_env models build limits "
    "signatures",
    Container: "images mounts mount_home cache",
    Frontend: "kind config env args",
    Gate: "advisory",
    Limits: "total startup shutdown",
    Load: "rounds client range_ratio streaming warmup endpoint chat_template env args",
    Login: "ssh_options python",
    Origin: "target_branch",
    Role: "config env args numa_bind",
    Rule: "ranks during expect",
    Signature: "blame message advice retry blames_node echo harmless",
    Source: "patches",
    Stage: "when placement limits description unsupported document",
}
# Keys of a config that a reader supplies where release 0.1.0 did not. The user's file is still the same.
_SUPPLIED_KEYS = ("nginx-before-one", "services-path")
_SUPPLIED_VALUES = (("reuse_prompts", "harness"),)  # likewise, of keys that a user may set to something else


def of_request(request: Any) -> str:
    """The identity of what a run or a study was asked to do: any model data, in lists and mappings."""
    return files.digest(_as_data(request, _HASHED_AT_DEFAULT))


def fingerprint(settings: Mapping[str, Any]) -> str:
    """The identity of the settings that shape a figure. Equal fingerprints make one series."""
    return files.digest(without_defaults(settings))[:16]


def without_defaults(value: Any) -> Any:
    """JSON data for `value`, without the fields that hold their default."""
    return _as_data(value, {})


def _as_data(value: Any, kept: Mapping[type, str]) -> Any:
    if isinstance(value, (str, int, float)) or value is None:
        return value
    if isinstance(value, Mapping):
        return {key: _as_data(item, kept) for key, item in _as_written(value).items()}
    if isinstance(value, (tuple, list)):
        return [_as_data(item, kept) for item in value]
    always = kept.get(type(value), "").split()
    data = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if (field.name, item) in _SUPPLIED_VALUES:
            continue
        # A field that is not compared follows from the others, and so tells no two requests apart.
        if field.compare and (field.name in always or _as_written(item) != _default(field)):
            data[field.name] = _as_data(item, kept)
    return data


def _as_written(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: item
            for key, item in value.items()
            if key not in _SUPPLIED_KEYS and (key, item) not in _SUPPLIED_VALUES
        }
    return value


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()

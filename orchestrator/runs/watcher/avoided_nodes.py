"""The nodes that were to blame for a fault, which later jobs on that cluster avoid for a while.

All users of a workdir share the list, and it is only advice. So no fault of its files stops a run.
A simulated run can make a fault up, so only other simulated runs go by what it has blamed.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.cluster import Cluster
from orchestrator.model.result import StageResult


@dataclass(frozen=True)
class _AvoidedNode:
    node: str
    since: float
    why: str


def _folder(cluster: Cluster, *, simulated: bool) -> Path:
    folder = places.workdir(cluster.workdir) / "avoided-nodes" / files.safe_name(cluster.name)
    return folder / "simulated" if simulated else folder


def learn(cluster: Cluster, verdict: StageResult) -> None:
    """Record the nodes that a verdict blames."""
    folder = _folder(cluster, simulated=verdict.simulated)
    for reason in verdict.reasons:
        if reason.blames_node and reason.node:
            entry = _AvoidedNode(reason.node, verdict.ended or time.time(), reason.message)
            with contextlib.suppress(PermissionError):
                formats.AVOIDED_NODE.named(files.safe_name(reason.node)).save(folder, entry)


def current(cluster: Cluster, *, simulated: bool = False) -> tuple[str, ...]:
    """The nodes that were blamed within limits.avoid_node."""
    oldest = time.time() - cluster.limits.avoid_node
    entries = list(_entries(_folder(cluster, simulated=False)))
    if simulated:
        entries += _entries(_folder(cluster, simulated=True))
    return tuple(entry.node for entry in entries if entry.since > oldest)


def _entries(folder: Path) -> Iterator[_AvoidedNode]:
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(UserError, OSError):
            if entry := formats.AVOIDED_NODE.load_file(_AvoidedNode, path):
                yield entry

"""The nodes that were to blame for a fault, which later jobs on that cluster avoid for a while.

All users of a workdir share the list, and it is only advice. So no fault of its files stops a run.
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


def _folder(cluster: Cluster) -> Path:
    return places.workdir(cluster.workdir) / "avoided-nodes" / files.safe_name(cluster.name)


def learn(cluster: Cluster, verdict: StageResult) -> None:
    """Record the nodes that a verdict blames."""
    for reason in verdict.reasons:
        if reason.blames_node and reason.node:
            entry = _AvoidedNode(reason.node, verdict.ended or time.time(), reason.message)
            with contextlib.suppress(PermissionError):
                formats.AVOIDED_NODE.named(files.safe_name(reason.node)).save(_folder(cluster), entry)


def current(cluster: Cluster) -> tuple[str, ...]:
    """The nodes that were blamed within limits.avoid_node."""
    oldest = time.time() - cluster.limits.avoid_node
    return tuple(entry.node for entry in _entries(cluster) if entry.since > oldest)


def _entries(cluster: Cluster) -> Iterator[_AvoidedNode]:
    for path in sorted(_folder(cluster).glob("*.json")):
        with contextlib.suppress(UserError, OSError):
            if entry := formats.AVOIDED_NODE.load_file(_AvoidedNode, path):
                yield entry

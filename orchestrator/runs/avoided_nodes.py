"""The nodes that were to blame for a fault, which later jobs on that cluster avoid for a while."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.planning import site


@dataclass(frozen=True)
class _Suspect:
    node: str
    since: float
    why: str


def _folder(cluster: Cluster) -> Path:
    return site.workdir(cluster) / "avoided-nodes" / files.safe_name(cluster.name)


def remember(cluster: Cluster, node: str, why: str, since: float) -> None:
    codec.save(_folder(cluster) / f"{files.safe_name(node)}.json", _Suspect(node, since, why))


def avoided(cluster: Cluster) -> tuple[str, ...]:
    suspects = filter(None, (codec.load(_Suspect, path) for path in sorted(_folder(cluster).glob("*.json"))))
    return tuple(
        suspect.node for suspect in suspects if time.time() - suspect.since < cluster.limits.avoid_node
    )

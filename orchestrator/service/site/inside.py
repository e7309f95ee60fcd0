"""The doctor's checks of what an engine would find in its container, or without one on the node."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.model import gpus
from orchestrator.service.site.site_check import SiteCheck

_FINDING = re.compile(r"inside (\d+) (\S+) ?(.*)")
_WITH_IMEX = {"GB200", "GB300"}  # their NVLink spans nodes
_LEAST_LOCKED_KIB = 2**30  # RDMA pins whole KV caches, so only a limit of a TiB or more is as good as none
_LEAST_CPUS_PER_GPU = 4  # a rank's own threads, the server's and the client's


@dataclass(frozen=True)
class NodeView:
    """One node, as node_check.py saw it from outside and inside.sh from within."""

    outside: Mapping[str, Any]
    inside: Mapping[str, Sequence[str]]  # the values of each key

    @property
    def name(self) -> str:
        return str(self.outside["node"])


def views(reports: Sequence[Mapping[str, Any]], lines: Iterable[str]) -> list[NodeView]:
    """Join each node's report with its lines from inside.sh."""
    by_rank: dict[int, dict[str, list[str]]] = {one["rank"]: collections.defaultdict(list) for one in reports}
    for found in filter(None, map(_FINDING.fullmatch, lines)):
        by_rank[int(found[1])][found[2]].append(found[3])
    return [NodeView(report, by_rank[report["rank"]]) for report in reports]


def missing_gpus(nodes: Sequence[NodeView], wanted: int) -> SiteCheck | None:
    """What is wrong, if the container does not show the GPUs that work on its node."""
    fix = (
        "set NVIDIA_VISIBLE_DEVICES: all and NVIDIA_DRIVER_CAPABILITIES: all under `env`; "
        "if they are set, the site's container runtime lacks NVIDIA's hook"
    )
    for node in nodes:
        inside = node.inside
        if errors := inside["driver-error"]:
            message = f"nvidia-smi fails in the container on {node.name}: {' '.join(errors[:2])}"
            return SiteCheck("GPUs", "failed", message, fix)
        shown = len(inside["gpu"] or inside["gpu-device"])
        if shown < wanted:
            return SiteCheck(
                "GPUs", "failed", f"the container on {node.name} shows {shown} of {wanted} GPUs", fix
            )
        if not inside["gpu"]:
            message = f"the container on {node.name} has GPUs, but no nvidia-smi to show that they work"
            return SiteCheck("GPUs", "warning", message, fix)
    return None


def imex(nodes: Sequence[NodeView]) -> SiteCheck:
    """Whether the ranks get a channel of IMEX, without which NVLink does not reach across nodes."""
    for node in nodes:
        if node.inside["channel"]:
            continue
        names = (node.outside["driver"] or {}).get("lines", ())
        needs_it = any(gpus.kinds(name) & _WITH_IMEX for name in names)
        if node.outside["channels"]:
            message = f"{node.name} has IMEX channels, and the container has none"
            fix = "add /dev/nvidia-caps-imex-channels to `container.mounts`; enroot 4.0 mounts it by itself"
            return SiteCheck("IMEX", "failed" if needs_it else "warning", message, fix)
        if needs_it:
            message = f"{node.name} has no IMEX channel, so its NVLink reaches no other node"
            return SiteCheck(
                "IMEX", "warning", message, "ask the site to run nvidia-imex, and to create a channel"
            )
    channels = sorted({channel for node in nodes for channel in node.inside["channel"]})
    if not channels:
        return SiteCheck("IMEX", "skipped", "the nodes have no channel, and no GPU that is known to need one")
    return SiteCheck("IMEX", "ok", f"the ranks see {', '.join(channels[:4])}")


def locked_memory(nodes: Sequence[NodeView]) -> SiteCheck:
    """Whether a rank may pin the memory that RDMA needs."""
    for node in nodes:
        for limit in node.inside["locked"]:
            if limit.isdecimal() and int(limit) < _LEAST_LOCKED_KIB:
                message = f"`ulimit -l` is {limit} KiB on {node.name}, too little for RDMA"
                fix = (
                    "Slurm passes on the submitter's limit: raise that, "
                    "or set `propagate: NONE` under both `sbatch` and `srun`"
                )
                return SiteCheck("locked memory", "warning", message, fix)
    return SiteCheck("locked memory", "ok", "a rank may lock all that it needs")


def cpus(nodes: Sequence[NodeView], planned_gpus: int) -> SiteCheck:
    """Whether there are enough CPUs for each GPU. Too few fail nothing, and slow every figure."""
    fewest, name = min((_cpus_per_gpu(node, planned_gpus), node.name) for node in nodes)
    if fewest < _LEAST_CPUS_PER_GPU:
        fix = "ask for more in the profile: `sbatch: {exclusive: true}`, or `sbatch: {cpus-per-task: 16}`"
        return SiteCheck("CPUs", "warning", f"the job has only {fewest:.3g} for each GPU on {name}", fix)
    return SiteCheck("CPUs", "ok", f"the job has {fewest:.3g} for each GPU")


def _cpus_per_gpu(node: NodeView, planned_gpus: int) -> float:
    """The fewer of those that Slurm granted and those that a rank may run on."""
    allowed = 0
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ",".join(node.inside["cpus"])):
        allowed += int(last or first) - int(first) + 1
    usable = min(allowed or math.inf, node.outside["cpus"] or math.inf)
    return float(usable / (node.outside["gpus"] or planned_gpus))


def engine(nodes: Sequence[NodeView], packages: Iterable[str]) -> SiteCheck:
    """Whether an engine can be imported. One that is broken beside one that works may never be used."""
    for node in nodes:
        if errors := node.inside["import-error"]:
            package, _, error = errors[0].partition(" ")
            message = f"`import {package}` fails on {node.name}: {error}"
            fix = "read the job's inside/logs; the engine must fit the nodes' driver and architecture"
            return SiteCheck("engine", "warning" if node.inside["imports"] else "failed", message, fix)
    if without := [node.name for node in nodes if not node.inside["imports"]]:
        message = f"Python on {without[0]} finds none of {', '.join(packages)}"
        return SiteCheck(
            "engine", "warning", message, "name an image that has one, unless your stages install it"
        )
    found = [" ".join(line.split()) for line in nodes[0].inside["imports"]]
    return SiteCheck("engine", "ok", f"Python imports {', '.join(found)}")

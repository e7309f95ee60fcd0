"""How many workers, GPUs and nodes a recipe asks for, by srt-slurm's own arithmetic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.definitions.foreign_settings import COUNT, FLAG, TEXT, ForeignSection
from orchestrator.definitions.native.tree import Place
from orchestrator.definitions.srt.layout_v2 import ROLES


class RoleSize(NamedTuple):
    """The workers of one role."""

    workers: int
    gpus: int  # of one worker
    place: Place


class WorkerNodes(NamedTuple):
    """The nodes that all the workers take together."""

    total: int
    placement: str  # as in a stage file
    place: Place


def role_sizes(top: ForeignSection, gpus_per_node: int) -> dict[str, RoleSize]:
    """The roles that have workers. `resources` alone decides: the engine's parallel sizes have no say."""
    resources = top.section("resources")
    stated_nodes = _stated_nodes(resources)
    sizes: dict[str, RoleSize] = {}
    for name, words in ROLES.items():
        workers = resources.get(f"{words.short}_workers", COUNT, 0)
        gpus = resources.get(f"gpus_per_{words.short}", COUNT)
        resources.ignore(f"{words.short}_critical")
        top.section("backend").ignore(f"{words.long}_environment", f"{words.long}_extra_args")
        if name not in stated_nodes or not workers:
            continue
        if not gpus:
            gpus = (stated_nodes[name] or 0) * gpus_per_node // workers
        if not gpus:
            shares_prefill_nodes = stated_nodes[name] == 0 and "ctx" in sizes
            gpus = sizes["ctx"].gpus if shares_prefill_nodes else gpus_per_node
        sizes[name] = RoleSize(workers, gpus, resources.place(f"{words.short}_workers"))
    return sizes


def worker_nodes(
    top: ForeignSection, sizes: Mapping[str, RoleSize], gpus_per_node: int, engine: str
) -> WorkerNodes:
    """The nodes of the workers, and how they share them."""
    resources = top.section("resources")
    backend = top.section("backend")
    stated_nodes = _stated_nodes(resources)
    count = sum(nodes or 0 for nodes in stated_nodes.values()) or 1
    gpus = sum(size.workers * size.gpus for size in sizes.values())
    may_span_nodes = backend.get("allow_prefill_decode_colocation_across_nodes", FLAG)
    may_colocate = (
        backend.get("allow_prefill_decode_colocation", FLAG) and engine == "vllm" and len(sizes) == 2
    )
    is_colocated = may_colocate and (may_span_nodes or gpus <= gpus_per_node)
    if is_colocated:
        count = math.ceil(gpus / gpus_per_node)
    if resources.get("spread_workers", FLAG):
        placement = "spread"
    elif is_colocated or sum(_nodes_alone(size, gpus_per_node) for size in sizes.values()) > count:
        placement = "pack"
    else:
        placement = "pack-by-role"
    first_role = ROLES[next(iter(stated_nodes))]
    return WorkerNodes(count, placement, resources.place(f"{first_role.short}_nodes"))


def reserved_nodes(top: ForeignSection) -> int:
    """The nodes that srt-slurm adds for the frontend, the client and the services."""
    frontend = top.section("frontend")
    benchmark = top.section("benchmark")
    infra = top.section("infra")
    wishes = [
        frontend.get("dedicated_node", FLAG),
        benchmark.get("client_dedicated_node", FLAG),
        infra.get("etcd_nats_dedicated_node", FLAG),
    ]
    why = "the frontend and the client run on a worker's node"
    frontend.refuse_if_set(why, "dedicated_node")
    benchmark.refuse_if_set(why, "client_dedicated_node")
    for section, key in ((frontend, "orchestrator_placement"), (benchmark, "client_placement")):
        if section.get(key, TEXT, "head") != "head":
            section.refuse(key, "the frontend and the client run beside a prefill worker")
    dedicated = wishes.count(True)
    if benchmark.get("colocate_with_frontend", FLAG, True):
        dedicated = min(dedicated, 1)
    return dedicated + int(infra.get("service_nodes", COUNT, 0))


def _stated_nodes(resources: ForeignSection) -> dict[str, int | None]:
    """The nodes of ctx and gen where the recipe states either, or else those of agg."""
    nodes = {name: resources.get(f"{words.short}_nodes", COUNT) for name, words in ROLES.items()}
    if nodes["ctx"] is None and nodes["gen"] is None:
        return {"agg": nodes["agg"]}
    return {"ctx": nodes["ctx"], "gen": nodes["gen"]}


def _nodes_alone(size: RoleSize, gpus_per_node: int) -> int:
    """The nodes that a role takes if it shares none with another."""
    if size.gpus < gpus_per_node:
        return math.ceil(size.workers / (gpus_per_node // size.gpus))
    return size.workers * math.ceil(size.gpus / gpus_per_node)

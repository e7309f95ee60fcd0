"""srt-slurm's layout v2, rewritten as layout v1, which has a place for all of it that can be honoured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from orchestrator.definitions.foreign_settings import TEXT, ForeignSection, ReaderNotes
from orchestrator.definitions.native.tree import Map, merge, without


class RoleWords(NamedTuple):
    """srt-slurm's two words for a role."""

    short: str  # under `resources` and `roles`
    long: str  # under `backend`


ROLES = {
    "ctx": RoleWords("prefill", "prefill"),
    "gen": RoleWords("decode", "decode"),
    "agg": RoleWords("agg", "aggregated"),
}

_EXPORTERS = ("dcgm-exporter", "node-exporter", "process-exporter")
_PLACEMENT_KEYS = {  # v1's keys for the node of each part, and for giving it one of its own
    "frontend": ("orchestrator_placement", "dedicated_node"),
    "benchmark": ("client_placement", "client_dedicated_node"),
    "infra": ("placement_node", "etcd_nats_dedicated_node"),
}


def as_v1(recipe: Map, notes: ReaderNotes) -> Map:
    """The recipe in layout v1. One that has that layout comes back as it is."""
    top = ForeignSection(recipe, notes)
    if top.get("schema", TEXT, "1") not in ("1", "2"):
        top.refuse("schema", "stagectl reads layouts 1 and 2")
    result = without(recipe, ["engine", "roles", "services"])
    for part in (_roles(top), _services(top), _dynamo_source(top), _placements(top)):
        result = merge(result, part, null_deletes=True)
    return result


def _roles(top: ForeignSection) -> Mapping[str, Any]:
    """`engine` and `roles` as `backend` and `resources`."""
    roles = top.section("roles")
    specs = {
        words: roles.section(words.short) for words in ROLES.values() if roles.get(words.short) is not None
    }
    written = [top.get("engine"), *(spec.get("engine") for spec in specs.values())]
    engines = [engine if isinstance(engine, dict) else {"type": engine} for engine in written if engine]
    if any(engine != engines[0] for engine in engines):
        top.refuse("roles", "its roles differ in their engines")
    backend = Map(engines[0]) if engines else Map()
    resources = Map()
    kind = str(backend.get("type") or top.mapping("backend").get("type") or "sglang").lower()
    for (short, long), spec in specs.items():
        counts = {f"{short}_nodes": "nodes", f"{short}_workers": "workers", f"gpus_per_{short}": "gpus"}
        spec.copy(resources, **counts)
        if spec.get("nodes") == "colocate":
            resources[f"{short}_nodes"] = 0
        spec.copy(backend, **{f"{long}_environment": "env", f"{long}_extra_args": "extra_args"})
        for v1_key, v2_key in ((f"{kind}_config", "args"), ("kv_events_config", "kv_events")):
            backend = merge(backend, {v1_key: spec.copy(Map(), **{long: v2_key})})
        spec.refuse_if_set("stagectl starts no Dynamo sidecar", "sidecar")
        spec.refuse_if_set("all roles share the image and srun's flags", "container", "srun_options")
        spec.ignore("critical")  # every worker is critical here, which can only censor more
    roles.refuse_rest()
    if specs and top.mapping("resources").get("gpus_per_node") is None:
        message = "resources.gpus_per_node is missing, so 4 counts, whatever srtslurm.yaml says"
        top.report("resources", message, "add it", "warning")
    return {"backend": backend, "resources": resources} if specs or engines else {}


def _services(top: ForeignSection) -> Mapping[str, Any]:
    """`services` as `infra`, which has a place for etcd and NATS only."""
    infra = Map()
    for service in top.items("services"):
        kind = service.get("type", TEXT) or service.get("name", TEXT)
        if kind in ("etcd", "nats"):
            if service.section("placement").get("node") == "dedicated":
                infra["etcd_nats_dedicated_node"] = True
            service.section("options").copy(infra, nats_max_payload_mb="max_payload_mb")
            service.ignore("name", "critical")
            if service.get("enabled") is False:
                service.refuse("enabled", "stagectl starts what Dynamo needs")
            service.refuse_rest()
        elif kind not in _EXPORTERS and service.get("enabled") is not False:
            service.refuse("type" if "type" in service.data else "name", "stagectl starts only etcd and NATS")
            service.copy(infra, service_nodes="nodes")
            if service.mapping("placement").get("node") == "dedicated":
                infra["etcd_nats_dedicated_node"] = True
    return {"infra": infra} if infra else {}


def _dynamo_source(top: ForeignSection) -> Mapping[str, Any]:
    source = top.section("dynamo").section("source")
    dynamo = source.copy(Map({"source": None}), version="pypi", wheel="wheel", top_of_tree="top_of_tree")
    source.copy(dynamo, hash="rev" if source.get("rev") else "git", cargo_patches="patches")
    source.ignore("git", "sha")
    source.refuse_rest()
    return {"dynamo": dynamo} if source.data else {}


def _placements(top: ForeignSection) -> Mapping[str, Any]:
    sections: dict[str, dict[str, Any]] = {}
    for name, (node_key, dedicated_key) in _PLACEMENT_KEYS.items():
        placement = top.section(name).section("placement")
        if node := placement.get("node", TEXT):
            sections[name] = {"placement": None}
            if node == "dedicated":
                sections[name][dedicated_key] = True
            elif node != "head":
                sections[name][node_key] = node
            placement.refuse_rest()
    return sections

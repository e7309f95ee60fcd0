"""srt-slurm's layout v2, rewritten as layout v1, which has a place for all of it that can be honoured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestrator.definitions.foreign_settings import TEXT, Notes, Settings
from orchestrator.definitions.native.tree import Map, merge, without

# srt-slurm's two words for a role, by the native one.
ROLES = {"ctx": ("prefill", "prefill"), "gen": ("decode", "decode"), "agg": ("agg", "aggregated")}

_EXPORTERS = ("dcgm-exporter", "node-exporter", "process-exporter")
_PLACED = {
    "frontend": ("orchestrator_placement", "dedicated_node"),
    "benchmark": ("client_placement", "client_dedicated_node"),
    "infra": ("placement_node", "etcd_nats_dedicated_node"),
}


def as_v1(recipe: Map, notes: Notes) -> Map:
    """A v1 recipe comes back as it is."""
    top = Settings(recipe, notes)
    if top.get("schema", TEXT, "1") not in ("1", "2"):
        top.refuse("schema", "stagectl reads layouts 1 and 2")
    result = without(recipe, ["engine", "roles", "services"])
    for part in (_engine(top), _services(top), _source(top), _placements(top)):
        result = merge(result, part, null_deletes=True) if part else result
    return result


def _engine(top: Settings) -> Mapping[str, Any]:
    roles = top.section("roles")
    specs = {words: roles.section(words[0]) for words in ROLES.values() if roles.get(words[0]) is not None}
    engines = [top.get("engine"), *(spec.get("engine") for spec in specs.values())]
    engines = [engine if isinstance(engine, dict) else {"type": engine} for engine in engines if engine]
    backend, resources = Map(engines[0] if engines else None), Map()
    if any(engine != engines[0] for engine in engines):
        top.refuse("roles", "its roles differ in their engines")
    kind = str(backend.get("type") or top.mapping("backend").get("type") or "sglang").lower()
    for (short, long), spec in specs.items():
        spec.copy(
            resources,
            **{f"{short}_nodes": "nodes", f"{short}_workers": "workers", f"gpus_per_{short}": "gpus"},
        )
        if spec.get("nodes") == "colocate":
            resources[f"{short}_nodes"] = 0
        spec.copy(backend, **{f"{long}_environment": "env", f"{long}_extra_args": "extra_args"})
        for key, setting in ((f"{kind}_config", "args"), ("kv_events_config", "kv_events")):
            backend = merge(backend, {key: spec.copy(Map(), **{long: setting})})
        spec.refuse_if_set("stagectl starts no Dynamo sidecar", "sidecar")
        spec.refuse_if_set("all roles share the image and srun's flags", "container", "srun_options")
        spec.ignore("critical")  # every worker is critical here, which can only censor more
    roles.refuse_rest()
    if specs and top.mapping("resources").get("gpus_per_node") is None:
        message = "resources.gpus_per_node is missing, so 4 counts, whatever srtslurm.yaml says"
        top.report("resources", message, "add it", "warning")
    return {"backend": backend, "resources": resources} if specs or engines else {}


def _services(top: Settings) -> Mapping[str, Any]:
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


def _source(top: Settings) -> Mapping[str, Any]:
    source = top.section("dynamo").section("source")
    dynamo = source.copy(Map({"source": None}), version="pypi", wheel="wheel", top_of_tree="top_of_tree")
    source.copy(dynamo, hash="rev" if source.get("rev") else "git", cargo_patches="patches")
    source.ignore("git", "sha")
    source.refuse_rest()
    return {"dynamo": dynamo} if source.data else {}


def _placements(top: Settings) -> Mapping[str, Any]:
    sections = {}
    for name, (where, dedicated) in _PLACED.items():
        placement = top.section(name).section("placement")
        if node := placement.get("node", TEXT):
            moved = {} if node == "head" else {dedicated: True} if node == "dedicated" else {where: node}
            sections[name] = {"placement": None, **moved}
            placement.refuse_rest()
    return sections

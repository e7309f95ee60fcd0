"""A recipe in layout v2, which is the form that the other modules read.

What a recipe says in layout v1 is moved to its place in v2. Each key keeps its line and the dotted name under
which it was written, so a message names the user's own key in both layouts.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from orchestrator.definitions.foreign_settings import FLAG, TEXT, ForeignSection, ReaderNotes
from orchestrator.definitions.native.tree import Map, Place, Seq, merge, with_keys, without

ROLES = {"ctx": "prefill", "gen": "decode", "agg": "agg"}  # our name for each, and srt-slurm's

_V1_MODES = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}  # a role's name under `backend`
_V1_KEYS = {  # of each section, with the dotted key that v2 has instead
    "resources": {
        **{f"{role}_{key}": f"roles.{role}.{key}" for role in _V1_MODES for key in ("nodes", "workers")},
        **{f"gpus_per_{role}": f"roles.{role}.gpus" for role in _V1_MODES},
        **{f"{role}_critical": f"roles.{role}.critical" for role in _V1_MODES},
    },
    "backend": {
        **{f"{mode}_environment": f"roles.{role}.env" for role, mode in _V1_MODES.items()},
        **{f"{mode}_extra_args": f"roles.{role}.extra_args" for role, mode in _V1_MODES.items()},
    },
    "frontend": {"orchestrator_placement": "frontend.placement.node"},
    "benchmark": {"client_placement": "benchmark.placement.node"},
    "dynamo": {
        "version": "dynamo.source.pypi",
        "wheel": "dynamo.source.wheel",
        "hash": "dynamo.source.rev",
        "cargo_patches": "dynamo.source.patches",
    },
}
_V1_DEDICATED = {"frontend": "dedicated_node", "benchmark": "client_dedicated_node"}
_V1_ENGINE_CONFIGS = tuple(f"{engine}_config" for engine in ("trtllm", "sglang", "vllm", "mocker", "atom"))

_Moved = tuple[str, Any, Place]  # a dotted key of v2, its value, and where that was written


def open_recipe(recipe: Map, notes: ReaderNotes) -> ForeignSection:
    """The recipe in layout v2. Its `engine` is a mapping, and its `services` hold those that v1 implies."""
    written = ForeignSection(with_keys(recipe), notes)
    if written.get("schema", TEXT, "1") not in ("1", "2"):
        written.refuse("schema", "stagectl reads layouts 1 and 2", fix="write the recipe as `schema: 2`")
    engine = _engine(written)
    moved = [
        *_renamed(written),
        *_engine_settings(written, str(engine.get("type") or "sglang").lower()),
        *_dedicated_nodes(written),
        *_router(written),
    ]
    services = _services(written)
    result = _without_v1_keys(written)
    result.put(
        "engine", _left_of_engine(engine), written.place("engine" if "engine" in recipe else "backend")
    )
    result.put("services", services, written.place("services"))
    for key, value, place in moved:
        result = _with(result, key, value, place)
    top = ForeignSection(_with_store_env(result, written), notes)
    if not is_v2(top):
        _offer_v1_keys(top)
    return top


def is_v2(top: ForeignSection) -> bool:
    """Whether the recipe is written for srtctl 2, some of whose defaults differ."""
    return bool(top.get("schema", TEXT) == "2")


def services(top: ForeignSection, *types: str) -> list[ForeignSection]:
    """The recipe's services of these types, or all. A service without a type is known by its name."""
    return [
        service
        for service in top.sections("services")
        if not types or (service.get("type", TEXT) or service.get("name", TEXT)) in types
    ]


def _with(data: Map, key: str, value: Any, place: Place) -> Map:
    """A copy with a dotted key set. A parent that this makes counts as written where the value was."""
    first, _, rest = key.partition(".")
    changed = Map(data)
    if not rest:
        changed.put(first, value, place)
        return changed
    if not isinstance(data.get(first), dict):
        changed.put(first, Map(), place.untyped())
    changed[first] = _with(changed[first], rest, value, place)
    return changed


def _renamed(written: ForeignSection) -> Iterator[_Moved]:
    for name, keys in _V1_KEYS.items():
        section = written.section(name)
        for old, new in keys.items():
            if (value := section.get(old)) is not None:
                yield new, value, section.place(old)


def _engine(written: ForeignSection) -> Map:
    """The one engine of the recipe, from `backend`, `engine` and the roles."""
    roles = written.section("roles")
    holders = [written, *(roles.section(role) for role in _V1_MODES)]
    engines = [_as_mapping(holder) for holder in holders if holder.get("engine")]
    if any(engine != engines[0] for engine in engines):
        written.refuse("roles", "its roles differ in their engines", fix="give them all one `engine`")
    return merge(written.mapping("backend"), engines[0] if engines else {})


def _as_mapping(holder: ForeignSection) -> Map:
    """An `engine`, which may be written as its type alone."""
    if isinstance(holder.get("engine"), dict):
        return holder.mapping("engine")
    return holder.copy(Map(), type="engine")


def _left_of_engine(engine: Map) -> Map:
    """The settings that hold for all roles."""
    moved = [*_V1_KEYS["backend"], *_V1_ENGINE_CONFIGS, "kv_events_config", "mooncake_kv_store"]
    return without(engine, moved)


def _engine_settings(written: ForeignSection, engine: str) -> Iterator[_Moved]:
    """The roles' `args` and `kv_events`, which v1 keeps under `backend`, in a mapping by role."""
    backend = written.section("backend")
    by_role = {"args": backend.section(f"{engine}_config")}
    if isinstance(backend.get("kv_events_config"), dict):
        by_role["kv_events"] = backend.section("kv_events_config")
    elif backend.get("kv_events_config", FLAG):
        for role in ("prefill", "decode"):
            yield f"roles.{role}.kv_events", True, backend.place("kv_events_config")
    for key, section in by_role.items():
        for role, mode in _V1_MODES.items():
            if (value := section.get(mode)) is not None:
                yield f"roles.{role}.{key}", value, section.place(mode)
        section.refuse_rest()


def _dedicated_nodes(written: ForeignSection) -> Iterator[_Moved]:
    for name, key in _V1_DEDICATED.items():
        section = written.section(name)
        if section.get(key, FLAG):
            yield f"{name}.placement.node", "dedicated", section.place(key)


def _router(written: ForeignSection) -> Iterator[_Moved]:
    """v1 calls SGLang's router `sglang`. In v2 that word means a worker with nothing before it."""
    frontend = written.section("frontend")
    if not is_v2(written) and str(frontend.get("type")).lower() == "sglang":
        yield "frontend.type", "sglang-router", frontend.place("type")._replace(typed="sglang")


def _services(written: ForeignSection) -> Seq:
    """The written services, then those that v1's `infra` and `backend.mooncake_kv_store` stand for."""
    found = Seq()
    for item in written.sections("services"):
        found.add(item.data, item.here)
    infra = written.section("infra")
    for kind in ("etcd", "nats"):
        service = Map({"name": kind, "type": kind})
        if infra.get("etcd_nats_dedicated_node", FLAG):
            service = _with(service, "placement.node", "dedicated", infra.place("etcd_nats_dedicated_node"))
        if kind == "nats":
            service["options"] = infra.copy(Map(), max_payload_mb="nats_max_payload_mb")
        if infra.data:
            found.add(service, infra.here)
    infra.refuse_rest()
    backend = written.section("backend")
    if backend.get("mooncake_kv_store") is not None:
        found.add(_mooncake_master(backend.section("mooncake_kv_store")), backend.place("mooncake_kv_store"))
    return found


def _mooncake_master(store: ForeignSection) -> Map:
    service = Map({"name": "mooncake-master"})
    service.put("type", "mooncake-master", store.here)
    store.copy(service, container="container", args="master_extra_args")
    service["options"] = store.copy(Map(), store_config="store_config")
    store.ignore("env")
    store.refuse_rest()
    return service


def _with_store_env(recipe: Map, written: ForeignSection) -> Map:
    """v1 gives every worker the `env` of the Mooncake store, over its own."""
    env = written.section("backend").section("mooncake_kv_store").mapping("env")
    for role in _V1_MODES:
        for name, value in env.items():
            recipe = _with(recipe, f"roles.{role}.env.{name}", value, env.places[name])
    return recipe


def _without_v1_keys(written: ForeignSection) -> Map:
    result = without(written.data, ["backend", "infra"])
    for name, keys in _V1_KEYS.items():
        if name in result:
            result[name] = without(written.section(name).data, [*keys, _V1_DEDICATED.get(name, "")])
    return result


def _offer_v1_keys(top: ForeignSection) -> None:
    """Make v1's keys known again, though they are gone, so that a slip in one gets it as the suggestion."""
    top.ignore("backend", "infra")
    for name, keys in _V1_KEYS.items():
        top.section("engine" if name == "backend" else name).ignore(*keys)
    for name, key in _V1_DEDICATED.items():
        top.section(name).ignore(key)
    top.section("engine").ignore(*_V1_ENGINE_CONFIGS, "kv_events_config", "mooncake_kv_store")

"""The `engine`, `roles`, `frontend` and `services` of a recipe as native roles and a native frontend."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from orchestrator.definitions.foreign_settings import COUNT, FLAG, TEXT, WORDS, ForeignSection
from orchestrator.definitions.native.tree import Map, merge, without
from orchestrator.definitions.srt.layout import ROLES, is_v2, services
from orchestrator.definitions.srt.topology import has_services_node
from orchestrator.definitions.srt.variants import map_texts

_EXPORTERS = ("dcgm-exporter", "node-exporter", "process-exporter")
_ENGINES = ("trtllm", "sglang", "vllm", "mocker")
_OWN_FRONTENDS = {"trtllm_serve": "trtllm", "sglang": "sglang", "sglang-router": "sglang", "vllm": "vllm"}
_SET_BY_THE_PLAN = ("model-path", "model_path", "nccl-port", "nccl_port", "host", "port", "connector")
_NO_EFFECT = (
    *("sequential_node_start", "served_model_name", "gpu_type", "numa_memory_bind"),
    *("set_cuda_visible_devices", "set_visible_devices"),
)
_MOCKER_DEFAULTS = {
    "engine_type": "vllm",
    "speedup_ratio": 100.0,
    "data_parallel_size": 1,
    "max_num_seqs": 256,
    "num_gpu_blocks_override": 16384,
    "max_num_batched_tokens": 8192,
    "decode_speedup_ratio": None,
    "block_size": None,
    "num_workers": None,
    "startup_time": None,
    "kv_transfer_bandwidth": None,
    "kv_cache_dtype": None,
    "preemption_mode": None,
}
_VLLM_CONNECTORS = {
    "nixl": {"kv_connector": "NixlConnector"},
    "lmcache": {"kv_connector": "LMCacheConnectorV1"},
    "kvbm": {
        "kv_connector": "DynamoConnector",
        "kv_connector_module_path": "kvbm.vllm_integration.connector",
    },
}


class RecipeServers:
    """Reads the workers and the frontend of one recipe. Both depend on the engine and the frontend's type."""

    def __init__(self, top: ForeignSection, gpu: str) -> None:
        self._top = top
        self._gpu = gpu
        self._engine = top.section("engine")
        self._frontend = top.section("frontend")
        self._type: str = self._engine.get("type", TEXT, "sglang").lower()
        self.frontend_type: str = self._frontend.get("type", TEXT, "dynamo").lower()
        self._is_dynamo = _OWN_FRONTENDS.get(self.frontend_type) != self._type
        if self._type not in _ENGINES:
            self._engine.refuse("type", "stagectl has no such engine; the plan shows the mocker in its place")
        elif self._is_dynamo and self.frontend_type != "dynamo":
            why = f"stagectl has no such frontend for {self._type}; the plan shows Dynamo's"
            self._frontend.refuse("type", why)

    @property
    def engine(self) -> str:
        """The native engine. The mocker stands in for one that stagectl does not have."""
        return self._type if self._type in _ENGINES else "mocker"

    def role(self, name: str) -> Map:
        """The settings of ctx, gen or agg, but for the number and the size of its workers."""
        written = self._top.section("roles").section(ROLES[name])
        config = written.mapping("args")
        role = Map({"env": environment(written, "env")})
        role["args"] = written.get("extra_args", WORDS)
        written.refuse_if_set("stagectl starts no Dynamo sidecar", "sidecar", fix="remove it")
        why = "all roles share the image and srun's flags"
        written.refuse_if_set(why, "container", "srun_options", fix="remove it")
        written.ignore("engine", "kv_events")
        written.ignore("critical")  # every worker is critical here, which can only censor more
        if self._type not in _ENGINES:
            return role
        if self._type == "trtllm":
            if publishing := self._publishing_flags():
                role["args"] = [*(role["args"] or ()), *publishing]
            role["numa_bind"] = self._binds_memory(name)
        else:
            implied = self._mocker_flags(config) if self._type == "mocker" else self._kv_flags(name, config)
            off = [key for key, value in config.items() if value is False]  # srt-slurm gives these no flag
            config = merge(implied, without(config, [*_SET_BY_THE_PLAN, *off]))
        role["config"] = _with_our_paths(config)
        return role

    def frontend(self, worker_nodes: int) -> Map:
        """The native `frontend` section."""
        kind = "dynamo" if self._is_dynamo else "engine"
        section = Map({"kind": kind, "env": self._frontend.mapping("env")})
        config = self._frontend.mapping("args")
        if self._is_dynamo:
            config = self._dynamo_config(config)
        elif self._type == "trtllm":
            section["args"] = _as_arguments(config)
            config = self._trtllm_router_config()
        self._top.section("dynamo").ignore("request_plane", "event_plane")
        section["config"] = merge(config, self._replicas(worker_nodes))
        return section

    def refuse_unsupported(self) -> None:
        """Refuse the settings of the servers that cannot be honoured, and accept those without effect."""
        engine = self._engine
        self._frontend.refuse_if_set("stagectl binds no CPUs", "numa_bind")
        engine.refuse_if_set("stagectl binds no CPUs", "numa_cpu_bind")
        if engine.get("dp_launch_mode", TEXT, "per_node") != "per_node":
            engine.refuse("dp_launch_mode", "stagectl starts one process for each node")
        engine.ignore(*_NO_EFFECT)
        if self._type not in _ENGINES:
            engine.ignore(*engine.data)
        for service in services(self._top):
            _refuse_unless_started(service)

    def _publishing_flags(self) -> list[str]:
        """The flag with which a TensorRT-LLM worker publishes to Dynamo, if it does."""
        keys = [
            key for key in ("publish_events_and_metrics", "publish_metrics") if self._engine.get(key, FLAG)
        ]
        if keys and self._is_dynamo:
            return [f"--{keys[0].replace('_', '-')}"]
        return []

    def _binds_memory(self, name: str) -> bool:
        """Whether numactl binds a role. Only layout v2 binds an aggregated one, and only when told to."""
        if self._engine.get("numa_memory_bind") == "local":
            self._engine.refuse("numa_memory_bind", "stagectl binds to NUMA nodes 0 and 1, or not at all")
            return False
        written = self._engine.get("numa_memory_bind", FLAG)
        if name == "agg":
            return bool(written) and is_v2(self._top)
        if written is None:
            return self._gpu.lower() in ("gb200", "gb300", "vrnvl72")
        return bool(written)

    def _mocker_flags(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The flags that srt-slurm makes from the engine's own fields, where the config lacks them."""
        values = {key: self._engine.get(key, default=default) for key, default in _MOCKER_DEFAULTS.items()}
        for key in ("enable_prefix_caching", "enable_chunked_prefill"):
            values[f"no_{key}"] = not self._engine.get(key, FLAG, True)
        return {key.replace("_", "-"): value for key, value in values.items() if value and key not in config}

    def _kv_flags(self, name: str, config: Mapping[str, Any]) -> dict[str, Any]:
        """The flags for KV events and the KV connector that srt-slurm gives SGLang and vLLM."""
        flags: dict[str, Any] = {}
        if events := self._kv_events(name):
            flags["kv-events-config"] = events
        self._engine.ignore("connector")
        connector = config.get("connector") or self._engine.data.get("connector", "nixl")
        if self._type == "vllm" and self._is_dynamo and str(connector).lower() not in ("none", "null"):
            known = _VLLM_CONNECTORS.get(str(connector).lower())
            flags["kv-transfer-config"] = {**known, "kv_role": "kv_both"} if known else connector
        return flags

    def _kv_events(self, name: str) -> dict[str, Any]:
        """How a role publishes KV events. It is empty where the role publishes none."""
        wanted = self._top.section("roles").section(ROLES[name]).get("kv_events")
        if not wanted:
            return {}
        events: dict[str, Any] = {"publisher": "zmq", "topic": "kv-events"}
        if self._type == "vllm":
            events["enable_kv_cache_events"] = True
        if isinstance(wanted, dict):
            events.update(wanted)
        return events

    def _dynamo_config(self, args: Map) -> Map:
        dynamo = self._top.section("dynamo")
        config = merge({"request-plane": dynamo.get("request_plane", TEXT, "tcp")}, args)
        dynamo.copy(config, **{"event-plane": "event_plane"})
        for nats in services(self._top, "nats"):
            nats.section("options").copy(config, **{"nats-max-payload-mb": "max_payload_mb"})
        if has_services_node(self._top):
            config["dedicated-services"] = True
        return config

    def _trtllm_router_config(self) -> Map:
        config = Map()
        for servers, key in (("context_servers", "ctx_router"), ("generation_servers", "gen_router")):
            if router := self._frontend.get(key):
                config[servers] = {"router": router}
        return merge(config, self._frontend.mapping("server_config_extra"))

    def _replicas(self, worker_nodes: int) -> dict[str, Any]:
        """The settings for several frontends.

        By default nginx takes the first node, and a frontend runs on each of up to ten others.
        """
        frontend = self._frontend
        enabled = frontend.get("enable_multiple_frontends", FLAG, True)
        count = min(frontend.get("num_additional_frontends", COUNT, 9) + 1, worker_nodes - 1)
        image = frontend.get("nginx_container", TEXT, "nginx:1.27.4")
        frontend.ignore(*(key for key in frontend.data if key.startswith("nginx_")))
        if not enabled or count < 1 or self.frontend_type in ("trtllm_serve", "vllm"):
            return {}
        if count == 1:
            return {"nginx-before-one": image}
        frontend.refuse_if_set("nginx only takes turns here", "nginx_session_affinity")
        return {"replicas": count, "nginx-image": image}


def _refuse_unless_started(service: ForeignSection) -> None:
    """Refuse a service other than etcd and NATS. The exporters only watch, so they are left out."""
    key = "type" if "type" in service.data else "name"
    is_enabled = service.get("enabled", FLAG, True)
    if service.get(key, TEXT) in ("etcd", "nats"):
        service.ignore("name", "critical")
        service.section("options").ignore("max_payload_mb")
        if not is_enabled:
            service.refuse("enabled", "stagectl starts what Dynamo needs", fix="remove it")
        return
    if is_enabled and service.get(key, TEXT) not in _EXPORTERS:
        service.refuse(key, "stagectl starts only etcd and NATS", fix="remove the service")
    service.ignore(*service.data)


def environment(section: ForeignSection, key: str) -> Map:
    """The environment variables under a key."""
    env = section.mapping(key)
    if re.search(r"\{node(_id)?\}", str(env)):
        section.refuse(key, "{node} and {node_id} are not filled in")
    return _with_our_paths(env)


def _with_our_paths(settings: Map) -> Map:
    """The settings with the plan's placeholders for /model and /logs, where srt-slurm mounts those."""
    if not re.search("/model|/logs", str(settings)):
        return settings
    placeholders = {"/model": "${model}", "/logs": "${case.dir}"}

    def replaced(text: str) -> str:
        return re.sub(r"^/(model|logs)(?![^/])", lambda found: placeholders[found[0]], text)

    changed: Map = map_texts(settings, replaced)
    return changed


def _as_arguments(flags: Mapping[str, Any]) -> list[str]:
    arguments = []
    for key, value in flags.items():
        if value is True:
            arguments.append(f"--{key}")
        elif value is not None and value is not False:
            arguments += [f"--{key}", str(value)]
    return arguments

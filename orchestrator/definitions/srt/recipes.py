"""An srt-slurm recipe as a native document."""

from __future__ import annotations

import functools
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.definitions.foreign_settings import (
    COUNT,
    ENV,
    FLAG,
    POSITIVE,
    TEXT,
    WORDS,
    Notes,
    Settings,
    tolerated,
)
from orchestrator.definitions.native.documents import beside
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.parsing import is_confined
from orchestrator.definitions.native.tree import Map, merge, without
from orchestrator.definitions.srt.layout_v2 import ROLES, as_v1
from orchestrator.definitions.srt.loads import loads
from orchestrator.definitions.srt.variants import Variant, map_texts, variants
from orchestrator.errors import Problem

_ENGINES = ("trtllm", "sglang", "vllm", "mocker")
_OWN_FRONTENDS = {"trtllm_serve": "trtllm", "sglang": "sglang", "sglang-router": "sglang", "vllm": "vllm"}
_SET_BY_THE_PLAN = ("model-path", "model_path", "nccl-port", "nccl_port", "host", "port", "connector")
_HARMLESS_FLAGS = ("mail-user", "mail-type", "comment", "job-name", "output", "error", "segment")
_NO_EFFECT = ("schema", "lock", "identity", "telemetry", "reporting", "output", "enable_config_dump")
_NO_EFFECT_IN_BACKEND = ("sequential_node_start", "served_model_name", "gpu_type", "numa_memory_bind")
_SA_BENCH = "src/srtctl/benchmarks/scripts/sa-bench"  # it ships with srt-slurm, and with no engine
_MOCKER = {"engine_type": "vllm", "speedup_ratio": 100.0, "data_parallel_size": 1, "max_num_seqs": 256}
_MOCKER |= {"num_gpu_blocks_override": 16384, "max_num_batched_tokens": 8192}
_MOCKER |= dict.fromkeys(("decode_speedup_ratio", "block_size", "num_workers", "startup_time"))
_MOCKER |= dict.fromkeys(("kv_transfer_bandwidth", "kv_cache_dtype", "preemption_mode"))
_CONNECTORS = {
    "nixl": {"kv_connector": "NixlConnector"},
    "lmcache": {"kv_connector": "LMCacheConnectorV1"},
    "kvbm": {
        "kv_connector": "DynamoConnector",
        "kv_connector_module_path": "kvbm.vllm_integration.connector",
    },
}


class _Origin(NamedTuple):
    file: Path
    folders: Sequence[str]  # above the file, the nearest first
    client: str | None  # the folder of sa-bench


def _nearest(folders: Sequence[str], names: Sequence[str]) -> str | None:
    return next(filter(os.path.exists, (f"{folder}/{name}" for folder in folders for name in names)), None)


def read_recipes(data: Map, file: Path, found: Iterable[Problem]) -> Iterator[tuple[Draft, Variant]]:
    folders = [str(folder) for folder in file.absolute().parents]
    origin = _Origin(file, folders, _nearest(folders, [_SA_BENCH]))
    for number, variant in enumerate(variants(data)):
        notes = Notes(str(file), tolerated(found))
        document = _Recipe(Settings(as_v1(variant.recipe, notes), notes), origin).document()
        problems: dict[str | None, list[Problem]] = {None: notes.problems}
        yield Draft(document, str(file), problems, variant.keys, foreign=True, number=number), variant


class _Recipe:
    def __init__(self, top: Settings, origin: _Origin) -> None:
        self.top, (self.file, self.folders, self.client) = top, origin
        self.resources, self.backend = top.section("resources"), top.section("backend")
        self.frontend, self.dynamo = top.section("frontend"), top.section("dynamo")
        self.per_node: int = self.resources.get("gpus_per_node", POSITIVE, 4)
        self.gpu: str = self.resources.get("gpu_type", TEXT) or "GPU"
        self.engine: str = self.backend.get("type", TEXT, "sglang").lower()
        self.frontend_type: str = self.frontend.get("type", TEXT, "dynamo").lower()
        self.is_dynamo = _OWN_FRONTENDS.get(self.frontend_type) != self.engine
        if self.engine not in _ENGINES:
            self.backend.refuse("type", "stagectl has no such engine; the plan shows the mocker in its place")
        elif self.is_dynamo and self.frontend_type != "dynamo":
            self.frontend.refuse(
                "type", f"stagectl has no such frontend for {self.engine}; the plan shows Dynamo's"
            )

    def document(self) -> Map:
        top, model = self.top, self.top.section("model")
        document = Map({"version": 1})
        document.put(
            "name", re.sub(r"[,*\\]", "_", top.require("name", TEXT, self.file.stem)), top.place("name")
        )
        document["engine"] = self.engine if self.engine in _ENGINES else "mocker"
        document["model"] = self.expanded(model, "path", model.require("path", TEXT, "unknown"))
        document["image"] = self.expanded(model, "container", model.get("container", TEXT, "")) or None
        document["mounts"], document["setup"] = self.mounts() or None, self.setup() or None
        document["env"] = self.env(top, "environment")
        document = merge(document, self.topology())
        document.put("benchmark", loads(top.section("benchmark"), self.client), top.place("benchmark"))
        document["limits"] = self.limits()
        model.ignore("precision", "stage_dir")
        self.refuse_the_rest()
        document["unsupported"] = top.notes.unsupported or None
        return document

    def expanded(self, settings: Settings, key: str, text: str) -> str:
        """Variables are not expanded for untrusted files, which could read secrets that way."""
        text = text if is_confined() else os.path.expandvars(text)
        if "$" in text:
            settings.refuse(key, "it names a variable that is not set")
        return beside(text, None)

    def topology(self) -> Map:
        resources, document = self.resources, Map()
        nodes = {name: resources.get(f"{short}_nodes", COUNT) for name, (short, _) in ROLES.items()}
        names = ("agg",) if nodes["ctx"] is None and nodes["gen"] is None else ("ctx", "gen")
        shapes = self.shapes(names, nodes)
        for name, (workers, gpus) in shapes.items():
            place = resources.place(f"{ROLES[name][0]}_workers")
            document.put(name, merge({"workers": workers, "gpus": gpus}, self.role(name)), place)
        count = sum(nodes[name] or 0 for name in names) or 1
        used = sum(workers * gpus for workers, gpus in shapes.values())
        across = self.backend.get("allow_prefill_decode_colocation_across_nodes", FLAG)
        colocated = self.backend.get("allow_prefill_decode_colocation", FLAG) and len(shapes) == 2
        if colocated := colocated and self.engine == "vllm" and (across or used <= self.per_node):
            count = math.ceil(used / self.per_node)
        packed = colocated or sum(self.nodes_of(*shape) for shape in shapes.values()) > count
        spread = resources.get("spread_workers", FLAG)
        document["placement"] = "spread" if spread else "pack" if packed else "pack-by-role"
        document["frontend"] = self.front(count)
        hardware = Map({"gpu": self.gpu, "gpus_per_node": self.per_node})
        hardware.put("nodes", count + self.reserved_nodes(), resources.place(f"{ROLES[names[0]][0]}_nodes"))
        self.top.section("sbatch_directives").copy(hardware, cpus_per_gpu="cpus-per-gpu")
        document.put("hardware", hardware, self.top.place("resources"))
        return document

    def shapes(self, names: Iterable[str], nodes: Mapping[str, int | None]) -> dict[str, tuple[int, int]]:
        """The workers of each role, and the GPUs of one. The engine's parallel sizes have no say."""
        shapes: dict[str, tuple[int, int]] = {}
        for name, (short, long) in ROLES.items():
            workers = self.resources.get(f"{short}_workers", COUNT, 0)
            gpus = self.resources.get(f"gpus_per_{short}", COUNT)
            self.resources.ignore(f"{short}_critical")
            self.backend.ignore(f"{long}_environment", f"{long}_extra_args")
            if name in names and workers:
                fallback = shapes["ctx"][1] if nodes[name] == 0 and "ctx" in shapes else self.per_node
                shapes[name] = workers, gpus or (nodes[name] or 0) * self.per_node // workers or fallback
        return shapes

    def nodes_of(self, workers: int, gpus: int) -> int:
        per_node = self.per_node
        return (
            math.ceil(workers / (per_node // gpus))
            if gpus < per_node
            else workers * math.ceil(gpus / per_node)
        )

    def reserved_nodes(self) -> int:
        benchmark, infra = self.top.section("benchmark"), self.top.section("infra")
        own = [self.frontend.get("dedicated_node", FLAG), benchmark.get("client_dedicated_node", FLAG)]
        count = sum(map(bool, [*own, infra.get("etcd_nats_dedicated_node", FLAG)]))
        why = "the frontend and the client run on a worker's node"
        self.frontend.refuse_if_set(why, "dedicated_node")
        benchmark.refuse_if_set(why, "client_dedicated_node")
        for settings, key in ((self.frontend, "orchestrator_placement"), (benchmark, "client_placement")):
            if settings.get(key, TEXT, "head") != "head":
                settings.refuse(key, "the frontend and the client run beside a prefill worker")
        shared = benchmark.get("colocate_with_frontend", FLAG, True)
        return (min(count, 1) if shared else count) + int(infra.get("service_nodes", COUNT, 0))

    def role(self, name: str) -> Map:
        backend, long = self.backend, ROLES[name][1]
        written = backend.mapping(f"{self.engine}_config")
        config = Settings(written, backend.notes, f"{backend.path}{self.engine}_config.").mapping(long)
        role = Map({"env": self.env(backend, f"{long}_environment")})
        role["args"] = backend.get(f"{long}_extra_args", WORDS)
        if self.engine == "trtllm":
            publish = [
                key for key in ("publish_events_and_metrics", "publish_metrics") if backend.get(key, FLAG)
            ]
            if publish and self.is_dynamo:
                role["args"] = [*(role["args"] or ()), f"--{publish[0].replace('_', '-')}"]
            role["numa_bind"] = self.binds_memory(name)
        elif self.engine in _ENGINES:
            off = [
                key for key, value in config.items() if value is False
            ]  # srt-slurm gives no flag for these
            config = merge(self.flags(name, config), without(config, [*_SET_BY_THE_PLAN, *off]))
        role["config"] = _with_our_paths(config) if self.engine in _ENGINES else None
        return role

    def binds_memory(self, name: str) -> bool:
        """Only layout v2 binds an aggregated worker, and only when it is told to."""
        if self.backend.get("numa_memory_bind") == "local":
            self.backend.refuse("numa_memory_bind", "stagectl binds to NUMA nodes 0 and 1, or not at all")
            return False
        written = self.backend.get("numa_memory_bind", FLAG)
        if name == "agg":
            return bool(written) and self.top.get("schema", TEXT) == "2"
        return self.gpu.lower() in ("gb200", "gb300", "vrnvl72") if written is None else bool(written)

    def flags(self, name: str, config: Mapping[str, Any]) -> dict[str, Any]:
        """The flags that srt-slurm makes from the backend's own fields."""
        backend = self.backend
        if self.engine == "mocker":
            flags = {key.replace("_", "-"): backend.get(key, default=value) for key, value in _MOCKER.items()}
            for key in ("enable_prefix_caching", "enable_chunked_prefill"):
                flags[f"no-{key.replace('_', '-')}"] = not backend.get(key, FLAG, True)
            return {
                key: value for key, value in flags.items() if value and key.replace("-", "_") not in config
            }
        flags, events = {}, backend.get("kv_events_config")
        everywhere = events is True and (name != "agg" or self.engine == "sglang")
        if events := events.get(ROLES[name][1]) if isinstance(events, dict) else everywhere:
            enable = {"enable_kv_cache_events": True} if self.engine == "vllm" else {}
            own = events if isinstance(events, dict) else {}
            flags["kv-events-config"] = {"publisher": "zmq", "topic": "kv-events", **enable, **own}
        backend.ignore("connector")
        connector = config.get("connector") or backend.data.get("connector", "nixl")
        if self.engine == "vllm" and self.is_dynamo and str(connector).lower() not in ("none", "null"):
            known = _CONNECTORS.get(str(connector).lower())
            flags["kv-transfer-config"] = {**known, "kv_role": "kv_both"} if known else connector
        return flags

    def env(self, settings: Settings, key: str) -> Map:
        env = settings.mapping(key)
        if re.search(r"\{node(_id)?\}", str(env)):
            settings.refuse(key, "{node} and {node_id} are not filled in")
        return _with_our_paths(env)

    def front(self, worker_nodes: int) -> Map:
        frontend, infra = self.frontend, self.top.section("infra")
        section = Map({"kind": "dynamo" if self.is_dynamo else "engine", "env": frontend.mapping("env")})
        config = frontend.mapping("args")
        if self.is_dynamo:
            config = merge({"request-plane": self.dynamo.get("request_plane", TEXT, "tcp")}, config)
            self.dynamo.copy(config, **{"event-plane": "event_plane"})
            infra.copy(config, **{"nats-max-payload-mb": "nats_max_payload_mb"})
            if infra.get("etcd_nats_dedicated_node", FLAG):
                config["dedicated-services"] = True
        elif self.engine == "trtllm":
            section["args"] = list(_words(config))
            routers = {"context_servers": "ctx_router", "generation_servers": "gen_router"}
            config = Map(
                {k: {"router": frontend.get(key)} for k, key in routers.items() if frontend.get(key)}
            )
            config = merge(config, frontend.mapping("server_config_extra"))
        self.dynamo.ignore("request_plane", "event_plane")
        infra.ignore("nats_max_payload_mb")
        return merge(section, {"config": merge(config, self.replicas(worker_nodes))})

    def replicas(self, worker_nodes: int) -> dict[str, Any]:
        """By default nginx takes the first node, and a frontend runs on each of up to ten others."""
        frontend = self.frontend
        several = frontend.get("enable_multiple_frontends", FLAG, True)
        count = min(frontend.get("num_additional_frontends", COUNT, 9) + 1, worker_nodes - 1)
        image = frontend.get("nginx_container", TEXT, "nginx:1.27.4")
        frontend.ignore(*(key for key in frontend.data if key.startswith("nginx_")))
        if not several or count < 2 or self.frontend_type in ("trtllm_serve", "vllm"):
            return {}
        frontend.refuse_if_set("nginx only takes turns here", "nginx_session_affinity")
        return {"replicas": count, "nginx-image": image}

    @functools.cached_property
    def configs_folder(self) -> str | None:
        """srt-slurm's support files, which recipes expect at /configs. None where this one uses none."""
        script = self.top.get("setup_script", TEXT)
        used = sorted(set(re.findall(r"/configs(?<![\w}]/configs)/?([\w.-]*)", str(self.top.data))))[:20]
        names = [script, f"patches/{script}"] if script else used
        found = _nearest(self.folders, [f"configs/{name}" for name in names])
        if found or script or not used:
            return found and found.rpartition("/configs/")[0] + "/configs"
        if self.client:
            return self.client.removesuffix(_SA_BENCH) + "configs"
        for name in [name for name in used if "." in name]:  # the others are caches, which start empty
            message = f"the recipe uses /configs/{name}, and no configs folder above it holds that"
            self.top.report(
                "name", message, "mount srt-slurm's configs at /configs in the profile", "warning"
            )
        return None

    def mounts(self) -> list[str]:
        top = self.top
        mounts = [self.expanded(top, "extra_mount", mount) for mount in top.get("extra_mount", WORDS, [])]
        for host, inside in top.get("container_mounts", ENV, {}).items():
            mounts.append(self.expanded(top, "container_mounts", f"{host}:{inside}"))
            if "{" in mounts[-1]:
                top.refuse("container_mounts", f"the placeholder in {host}:{inside} is not filled in")
        mounts += [f"{self.client}:{self.client}:ro"] if self.client else []
        return mounts + ([f"{self.configs_folder}:/configs"] if self.configs_folder else [])

    def setup(self) -> str:
        lines, dynamo = [], self.dynamo
        if script := self.top.get("setup_script", TEXT):
            if self.configs_folder is None:
                self.top.refuse("setup_script", "no configs folder above the recipe holds it")
            is_patch = os.path.isfile(f"{self.configs_folder}/patches/{script}")  # noqa: PTH113
            is_patch &= not os.path.isfile(f"{self.configs_folder}/{script}")  # noqa: PTH113
            lines.append("bash " + shlex.quote(f"/configs/{'patches/' * is_patch}{script}"))
        version = dynamo.get("version", TEXT, "0.8.0")
        version, sources = dynamo.get("wheel", TEXT, version), ("hash", "top_of_tree", "cargo_patches")
        if dynamo.get("install", FLAG, True) and self.frontend_type == "dynamo":
            dynamo.refuse_if_set("stagectl does not build Dynamo from its source", *sources)
            if not any(map(dynamo.get, sources)):
                lines.append(_install(version))
        dynamo.ignore(*sources)
        return "\n".join(['[ -z "$STAGECTL_SIMULATOR" ] || exit 0', *lines]) if lines else ""

    def limits(self) -> Map:
        limits, slurm, health = Map(), self.top.section("slurm"), self.top.section("health_check")
        if time := slurm.get("time_limit", TEXT):
            limits.put("total", _slurm_time(time), slurm.place("time_limit").untyped())
        if health.data:
            polls = health.get("max_attempts", POSITIVE, 180)
            limits["startup"] = polls * health.get("interval_seconds", POSITIVE, 10)
        health.ignore("fatal_log_markers")  # a dead rank is noticed without them
        health.refuse_if_set("an overlay's rule with `ranks: none` does that", "extra_fatal_log_patterns")
        slurm.from_profile("partition", "account")
        return limits

    def refuse_the_rest(self) -> None:
        top, backend = self.top, self.backend
        top.ignore(*_NO_EFFECT, "description", "post_eval")
        for name, key in (("sbatch", "sbatch_directives"), ("srun", "srun_options")):
            flags = top.section(key)
            flags.ignore(*_HARMLESS_FLAGS)
            for flag in [flag for flag in flags.data if flag not in flags.asked]:
                flags.refuse(flag, f"it belongs under `{name}:` in the cluster profile")
        if top.section("profiling").get("type", TEXT, "none") != "none":
            top.section("profiling").refuse("type", "use `run --nsys` instead")
        top.section("observability").refuse_if_set(
            "its logging and tracing are not switched on", "enabled", "enable_otel"
        )
        top.ignore("profiling", "observability")
        self.resources.refuse_if_set("a stage is one ordinary Slurm job", "het_jobs")
        self.dynamo.refuse_if_set("stagectl starts no Dynamo sidecar", "sidecar")
        self.frontend.refuse_if_set("stagectl binds no CPUs", "numa_bind")
        backend.refuse_if_set("stagectl binds no CPUs", "numa_cpu_bind")
        backend.refuse_if_set("stagectl starts no Mooncake store", "mooncake_kv_store")
        if backend.get("dp_launch_mode", TEXT, "per_node") != "per_node":
            backend.refuse("dp_launch_mode", "stagectl starts one process for each node")
        backend.ignore(*_NO_EFFECT_IN_BACKEND, "set_cuda_visible_devices", "set_visible_devices")
        backend.ignore(*(f"{engine}_config" for engine in _ENGINES))
        backend.ignore(*(backend.data if self.engine not in _ENGINES else ()))
        top.refuse_rest()


def _install(version: str) -> str:
    """Outside a Slurm job there is no container, so pip only checks that the version is there."""
    packages = " ".join(shlex.quote(f"{name}=={version}") for name in ("ai-dynamo-runtime", "ai-dynamo"))
    offline = '$([ -n "$SLURM_JOB_ID" ] || echo --no-index)'
    return f"python3 -m pip install --quiet --break-system-packages {offline} {packages}"


def _with_our_paths(settings: Map) -> Map:
    """srt-slurm mounts the model at /model and the logs at /logs."""
    if not re.search("/model|/logs", str(settings)):
        return settings
    ours = {"/model": "${model}", "/logs": "${case.dir}"}
    changed: Map = map_texts(
        settings, lambda text: re.sub(r"^/(model|logs)(?![^/])", lambda m: ours[m[0]], text)
    )
    return changed


def _words(flags: Mapping[str, Any]) -> Iterator[str]:
    for key, value in flags.items():
        if value is not None and value is not False:
            yield from (f"--{key}",) if value is True else (f"--{key}", str(value))


def _slurm_time(text: str) -> str:
    """To Slurm, 30 is minutes, 30:00 is minutes and seconds, and 1-12 is days and hours."""
    if found := re.fullmatch(r"(\d+)(?::(\d+))?", text):
        return f"{found[1]}m{found[2] or 0}s"
    if found := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?", text):
        return f"{found[1]}d{found[2]}h{found[3] or 0}m"
    return text

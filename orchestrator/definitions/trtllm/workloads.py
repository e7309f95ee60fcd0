"""TensorRT-LLM's workload files, disaggregated and aggregated, as native cases."""

from __future__ import annotations

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.definitions.foreign_settings import (
    COUNT,
    FLAG,
    FROM_ZERO,
    NUMBER,
    POSITIVE,
    TEXT,
    Notes,
    Settings,
    is_filled,
    tolerated,
)
from orchestrator.definitions.native.documents import read_mapping
from orchestrator.definitions.native.tree import Map, Seq, listed, merge, without
from orchestrator.errors import Problem, UserError
from orchestrator.spelling import nearest

_SELECTOR = re.compile(
    r"(?P<kind>disagg|aggr)(?:_upload)?-"
    r"(?:(?P<mode>e2e|gen_only_no_context|gen_only|ctx_only)-(?P<breakdown>time_breakdown-)?(?P<stem>[^/*]+)"
    r"|(?P<aggregated>[^-/*]+)(?:-(?P<server>[^*]+))?)"
)
# What the harness keeps for itself, and takes out of a worker's settings.
_HARNESS_KEYS = (
    *("mode", "concurrency", "name", "model_name", "disagg_run_type", "gpus", "gpus_per_node", "match_mode"),
    *("client_configs", "backend", "extra_llm_api_config_path", "server_env_var"),
)
_NO_ACCURACY = "stagectl runs no accuracy test"


class Selector(NamedTuple):
    text: str
    stem: str
    mode: str | None  # None for an aggregated workload
    server: str | None = None  # None means each of its servers
    breakdown: bool = False

    @classmethod
    def parse(cls, text: str) -> Selector | None:
        found = _SELECTOR.fullmatch(text)
        if not found or (found["kind"] == "disagg" and not found["mode"]):
            return None
        stem = found["stem"] or found["aggregated"]
        return cls(text, stem, found["mode"], found["server"], bool(found["breakdown"]))


class Read(NamedTuple):
    """A case, with what its file says of the stage around it."""

    case: Map
    hardware: Map
    startup: int | None
    problems: list[Problem]


@dataclass(frozen=True)
class Workload:
    file: Path
    data: Map
    root: Path  # of the repository, against which its paths are written
    models: Mapping[str, str]  # the harness's table of folders under the models root
    duplicates: Sequence[Problem]

    @property
    def is_aggregated(self) -> bool:
        return "server_configs" in self.data

    def selectors(self) -> list[Selector]:
        """What the file means when it is named by itself."""
        stem = self.file.stem
        if self.is_aggregated:
            return [Selector(f"aggr_upload-{stem}-{name}", stem, None, name) for name in self.servers]
        benchmark = self.data.get("benchmark")
        mode = benchmark.get("mode") if isinstance(benchmark, dict) else None
        mode = mode if mode in ("gen_only", "gen_only_no_context", "ctx_only") else "e2e"
        return [Selector(f"{'aggr' if mode == 'ctx_only' else 'disagg'}_upload-{mode}-{stem}", stem, mode)]

    @functools.cached_property
    def servers(self) -> dict[str, Settings]:
        notes = Notes(str(self.file))
        top = Settings(self.data, notes)
        written = top.items("server_configs")
        servers = {server.require("name", TEXT, ""): server for server in written}
        if not servers or len(servers) < len(written):
            top.report("server_configs", "server_configs must name each server once", "check their names")
        if notes.problems:
            raise UserError(notes.problems)
        return servers

    def read(self, selector: Selector) -> list[Read]:
        if selector.mode:
            return [self._read(selector)]
        servers = self.servers
        if selector.server is None:
            return [self._read(selector._replace(text=f"{selector.text}-{s}", server=s)) for s in servers]
        if selector.server not in servers:
            fix = f"did you mean {' or '.join(nearest(selector.server, servers, 3, 0))}?"
            raise UserError([Problem(f"there is no server {selector.server!r}", fix, str(self.file))])
        return [self._read(selector)]

    def _read(self, selector: Selector) -> Read:
        notes = Notes(str(self.file), tolerated(self.duplicates))
        top = Settings(self.data, notes)
        hardware, slurm = top.section("hardware"), top.section("slurm")
        top.ignore("metadata")
        case = Map({"selector": selector.text, "engine": "trtllm"})
        case = merge(
            case, self._disaggregated(top, selector) if selector.mode else self._aggregated(top, selector)
        )
        timeout = slurm.get("timeout", POSITIVE)
        slurm.from_profile("partition", "account")
        slurm.ignore("script_file", "job_time", "job_name", "extra_args", "numa_bind", "set_segment")
        top.section("profiling").refuse_if_set("use `run --nsys` instead", "nsys_on")
        top.ignore("profiling")
        gpus = listed(top.mapping("metadata").get("supported_gpus")) or [self.file.stem.partition("_")[0]]
        shape = Map({"gpu": gpus[0]})
        shape.put(
            "gpus_per_node", hardware.require("gpus_per_node", POSITIVE, 1), hardware.place("gpus_per_node")
        )
        top.refuse_rest()
        if notes.unsupported:
            case["unsupported"] = notes.unsupported
        return Read(case, shape, timeout and min(timeout, 3600), notes.problems)

    def _model(self, top: Settings, server: Settings | None = None) -> Map:
        metadata = Settings(top.mapping("metadata"), top.notes, "metadata.", top.place("metadata"))
        name = (server and server.get("model_name", TEXT)) or metadata.require("model_name", TEXT, "unknown")
        folder = self.models.get(name)
        if folder is None and name == metadata.get("model_name", TEXT):
            folder = metadata.get("model_dir_name", TEXT)
        return Map({"model": name, "model_dirs": folder and {name: folder}})

    def _disaggregated(self, top: Settings, selector: Selector) -> Map:
        benchmark, environment = top.section("benchmark"), top.section("environment")
        no_context = benchmark.get("mode") == "gen_only_no_context" and selector.mode == "gen_only"
        mode = "gen_only_no_context" if no_context else selector.mode
        case = merge(self._model(top), _site(environment))
        for name in ("ctx", "gen"):
            role = self._role(top, name)
            if selector.breakdown:
                role["config"]["num_postprocess_workers"] = 0
            if (name, mode) not in (("gen", "ctx_only"), ("ctx", "gen_only_no_context")):
                case.put(name, role, top.section("worker_config").place(name))
        frontend = _frontend(top)
        if mode != "ctx_only":
            case["frontend"] = frontend
        load = _disaggregated_load(benchmark, Map({"mode": mode}))
        load["env"] = _env(environment, "benchmark_env_var", "client_env_var")
        case.put("benchmark", load, top.place("benchmark"))
        if selector.breakdown:
            message = "the time_breakdown spans are not collected; the usual metrics are"
            top.report("benchmark", message, "", "warning")
        if top.section("accuracy").get("enable_accuracy_test", FLAG):
            top.section("accuracy").refuse("enable_accuracy_test", _NO_ACCURACY)
        top.ignore("accuracy", "cache_transceiver_precheck")
        return case

    def _role(self, top: Settings, name: str) -> Map:
        workers = top.section("worker_config")
        count = top.section("hardware").require(f"num_{name}_servers", COUNT, 1)
        role = self._engine(
            Settings(workers.mapping(name), top.notes, f"worker_config.{name}.", workers.place(name))
        )
        role.put("workers", count, top.section("hardware").place(f"num_{name}_servers"))
        role["env"] = _env(top.section("environment"), "worker_env_var", f"{name}_worker_env_var")
        top.copy(role["config"], internal_request_auth_key="internal_request_auth_key")
        return top.section("slurm").copy(role, numa_bind="numa_bind")

    def _aggregated(self, top: Settings, selector: Selector) -> Map:
        written = self.servers[selector.server or ""]
        server = Settings(written.data, top.notes, written.path, written.here)
        top.ignore("server_configs")
        role, environment = self._engine(server), top.section("environment")
        role["env"] = merge(
            _env(environment, "worker_env_var", "server_env_var"), _env(server, "server_env_var")
        )
        case = merge(self._model(top, server), _site(environment))
        case.put("agg", role, server.here)
        loads = Seq()
        for client in server.items("client_configs"):
            load = _aggregated_load(client)
            load["env"] = merge(_env(environment, "client_env_var"), _env(client, "client_env_var"))
            loads.add(load, client.here)
            client.refuse_rest()
        case.put("benchmark", loads, server.place("client_configs"))
        return case

    def _engine(self, server: Settings) -> Map:
        """Files that the settings name are taken in, so that the stage is complete in itself."""
        config = without(server.data, _HARNESS_KEYS)
        if base := server.get("extra_llm_api_config_path", TEXT):
            config = merge(self._included(base, server, "extra_llm_api_config_path") or {}, config)
        balancer = _inner(config, "moe_config", "load_balancer")
        if balancer and not balancer.startswith("/"):
            inline = self._included(balancer, server.section("moe_config"), "load_balancer")
            config = merge(config, {"moe_config": {"load_balancer": inline or balancer}})
        for key in ("speculative_model", "speculative_model_dir"):
            if (draft := _inner(config, "speculative_config", key)) and not draft.startswith("/"):
                config = merge(config, {"speculative_config": {key: f"${{models_root}}/{draft}"}})
        backend = server.get("backend", TEXT, "pytorch")
        return Map({"config": config, "args": None if backend == "pytorch" else ["--backend", backend]})

    def _included(self, name: str, settings: Settings, key: str) -> Map | None:
        parts = Path(name).parts[-20:]
        tails = (self.file.parent.joinpath(*parts[start:]) for start in range(len(parts)))
        for path in (self.root / name, *tails):
            if os.path.isfile(path):  # noqa: PTH113 - pathlib raises on a long name
                return read_mapping(path)[0]
        settings.refuse(key, f"the file is not under {self.root}")
        return None


def _inner(config: Mapping[str, Any], section: str, key: str) -> str | None:
    value = config[section].get(key) if isinstance(config.get(section), dict) else None
    return value if isinstance(value, str) else None


def _site(environment: Settings) -> Map:
    """Where a placeholder was filled in, the value is used."""
    case = Map()
    if is_filled(image := environment.get("container_image", TEXT)):
        case["image"] = image
    if is_filled(mounts := environment.get("container_mount", TEXT)):
        case["mounts"] = [mount.strip() for mount in mounts.split(",") if mount.strip()]
    if is_filled(model := environment.get("model_path", TEXT)):
        case |= {"model": model, "model_dirs": None}
    for key in ("trtllm_repo", "trtllm_wheel_path"):
        if is_filled(environment.get(key)):
            environment.refuse(key, "give the source with --repo and --commit, or --artifact")
    environment.ignore("work_dir", "build_wheel", "cuda_architectures")
    return case


def _env(settings: Settings, *keys: str) -> Map:
    """Words of the form NAME=VALUE, as a shell splits them. The last one wins."""
    env = Map()
    for key in keys:
        if "\u00a0" in settings.get(key, TEXT, ""):
            message = f"{settings.path}{key} holds a no-break space, which separates no variables"
            settings.report(key, message, "replace it with an ordinary one")
        try:
            words = shlex.split(settings.get(key, TEXT, ""))
        except ValueError:
            words = [settings.get(key)]
            settings.report(key, f"{settings.path}{key} has an unclosed quote", "close it")
        for word in words:
            name, equals, value = word.partition("=")
            if not equals:
                settings.report(
                    key, f"{word!r} in {key} is not NAME=VALUE", "quote a value that holds spaces"
                )
            if "$" in value:
                settings.refuse(key, f"no shell expands the $ in {name}")
            env.put(name, value, settings.place(key).untyped())
    return env


def _frontend(top: Settings) -> Map:
    config = top.mapping("server_config_extra")
    shared = top.mapping("router_config")
    for role, key in (("ctx", "context_servers"), ("gen", "generation_servers")):
        if router := top.mapping(f"{role}_router_config") or shared:
            config = merge(config, {key: {"router": router}})
    top.copy(config, internal_request_auth_key="internal_request_auth_key")
    return Map({"config": config, "env": _env(top.section("environment"), "server_env_var")})


def _disaggregated_load(benchmark: Settings, load: Map) -> Map:
    written = benchmark.get("concurrency_list", default=1)
    levels = written.replace(",", " ").split() if isinstance(written, str) else listed(written)
    load.put("concurrency", levels[0] if len(levels) == 1 else levels, benchmark.place("concurrency_list"))
    load |= {"input_tokens": 1024, "output_tokens": 1024}
    benchmark.copy(load, input_tokens="input_length", output_tokens="output_length")
    benchmark.copy(load, rounds="multi_round", range_ratio="benchmark_ratio")
    benchmark.refuse_if_set(_NO_ACCURACY, "only_run_accuracy")
    return _client(benchmark, load, "benchmark_ratio")


def _aggregated_load(client: Settings) -> Map:
    load = Map({"concurrency": 1, "input_tokens": 1024, "output_tokens": 1024, "warmup": 0})
    client.copy(load, concurrency="concurrency", rounds="iterations", input_tokens="isl", output_tokens="osl")
    client.copy(load, range_ratio="random_range_ratio", chat_template="use_chat_template")
    backend = client.get("backend", TEXT, "openai")
    if backend == "openai-chat":
        load["endpoint"] = "chat"
    elif backend != "openai":
        client.refuse("backend", "the client speaks openai and openai-chat")
    if client.mapping("accuracy_config").get("enable_accuracy_test", bool(client.get("accuracy_config"))):
        client.refuse("accuracy_config", _NO_ACCURACY)
    client.ignore("name", "trust_remote_code")
    return _client(client, load, "random_range_ratio")


def _client(settings: Settings, load: Map, ratio: str) -> Map:
    settings.copy(load, streaming="streaming")
    settings.refuse_if_set("stagectl replays no traces", "benchmark_client")
    dataset = settings.get("dataset_file", TEXT)
    if settings.get("use_nv_sa_benchmark", FLAG):
        load["client"] = "sa-bench"  # which gets random data, whatever the file names
        if not settings.get(ratio, NUMBER):
            settings.refuse(ratio, FROM_ZERO)
    elif is_filled(dataset):
        load["dataset"] = dataset
    return load

"""TensorRT-LLM's workload files, disaggregated and aggregated, as native cases."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.definitions.foreign_settings import (
    COUNT,
    FLAG,
    NUMBER,
    POSITIVE,
    TEXT,
    ZERO_RATIO,
    ForeignSection,
    ReaderNotes,
    is_filled,
    tolerated,
)
from orchestrator.definitions.native.documents import read_mapping
from orchestrator.definitions.native.parsing import first_existing
from orchestrator.definitions.native.tree import Map, Seq, listed, merge, without
from orchestrator.errors import Problem, UserError
from orchestrator.spelling import nearest

MODES = ("e2e", "gen_only", "gen_only_no_context", "ctx_only")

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
    """The part of a test's id that names a workload, such as disagg_upload-e2e-STEM."""

    text: str
    stem: str  # of the workload's file
    mode: str | None  # None for an aggregated workload
    server: str | None = None  # None means each of its servers
    breakdown: bool = False  # it asks for the spans of time_breakdown

    @classmethod
    def parse(cls, text: str) -> Selector | None:
        """The selector that the text spells, if it is one."""
        found = _SELECTOR.fullmatch(text)
        if not found or (found["kind"] == "disagg" and not found["mode"]):
            return None
        stem = found["stem"] or found["aggregated"]
        return cls(text, stem, found["mode"], found["server"], bool(found["breakdown"]))


class WorkloadCase(NamedTuple):
    """A case, with what its file says of the stage around it."""

    document: Map
    hardware: Map
    startup: int | None  # the limit, in seconds
    problems: list[Problem]


@dataclass(frozen=True)
class WorkloadFile:
    """One workload file. A disaggregated one can run in each mode, and an aggregated one lists servers."""

    file: Path
    data: Map
    root: Path  # of the repository, against which its paths are written
    models: Mapping[str, str]  # the harness's table of folders under the models root
    duplicates: Sequence[Problem]

    @property
    def is_aggregated(self) -> bool:
        """Whether its workers do both prefill and decode."""
        return "server_configs" in self.data

    def selectors(self) -> list[Selector]:
        """The selectors that the file means when it is named by itself."""
        stem = self.file.stem
        if self.is_aggregated:
            return [Selector(f"aggr_upload-{stem}-{name}", stem, None, name) for name in self._servers]
        benchmark = self.data.get("benchmark")
        mode = benchmark.get("mode") if isinstance(benchmark, dict) else None
        if mode not in MODES:
            mode = "e2e"
        return [Selector(_selector_text(mode, stem), stem, mode)]

    def selector_in_mode(self, mode: str) -> Selector | None:
        """The selector of this file in a mode, which may end with -time_breakdown. None if it has no such."""
        selector = Selector.parse(_selector_text(mode, self.file.stem))
        if selector and selector.stem == self.file.stem and not self.is_aggregated:
            return selector
        return None

    @functools.cached_property
    def _servers(self) -> dict[str, ForeignSection]:
        notes = ReaderNotes(str(self.file))
        top = ForeignSection(self.data, notes)
        written = top.items("server_configs")
        servers = {server.require("name", TEXT, ""): server for server in written}
        if not servers or len(servers) < len(written):
            top.report("server_configs", "server_configs must name each server once", "check their names")
        if notes.problems:
            raise UserError(notes.problems)
        return servers

    def read(self, selector: Selector) -> list[WorkloadCase]:
        """The cases that a selector means: one, or one for each server where it names none."""
        if selector.mode:
            return [self._read(selector)]
        servers = self._servers
        if selector.server is None:
            return [
                self._read(selector._replace(text=f"{selector.text}-{name}", server=name)) for name in servers
            ]
        if selector.server not in servers:
            fix = f"did you mean {' or '.join(nearest(selector.server, servers, count=3, cutoff=0))}?"
            raise UserError([Problem(f"there is no server {selector.server!r}", fix, str(self.file))])
        return [self._read(selector)]

    def _read(self, selector: Selector) -> WorkloadCase:
        notes = ReaderNotes(str(self.file), tolerated(self.duplicates))
        top = ForeignSection(self.data, notes)
        hardware = top.section("hardware")
        slurm = top.section("slurm")
        top.ignore("metadata")
        settings = self._disaggregated(top, selector) if selector.mode else self._aggregated(top, selector)
        case = merge({"selector": selector.text, "engine": "trtllm"}, settings)
        timeout = slurm.get("timeout", POSITIVE)
        slurm.leave_to_profile("partition", "account")
        slurm.ignore("script_file", "job_time", "job_name", "extra_args", "numa_bind", "set_segment")
        top.section("profiling").refuse_if_set("use `run --nsys` instead", "nsys_on")
        top.ignore("profiling")
        gpus = listed(top.mapping("metadata").get("supported_gpus")) or [self.file.stem.partition("_")[0]]
        gpus_per_node = hardware.require("gpus_per_node", POSITIVE, 1)
        node = Map({"gpu": gpus[0]})
        node.put("gpus_per_node", gpus_per_node, hardware.place("gpus_per_node"))
        top.refuse_rest()
        if notes.unsupported:
            case["unsupported"] = notes.unsupported
        startup = min(timeout, 3600) if timeout else None
        return WorkloadCase(case, node, startup, notes.problems)

    def _model(self, top: ForeignSection, server: ForeignSection | None = None) -> Map:
        """The model's name, and its folder under the models root where that is known."""
        metadata = top.free_section("metadata")
        name = server.get("model_name", TEXT) if server else None
        if not name:
            name = metadata.require("model_name", TEXT, "unknown")
        folder = self.models.get(name)
        if folder is None and name == metadata.get("model_name", TEXT):
            folder = metadata.get("model_dir_name", TEXT)
        return Map({"model": name, "model_dirs": {name: folder} if folder else None})

    def _disaggregated(self, top: ForeignSection, selector: Selector) -> Map:
        benchmark = top.section("benchmark")
        environment = top.section("environment")
        no_context = benchmark.get("mode") == "gen_only_no_context" and selector.mode == "gen_only"
        mode = "gen_only_no_context" if no_context else selector.mode
        case = merge(self._model(top), _site(environment))
        for name in ("ctx", "gen"):
            role = self._role(top, name)
            if selector.breakdown:
                role["config"]["num_postprocess_workers"] = 0
            if (name, mode) not in (("gen", "ctx_only"), ("ctx", "gen_only_no_context")):
                case.put(name, role, top.section("worker_config").place(name))
        frontend = _frontend(top)  # read in every mode, so that its keys are not refused as unknown
        if mode != "ctx_only":
            case["frontend"] = frontend
        load = _disaggregated_load(benchmark, mode)
        load["env"] = _env(environment, "benchmark_env_var", "client_env_var")
        case.put("benchmark", load, top.place("benchmark"))
        if selector.breakdown:
            message = "the time_breakdown spans are not collected; the usual metrics are"
            top.report("benchmark", message, "", "warning")
        if top.section("accuracy").get("enable_accuracy_test", FLAG):
            top.section("accuracy").refuse("enable_accuracy_test", _NO_ACCURACY)
        top.ignore("accuracy", "cache_transceiver_precheck")
        return case

    def _role(self, top: ForeignSection, name: str) -> Map:
        hardware = top.section("hardware")
        workers_key = f"num_{name}_servers"
        workers = hardware.require(workers_key, COUNT, 1)
        role = self._engine_settings(top.section("worker_config").free_section(name))
        role.put("workers", workers, hardware.place(workers_key))
        role["env"] = _env(top.section("environment"), "worker_env_var", f"{name}_worker_env_var")
        top.copy(role["config"], internal_request_auth_key="internal_request_auth_key")
        return top.section("slurm").copy(role, numa_bind="numa_bind")

    def _aggregated(self, top: ForeignSection, selector: Selector) -> Map:
        written = self._servers[selector.server or ""]
        server = ForeignSection(written.data, top.notes, written.path, written.here)
        top.ignore("server_configs")
        role = self._engine_settings(server)
        environment = top.section("environment")
        shared_env = _env(environment, "worker_env_var", "server_env_var")
        role["env"] = merge(shared_env, _env(server, "server_env_var"))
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

    def _engine_settings(self, server: ForeignSection) -> Map:
        """A role's `config` and `args`. Files that they name are taken in, so that the stage is complete."""
        config = without(server.data, _HARNESS_KEYS)
        if base := server.get("extra_llm_api_config_path", TEXT):
            config = merge(self._included(base, server, "extra_llm_api_config_path") or {}, config)
        balancer = _nested_text(config, "moe_config", "load_balancer")
        if balancer and not balancer.startswith("/"):
            inline = self._included(balancer, server.section("moe_config"), "load_balancer")
            config = merge(config, {"moe_config": {"load_balancer": inline or balancer}})
        for key in ("speculative_model", "speculative_model_dir"):
            if (draft := _nested_text(config, "speculative_config", key)) and not draft.startswith("/"):
                config = merge(config, {"speculative_config": {key: f"${{models_root}}/{draft}"}})
        backend = server.get("backend", TEXT, "pytorch")
        return Map({"config": config, "args": None if backend == "pytorch" else ["--backend", backend]})

    def _included(self, name: str, settings: ForeignSection, key: str) -> Map | None:
        """The file that a setting names, under the root or else beside the workload."""
        parts = Path(name).parts[-20:]
        tails = (self.file.parent.joinpath(*parts[start:]) for start in range(len(parts)))
        if path := first_existing([self.root / name, *tails]):
            return read_mapping(path)[0]
        settings.refuse(key, f"the file is not under {self.root}")
        return None


def _selector_text(mode: str, stem: str) -> str:
    kind = "aggr" if mode == "ctx_only" else "disagg"
    return f"{kind}_upload-{mode}-{stem}"


def _nested_text(config: Mapping[str, Any], section: str, key: str) -> str | None:
    value = config[section].get(key) if isinstance(config.get(section), dict) else None
    return value if isinstance(value, str) else None


def _site(environment: ForeignSection) -> Map:
    """The image, the mounts and the model's path, where their placeholders were filled in."""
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


def _env(settings: ForeignSection, *keys: str) -> Map:
    """The variables under these keys, each a line of NAME=VALUE words as for a shell. The last one wins."""
    env = Map()
    for key in keys:
        for word in _shell_words(settings, key):
            name, equals, value = word.partition("=")
            if not equals:
                message = f"{word!r} in {key} is not NAME=VALUE"
                settings.report(key, message, "quote a value that holds spaces")
            if "$" in value:
                settings.refuse(key, f"no shell expands the $ in {name}")
            env.put(name, value, settings.place(key).untyped())
    return env


def _shell_words(settings: ForeignSection, key: str) -> list[str]:
    line = settings.get(key, TEXT, "")
    if "\u00a0" in line:
        message = f"{settings.path}{key} holds a no-break space, which separates no variables"
        settings.report(key, message, "replace it with an ordinary one")
    try:
        return shlex.split(line)
    except ValueError:
        settings.report(key, f"{settings.path}{key} has an unclosed quote", "close it")
        return []


def _frontend(top: ForeignSection) -> Map:
    config = top.mapping("server_config_extra")
    shared = top.mapping("router_config")
    for role, key in (("ctx", "context_servers"), ("gen", "generation_servers")):
        if router := top.mapping(f"{role}_router_config") or shared:
            config = merge(config, {key: {"router": router}})
    top.copy(config, internal_request_auth_key="internal_request_auth_key")
    return Map({"config": config, "env": _env(top.section("environment"), "server_env_var")})


def _disaggregated_load(benchmark: ForeignSection, mode: str | None) -> Map:
    load = Map({"mode": mode})
    written = benchmark.get("concurrency_list", default=1)
    levels = written.replace(",", " ").split() if isinstance(written, str) else listed(written)
    load.put("concurrency", levels[0] if len(levels) == 1 else levels, benchmark.place("concurrency_list"))
    load |= {"input_tokens": 1024, "output_tokens": 1024}
    benchmark.copy(load, input_tokens="input_length", output_tokens="output_length")
    benchmark.copy(load, rounds="multi_round", range_ratio="benchmark_ratio")
    benchmark.refuse_if_set(_NO_ACCURACY, "only_run_accuracy")
    return _with_client(benchmark, load, "benchmark_ratio")


def _aggregated_load(client: ForeignSection) -> Map:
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
    return _with_client(client, load, "random_range_ratio")


def _with_client(settings: ForeignSection, load: Map, ratio_key: str) -> Map:
    """The load with its client and dataset, which both kinds of workload give under the same keys."""
    settings.copy(load, streaming="streaming")
    settings.refuse_if_set("stagectl replays no traces", "benchmark_client")
    dataset = settings.get("dataset_file", TEXT)
    if settings.get("use_nv_sa_benchmark", FLAG):
        load["client"] = "sa-bench"  # which gets random data, whatever the file names
        if not settings.get(ratio_key, NUMBER):
            settings.refuse(ratio_key, ZERO_RATIO)
    elif is_filled(dataset):
        load["dataset"] = dataset
    return load

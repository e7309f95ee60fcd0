"""What a schema cannot say about a stage: its arithmetic, its name, and whether its rules can hold."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence

from orchestrator.definitions.native import parallel
from orchestrator.definitions.native.documents import Document
from orchestrator.definitions.native.names import spelled
from orchestrator.definitions.native.tree import listed
from orchestrator.errors import Problem
from orchestrator.model import loads
from orchestrator.model.placement import nodes_allocated, nodes_needed
from orchestrator.model.stage import WORKER_ROLES, Case, Role, Rule, Stage
from orchestrator.spelling import did_you_mean, nearest

MAX_GPUS = 16_384

_NEEDS = {"gen_only": {"ctx", "gen"}, "gen_only_no_context": {"gen"}, "ctx_only": {"ctx"}}
_COMMAND_KEYS = ("command", "health", "shutdown_log")


def shape_problems(document: Document) -> Iterator[Problem]:
    """What keeps a case from being built at all."""
    data = document.data
    roles = {name for name in WORKER_ROLES if name in data and data[name].get("workers", 1)}
    modes = sorted({benchmark["mode"] for benchmark in listed(data["benchmark"]) if "mode" in benchmark})
    for index, load in enumerate(listed(data["benchmark"])):
        for key in [key for key in ("concurrency", "input_tokens", "output_tokens") if key not in load]:
            yield document.problem(f"benchmark.{index}", f"benchmark lacks {key!r}", f"add {key}")
    wants_gpus = data["engine"] not in ("command", "mocker") or any("gpus" in data[name] for name in roles)
    if wants_gpus and not data["hardware"]["gpus_per_node"]:
        fix = "give the GPUs of a node; only command and mocker run without, and state no gpus"
        yield document.problem("hardware.gpus_per_node", "gpus_per_node is 0, but the workers need GPUs", fix)
    if "cpus_per_gpu" in data["hardware"] and not data["hardware"]["gpus_per_node"]:
        yield document.problem("hardware.cpus_per_gpu", "cpus_per_gpu needs GPUs", "remove it")
    if len(modes) > 1:
        message = f"one set of servers cannot run the modes {' and '.join(modes)}"
        yield document.problem("benchmark", message, "give each mode a case of its own, under `cases`")
    elif modes and modes[0] in _NEEDS and (missing := _NEEDS[modes[0]] - roles):
        message = f"mode {modes[0]} needs {' and '.join(sorted(missing))} workers"
        yield document.problem("benchmark.mode", message, "add them, or use mode e2e")
    elif "agg" in roles and len(roles) > 1:
        message = "a stage has either agg workers, or ctx and gen workers, and this has both"
        yield document.problem("agg", message, "remove one kind; `agg: null` removes an inherited role")
    elif modes in ([], ["e2e"]) and roles not in ({"agg"}, {"ctx", "gen"}):
        message = f"the stage has {f'only {min(roles)}' if roles else 'no'} workers"
        yield document.problem(min(roles, default="name"), message, "give it `ctx` and `gen`, or `agg`")


def stage_problems(stage: Stage, documents: Sequence[Document]) -> list[Problem]:
    pairs = list(zip(stage.cases, documents, strict=True))
    problems = [p for case, document in pairs for p in _size_problems(stage, case, document)]
    if not any(problem.severity == "error" for problem in problems):
        problems += _allocation_problems(stage, documents[0])
        problems += _name_problems(stage, documents[0])
        problems += _gpu_name_problems(stage, documents[0])
    for index, (case, document) in enumerate(pairs):
        problems += _case_problems(case, document)
        if case.selector in (earlier.selector for earlier in stage.cases[:index]):
            message = f"duplicate selector {case.selector!r} among the cases"
            problems.append(document.problem("selector", message, "give each case a selector of its own"))
    return problems


_UNSUPPORTED_FIX = "remove the setting, or measure without it by --set 'unsupported=[]'"


def _written_as(case: Case, role: str) -> str:
    return "ctx" if case.mode == "ctx_only" else role


def _size_problems(stage: Stage, case: Case, document: Document) -> Iterator[Problem]:
    for name, role in case.roles.items() if stage.hardware.gpus_per_node else ():
        key = _written_as(case, name)
        for setting, message, fix in parallel.impossible(case.engine, role.config):
            yield document.problem(f"{key}.config.{setting}", f"{key}: {message}", fix)
        yield from _worker_problems(key, role, case.engine, stage.hardware.gpus_per_node, document)
        for setting in role.config:
            if meant := _misspelt_size(case.engine, setting):
                message = f"unknown key {setting!r} in {key}.config, which would size no worker"
                yield document.problem(f"{key}.config.{setting}", message, f"did you mean {meant!r}?")


@functools.cache
def _misspelt_size(engine: str, setting: str) -> str | None:
    """The rest of a config is the engine's to check, but a slip here changes the allocation."""
    names = [name for kind in parallel.SIZE_KEYS.get(engine, {}).values() for name in kind if len(name) > 15]
    word = setting.replace("-", "_") if engine != "trtllm" else setting
    close = [name for name in names if abs(len(name) - len(word)) <= 2 and name[:2] == word[:2].lower()]
    return next(iter(nearest(word, close, cutoff=0.88)), None) if close and word not in names else None


def _worker_problems(
    key: str, role: Role, engine: str, per_node: int, document: Document
) -> Iterator[Problem]:
    factors, used = parallel.factors(engine, role.config), parallel.gpus(engine, role.config)
    how = parallel.arithmetic(engine, role.config) if used == role.gpus else f"gpus: {role.gpus}"
    where = f"{key}.config.{max(factors, key=lambda size: size.ranks).key}" if factors else f"{key}.gpus"
    span = math.ceil(role.gpus / per_node)
    if role.workers * role.gpus > MAX_GPUS:
        message = f"{key}: {role.workers} workers x {role.gpus} GPUs ({how}) pass the limit of {MAX_GPUS:,}"
        yield document.problem(where, message, "lower the sizes")
    elif role.gpus % span:
        message = (
            f"{key}: {role.gpus} ranks ({how}) do not spread evenly over {span} nodes of {per_node} GPUs"
        )
        yield document.problem(where, message, f"use {(span - 1) * per_node} or {span * per_node} ranks")
    if used != role.gpus and factors:
        message = f"{document.data['name']} gives a {key} worker {role.gpus} GPUs, but its config uses {used}"
        message += f" ({parallel.arithmetic(engine, role.config)})"
        message += f", which leaves {role.workers * (role.gpus - used)} idle" if used < role.gpus else ""
        severity = "warning" if used < role.gpus else "error"
        yield document.problem(where, message, f"give it {used} GPUs, or change the parallel sizes", severity)


def _topology(case: Case) -> str:
    return " + ".join(f"{role.workers} {name} x {role.gpus}" for name, role in case.roles.items())


def _gpus(case: Case) -> int:
    return sum(role.workers * role.gpus for role in case.roles.values())


def _allocation_problems(stage: Stage, document: Document) -> Iterator[Problem]:
    per_node, needed, stated = stage.hardware.gpus_per_node, nodes_needed(stage), stage.hardware.nodes
    reserved = int(any(case.frontend.config.get("dedicated-services") for case in stage.cases))
    largest, nodes = max(stage.cases, key=_gpus), max(needed, (stated or 0) - reserved)
    if reserved and (stated or 0) <= needed:
        message = f"the workers take {needed} nodes, and dedicated-services takes one more"
        yield document.problem("hardware.nodes", message, f"set hardware.nodes to {needed + 1}")
    elif stated and stated < needed:
        message = f"the workers ({_topology(largest)} GPUs) need {needed} nodes of {per_node}, not {stated}"
        yield document.problem("hardware.nodes", message, f"allow {needed} nodes, or use fewer workers")
    elif idle := nodes * per_node - _gpus(largest):
        message = f"{stage.name} leaves {idle} of {nodes * per_node} GPUs idle: it holds {nodes} x {per_node}"
        message += f" and uses {_topology(largest)} = {_gpus(largest)}"
        fix = "add workers, or lower hardware.gpus_per_node"
        if nodes > needed:
            message += f"; {nodes - needed} of its {nodes} nodes get no worker"
            fix = f"ask for {nodes - needed} fewer"
        elif idle >= per_node and stage.placement != "pack":
            fix = "let workers share nodes with `placement: pack`"
        yield document.problem("hardware.nodes" if nodes > needed else "hardware", message, fix, "warning")


def _name_problems(stage: Stage, document: Document) -> Iterator[Problem]:
    said = spelled(stage.name)
    wrong = dict.fromkeys(
        f"{said[key]} {noun}, but the stage has {count} ({how})"
        for case in (stage.cases if said else ())
        for key, noun, count, how in _counts(stage, case)
        if said.get(key, count) != count
    )
    if wrong:
        message = f"the name contradicts the topology: it says {'; it says '.join(wrong)}"
        yield document.problem("name", message, "correct the name (or --set name=NEW), or the topology")


def _gpu_name_problems(stage: Stage, document: Document) -> Iterator[Problem]:
    found = re.match(r"(?:DGX_)?(G?[ABH][1-9]00)-", stage.name)
    if found and found[1] not in re.split("[^A-Z0-9]", stage.hardware.gpu):
        message = f"the name says {found[1]}, but hardware.gpu is {stage.hardware.gpu}"
        yield document.problem("name", message, "correct one of the two", "warning")


def _counts(stage: Stage, case: Case) -> Iterator[tuple[str, str, int, str]]:
    """Each count that a name can spell, with its arithmetic."""
    per_node, nodes = stage.hardware.gpus_per_node, nodes_allocated(stage)
    yield "nodes", "nodes", nodes, f"{_topology(case)} GPUs, {per_node} to a node"
    yield "gpus", "GPUs", nodes * per_node, f"{nodes} nodes x {per_node}"
    for name in WORKER_ROLES:
        role = case.roles.get(name)
        if role is None:
            yield f"{name}_workers", f"{name} workers", 0, f"mode {case.mode}: {_topology(case)} GPUs"
            continue
        how = parallel.arithmetic(case.engine, role.config)
        span = math.ceil(role.gpus / per_node) if per_node else 1
        yield f"{name}_workers", f"{name} workers", role.workers, f"{name}.workers"
        yield f"{name}_gpus", f"GPUs for each {name} worker", role.gpus, how
        yield (
            f"{name}_nodes",
            f"nodes for each {name} worker",
            span,
            f"{role.gpus} GPUs, {per_node} to a node",
        )


def _case_problems(case: Case, document: Document) -> Iterator[Problem]:
    yield from rule_problems(case.evidence, document)
    for index, rule in enumerate(case.evidence):
        yield from _reach_problems(case, rule, f"evidence.{index}", document)
    for name, role in case.roles.items():
        key = _written_as(case, name)
        if case.engine == "command" and not role.command:
            yield document.problem(key, f"{key} has no command", "`engine: command` needs one for each role")
        for setting in _COMMAND_KEYS if case.engine != "command" else ():
            if getattr(role, setting):
                message = f"{key}.{setting} has no effect with engine {case.engine}"
                yield document.problem(f"{key}.{setting}", message, "remove it, or use `engine: command`")
    yield from _gate_problems(case, document)
    yield from _fill_problems(case, document)
    for index, setting in enumerate(document.data.get("unsupported", ())):
        message = f"`run` refuses {document.data['name']}, because it cannot honour {setting}"
        yield document.problem(f"unsupported.{index}", message, _UNSUPPORTED_FIX, "warning")


def _gate_problems(case: Case, document: Document) -> Iterator[Problem]:
    """Gates that would judge no load, and so could never fail."""
    by_name = loads.of_case(case) if any(gate.load for gate in case.gates) else {}
    for index, gate in enumerate(case.gates):
        judged = list(case.loads)
        if gate.load:
            judged = [by_name[name] for name in loads.called(gate.load, by_name)]
        concurrencies = sorted({load.concurrency for load in judged})
        if not judged:
            names = list(dict.fromkeys([*(load.name for load in case.loads if load.name), *by_name]))
            message = f"the gate names the load {gate.load!r}, which {case.selector} does not run"
            fix = f"{did_you_mean(str(gate.load), names)} The loads are {', '.join(map(repr, names[:20]))}"
            yield document.problem(f"gate.{index}.load", message, fix.strip())
        elif gate.concurrency is not None and gate.concurrency not in concurrencies:
            runner = f"the load {gate.load!r}" if gate.load else "the benchmark"
            message = f"the gate names concurrency {gate.concurrency}, which {runner} does not run"
            yield document.problem(f"gate.{index}.concurrency", message, f"use one of {concurrencies[:20]}")


def rule_problems(rules: Sequence[Rule], document: Document) -> Iterator[Problem]:
    first: dict[str, int] = {}
    for index, rule in enumerate(rules):
        if first.setdefault(rule.name, index) < index:
            yield document.problem(f"evidence.{index}.name", f"duplicate rule {rule.name!r}", "rename one")
        groups = re.compile(rule.log).groupindex
        for key, names in (("expect", rule.expect), ("agree", rule.agree or ())):
            for name in [name for name in names if name not in groups]:
                message = f"rule {rule.name!r}: {key} names {name!r}, which is no group of its pattern"
                fix = did_you_mean(name, groups) or f"add (?P<{name}>...) to log"
                yield document.problem(f"evidence.{index}.{key}", message, fix)


def _reach_problems(case: Case, rule: Rule, path: str, document: Document) -> Iterator[Problem]:
    role = case.roles.get(rule.role)
    if role is None and rule.role in WORKER_ROLES:
        message = f"rule {rule.name!r} is for {rule.role}, which has no workers in this stage"
        yield document.problem(f"{path}.role", message, f"use {' or '.join(case.roles)}, or remove the rule")
        return
    count = max(role.gpus if role else 1, 1)
    if isinstance(rule.ranks, tuple) and max(rule.ranks) >= count:
        message = f"rule {rule.name!r} names rank {max(rule.ranks)}, but a {rule.role} worker has {count}"
        yield document.problem(f"{path}.ranks", message, f"ranks count from 0 to {count - 1} in each worker")


def _fill_problems(case: Case, document: Document) -> Iterator[Problem]:
    """In gen_only, GEN decodes nothing until it holds as many requests as the concurrency."""
    if case.mode != "gen_only" or case.engine != "trtllm":
        return
    gen = case.roles["gen"]
    target = case.loads[0].concurrency // gen.workers
    batch, tensor = gen.config.get("max_batch_size"), gen.config.get("tensor_parallel_size", 1)
    replicas = tensor if gen.config.get("enable_attention_dp") else 1
    if isinstance(batch, int) and target > batch * replicas:
        how = f"max_batch_size {batch}" + (f" x {replicas} attention replicas" if replicas > 1 else "")
        message = f"the gen_only fill target is {target} requests for each GEN worker, but one holds at most "
        message += f"{batch * replicas} ({how}), so the fill cannot complete"
        fix = f"lower the concurrency to {batch * replicas * gen.workers}, or raise gen.config.max_batch_size"
        yield document.problem("benchmark.concurrency", message, fix, "warning")

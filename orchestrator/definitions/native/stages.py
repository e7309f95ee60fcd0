"""A native document to a `Stage`. Every kind of file comes through here."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.definitions.native import checks, compose, parallel, schemas
from orchestrator.definitions.native.coercion import Schema
from orchestrator.definitions.native.documents import Document, check_document, in_order, raise_errors
from orchestrator.definitions.native.parsing import scalar
from orchestrator.definitions.native.quantities import fraction, seconds
from orchestrator.definitions.native.tree import listed, top_of, without
from orchestrator.errors import Problem, UserError
from orchestrator.model.metrics import main_metric
from orchestrator.model.stage import (
    WORKER_ROLES,
    Case,
    Frontend,
    Gate,
    Hardware,
    Limits,
    Load,
    Role,
    Rule,
    Stage,
)

_TEXT_KEYS = ("name", "path", "dir", "model", "revision", "version", "key")  # endings of keys that hold text


def build_stage(document: Mapping[str, Any], sets: Sequence[str] = (), file: str | None = None) -> Stage:
    """The stage of a document that has no `extends` or `matrix`. A UserError holds every error."""
    stage, problems = examine(compose.with_absolute_paths(dict(document), file), sets, file)
    if stage is None:
        raise UserError(problem for problem in problems if problem.severity == "error")
    return stage


def build_rules(rules: Sequence[Mapping[str, Any]]) -> tuple[Rule, ...]:
    """Evidence rules that stand outside a stage, so their roles and ranks are not checked."""
    schema = {"properties": {"evidence": schemas.load("stage")["properties"]["evidence"]}}
    document = check_document({"evidence": rules}, schema)
    built = tuple(map(_rule, document.data["evidence"]))
    raise_errors(checks.rule_problems(built, document))
    return built


def examine(
    written: Mapping[str, Any],
    sets: Sequence[str] = (),
    file: str | None = None,
    overlay: Sequence[Mapping[str, Any]] = (),
) -> tuple[Stage | None, list[Problem]]:
    """The stage, or None where there are errors, with the errors and warnings."""
    early = [setting for setting in sets if setting.startswith(("cases.", "cases="))]
    cases = compose.apply_overlay(compose.split_cases(compose.apply_sets(written, early)), overlay)
    cases = [compose.apply_sets(case, [s for s in sets if s not in early]) for case in cases]
    checked = [schemas.check(case, _whole_stage(), place=top_of(file)) for case in cases]
    problems = [problem for result in checked for problem in result.problems]
    if not all(result.usable for result in checked):
        return None, in_order(problems)
    documents = [Document(result.data, case, file) for result, case in zip(checked, cases, strict=True)]
    if faults := [problem for document in documents for problem in checks.shape_problems(document)]:
        return None, in_order(problems + faults)
    running = [document for document in documents if "waived" not in document.data] or documents
    stage = _stage([d.data for d in running], [d.data for d in documents], file)
    documents = running
    problems = in_order([*problems, *checks.stage_problems(stage, documents)])
    return None if any(problem.severity == "error" for problem in problems) else stage, problems


@functools.cache
def _whole_stage() -> Schema:
    """The schema of a document whose parts are merged, so that nothing more can be inherited."""
    schema = schemas.load("stage")
    spent = {"not": {}, "description": "It works only at the top level of a stage file."}
    properties = schema["properties"] | dict.fromkeys(("extends", "matrix", "cases"), spent)
    whole = {"required": schema["else"]["required"], "properties": properties}
    return {**without(schema, ["if", "else"]), **whole}


def _pick(data: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {
        key: tuple(data[key]) if isinstance(data[key], list) else data[key] for key in keys if key in data
    }


def _stage(cases: list[dict[str, Any]], written: list[dict[str, Any]], file: str | None) -> Stage:
    """`written` has the waived cases too, which `document` keeps for when the stage is named."""
    first = cases[0]
    first["hardware"]["gpu"] = first["hardware"]["gpu"].upper()
    shared = {key: first[key] for key in compose.STAGE_KEYS if key in first}
    own = [dict(without(case, compose.STAGE_KEYS)) for case in written]
    return Stage(
        hardware=Hardware(**first["hardware"]),
        cases=tuple(map(_case, cases)),
        limits=Limits(**{key: seconds(value) for key, value in first.get("limits", {}).items()}),
        file=file,
        document=shared | (own[0] if len(own) == 1 else {"cases": own}),
        waived="; ".join(dict.fromkeys(case["waived"] for case in cases if "waived" in case)) or None,
        unsupported=tuple(dict.fromkeys(item for case in cases for item in case.get("unsupported", ()))),
        **_pick(first, "name", "when", "placement", "description"),
    )


def _case(data: Mapping[str, Any]) -> Case:
    benchmarks = listed(data["benchmark"])
    mode: Any = next((benchmark["mode"] for benchmark in benchmarks if "mode" in benchmark), "e2e")
    roles = {name: _role(data, data[name]) for name in WORKER_ROLES if name in data}
    frontend = data.get("frontend", {})
    case = Case(
        selector=data.get("selector", data["name"]),
        roles={name: role for name, role in roles.items() if role.workers},
        loads=tuple(_load(b, concurrency) for b in benchmarks for concurrency in listed(b["concurrency"])),
        mode=mode,
        model_dir=data.get("model_dirs", {}).get(data["model"]),
        frontend=Frontend(
            **_pick(frontend, "kind", "env", "args"), config=_unquoted(frontend.get("config", {}))
        ),
        evidence=tuple(map(_rule, data.get("evidence", ()))),
        gates=tuple(_gate(rule, mode) for rule in _gate_rules(data.get("gate", True))),
        simulator=data.get("simulator", {}),
        **_pick(data, "engine", "model", "env", "image", "mounts", "build", "setup"),
    )
    return _in_mode(case)


def _in_mode(case: Case) -> Case:
    if case.mode == "ctx_only":
        ctx = case.roles["ctx"]
        config = dict(without(ctx.config, ["cache_transceiver_config"]))
        return replace(
            case,
            roles={"agg": replace(ctx, workers=1, config=config, numa_bind=False)},
            loads=tuple(replace(load, output_tokens=1, dataset=None) for load in case.loads),
            evidence=tuple(replace(r, role="agg") if r.role == "ctx" else r for r in case.evidence),
        )
    if case.mode == "gen_only_no_context":
        case = replace(case, roles={"gen": case.roles["gen"]})
    if case.mode.startswith("gen_only"):
        return replace(case, loads=(replace(case.loads[0], rounds=1, warmup=0),))
    return case


def _role(case: Mapping[str, Any], data: Mapping[str, Any]) -> Role:
    config = _unquoted(data.get("config", {}))
    return Role(
        workers=data.get("workers", 1),
        gpus=case["hardware"]["gpus_per_node"]
        and (data.get("gpus") or parallel.gpus(case["engine"], config)),
        config=config,
        **_pick(data, "env", "args", "numa_bind", "command", "health", "shutdown_log"),
    )


def _unquoted(value: Any, key: str = "") -> Any:
    """A quoted number in a free-form setting is that number, where this loses none of its characters."""
    if isinstance(value, dict):
        return {
            k: item if isinstance(item, (int, float)) else _unquoted(item, k) for k, item in value.items()
        }
    if isinstance(value, list):
        return [_unquoted(item, key) for item in value]
    if (
        isinstance(value, str)
        and not key.endswith(_TEXT_KEYS)
        and type(number := scalar(value)) in (int, float)
    ):
        return number if str(number) == value else value
    return value


def _load(data: Mapping[str, Any], concurrency: int) -> Load:
    settings = _pick(data, *(data.keys() - {"mode", "concurrency"}))
    if settings.get("request_rate") == "inf":
        del settings["request_rate"]
    return Load(concurrency, **settings)


def _rule(data: Mapping[str, Any]) -> Rule:
    return Rule(**_pick(data, *data))


def _gate_rules(gate: Any) -> list[Any]:
    return [{}] if gate is True else [] if gate is False else listed(gate)


def _gate(data: Mapping[str, Any], mode: str) -> Gate:
    return Gate(
        metric=data.get("metric", main_metric(mode)),
        tolerance=fraction(data["tolerance"]) if "tolerance" in data else None,
        **_pick(data, "reference", "load", "concurrency", "advisory"),
    )

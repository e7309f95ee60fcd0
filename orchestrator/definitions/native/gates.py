"""A stage's `gate` rules to its gates, and what is wrong with them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator.definitions.native.documents import CheckedDocument
from orchestrator.definitions.native.quantities import fraction
from orchestrator.definitions.native.tree import listed
from orchestrator.errors import Problem
from orchestrator.model import codec, loads
from orchestrator.model.metrics import ACCURACY, METRICS, main_metric
from orchestrator.model.stage import Case, Gate, Load
from orchestrator.spelling import did_you_mean

_BOUNDS = ("at_least", "at_most")
_FIXED = ("reference", *_BOUNDS)


def of_rules(written: Any, of_case: Sequence[Load], mode: str) -> tuple[Gate, ...]:
    """`true` is one rule with every default, and `false` is none.

    A rule gives several gates where it has both bounds, or where its loads differ in their main metric. The
    further ones come last, so that each rule's first has the rule's position.
    """
    if written is True and not any(load.main_metric(mode) for load in of_case):
        return ()
    of_each = [_gates(rule, _metrics(rule, of_case, mode)) for rule in _rules(written)]
    return (*(gates[0] for gates in of_each), *(gate for gates in of_each for gate in gates[1:]))


def _rules(written: Any) -> list[Mapping[str, Any]]:
    if isinstance(written, bool):
        return [{}] if written else []
    return listed(written)


def _gates(rule: Mapping[str, Any], metrics: Sequence[str]) -> list[Gate]:
    settings = {key: rule[key] for key in ("reference", "load", "concurrency", "advisory") if key in rule}
    if "tolerance" in rule:
        settings["tolerance"] = fraction(rule["tolerance"])
    bounds = [{key: rule[key]} for key in _BOUNDS if key in rule] or [{}]
    return [Gate(metric, **settings, **bound) for metric in metrics for bound in bounds]


def _metrics(rule: Mapping[str, Any], of_case: Sequence[Load], mode: str) -> list[str]:
    """The metric that a rule names, or else the main ones of its loads."""
    if "metric" in rule:
        return [rule["metric"]]
    if all(load.plans_tokens for load in of_case):
        return [main_metric(mode)]
    by_name = dict(zip(loads.names(codec.encode(of_case)), of_case, strict=True))
    names = loads.called(rule["load"], by_name) if "load" in rule else by_name
    judged = [by_name[name] for name in names if rule.get("concurrency") in (None, by_name[name].concurrency)]
    main = (load.main_metric(mode) for load in judged)
    return list(dict.fromkeys(filter(None, main))) or [main_metric(mode)]


def problems(case: Case, document: CheckedDocument) -> Iterator[Problem]:
    """What is wrong with the rules of a case."""
    written = document.data.get("gate", True)
    if isinstance(written, bool):
        return
    for index, (rule, gate) in enumerate(zip(_rules(written), case.gates, strict=False)):
        path = f"gate.{index}" if isinstance(written, list) else "gate"
        found = (*_of_metric(case, rule), *_of_bounds(rule, gate), *_of_loads(case, gate))
        for key, message, fix in found:
            yield document.problem(f"{path}.{key}", message, fix)


def _of_metric(case: Case, rule: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    known = [*(name for load in case.loads for name in load.metrics), *METRICS]
    metrics = _metrics(rule, case.loads, case.mode)
    if metrics[0] not in known:
        message = f"gate.metric is {metrics[0]!r}, which is no metric of stagectl's, and no load declares it"
        yield "metric", message, did_you_mean(metrics[0], known) or f"use one of {', '.join(known)}"
    fixed = [key for key in _FIXED if key in rule]
    if fixed and len(metrics) > 1:
        message = f"the gate's {fixed[0]} could mean {' or '.join(metrics)}"
        yield fixed[0], message, "give the gate a `metric` or a `load`"


def _of_bounds(rule: Mapping[str, Any], gate: Gate) -> Iterator[tuple[str, str, str]]:
    """Limits that contradict each other, or that no value could meet or miss."""
    for key in (key for key in _FIXED if key in rule):
        if not math.isfinite(rule[key]):
            yield key, f"the gate's {key} is {rule[key]}", "give a finite number"
        elif gate.metric == ACCURACY and not 0 <= rule[key] <= 1:
            yield key, f"the gate's {key} is {rule[key]}, but accuracy runs from 0 to 1", "write 94% as 0.94"
    for key in ("reference", "tolerance"):
        if key in rule and gate.bound is not None:
            yield (
                key,
                f"a gate with at_least or at_most takes no {key}",
                "remove it, or give it a rule of its own",
            )
    if rule.get("at_least", -math.inf) > rule.get("at_most", math.inf):
        yield "at_least", "the gate's at_least is above its at_most, so nothing could pass", "swap them"


def _of_loads(case: Case, gate: Gate) -> Iterator[tuple[str, str, str]]:
    """A gate that would judge no load, and so could never fail."""
    judged = list(case.loads)
    if gate.load:
        by_name = loads.of_case(case)
        judged = [by_name[name] for name in loads.called(gate.load, by_name)]
        if not judged:
            names = list(dict.fromkeys([*(load.name for load in case.loads if load.name), *by_name]))
            message = f"the gate names the load {gate.load!r}, which {case.selector} does not run"
            fix = f"{did_you_mean(gate.load, names)} The loads are {', '.join(map(repr, names[:20]))}"
            yield "load", message, fix.strip()
            return
    concurrencies = sorted({load.concurrency for load in judged})
    if gate.concurrency is not None and gate.concurrency not in concurrencies:
        runner = f"the load {gate.load!r}" if gate.load else "the benchmark"
        message = f"the gate names concurrency {gate.concurrency}, which {runner} does not run"
        yield "concurrency", message, f"use one of {concurrencies[:20]}"

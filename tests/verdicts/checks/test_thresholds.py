"""Both sides of each threshold in the checks of a load."""

import dataclasses
from pathlib import Path

import pytest

from orchestrator.engines.api import ClientReport
from orchestrator.model.plan import CasePlan, LoadPlan, Program, Step
from orchestrator.model.result import Proof
from orchestrator.model.stage import Gate
from orchestrator.verdicts import checks
from orchestrator.verdicts.facts import LoadResult

CLIENT = Step("client-1", "client", "task", (0,), 1, Program(()))
LOAD = LoadPlan("short", CLIENT, "benchmark_serving", 4, requests=100, output_tokens=(8, 12))


def failures(load=LOAD, gates=(), metrics=(), **counts):
    """The failed checks of a report, as "name: code". Unless `metrics` say otherwise, its rates are right."""
    report = ClientReport(Path("result"), load.requests, 4000, 10 * load.requests, {})
    report = dataclasses.replace(report, **counts)
    figures = {"duration_s": 10.0, "output_tokens_per_s": (report.output_tokens or 0) / 10, **dict(metrics)}
    report = dataclasses.replace(report, metrics=figures)
    case = CasePlan("case", "case-1", "trtllm", loads=(load,), gates=gates)
    findings = checks.of_load(LoadResult(case, load, report, Proof("result"), {}))
    return [f"{check.name}: {reason.code}" for check, reason in findings if reason]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"succeeded": 99}, ["requests: failed_requests"]),
        ({"succeeded": 100}, []),
        ({"succeeded": 101}, ["requests: invalid_metric"]),
        ({"flaws": ("one stream broke",)}, ["requests: failed_requests"]),
    ],
)
def test_exactly_the_planned_requests_must_succeed(counts, expected):
    assert failures(**counts) == expected


@pytest.mark.parametrize(("tokens", "valid"), [(799, False), (800, True), (1200, True), (1201, False)])
def test_the_tokens_must_lie_within_the_plan(tokens, valid):
    assert failures(output_tokens=tokens) == ([] if valid else ["tokens: invalid_metric"])


@pytest.mark.parametrize(("shortest", "valid"), [(7, False), (8, True)])
def test_no_request_may_be_shorter_than_planned(shortest, valid):
    assert failures(shortest=shortest) == ([] if valid else ["tokens: invalid_metric"])


@pytest.mark.parametrize("metric", ["output_tokens_per_s", "total_tokens_per_s", "requests_per_s"])
@pytest.mark.parametrize(
    ("off", "valid"), [(-1.1e-4, False), (-0.9e-4, True), (0.9e-4, True), (1.1e-4, False)]
)
def test_a_rate_may_be_off_by_a_hundredth_of_a_percent(metric, off, valid):
    """The figures are so large that their two decimals hardly count."""
    rates = {"output_tokens_per_s": 1e5, "total_tokens_per_s": 3e5, "requests_per_s": 1e4, "duration_s": 1e4}
    rates[metric] *= 1 + off
    found = failures(dataclasses.replace(LOAD, requests=10**8), metrics=rates, input_tokens=2 * 10**9)
    assert found == ([] if valid else ["rates: invalid_metric"])


@pytest.mark.parametrize(
    ("rate", "valid"), [(0.0945, False), (0.0955, True), (0.1045, True), (0.1055, False)]
)
def test_a_small_rate_may_be_off_by_its_rounding(rate, valid):
    found = failures(metrics={"duration_s": 1e4, "output_tokens_per_s": rate})
    assert found == ([] if valid else ["rates: invalid_metric"])


@pytest.mark.parametrize(
    ("seconds", "valid"), [(0.9945, False), (0.9955, True), (1.0045, True), (1.0055, False)]
)
def test_a_short_duration_may_be_off_by_its_rounding(seconds, valid):
    found = failures(metrics={"duration_s": 1.0, "output_tokens_per_s": 1000 / seconds})
    assert found == ([] if valid else ["rates: invalid_metric"])


@pytest.mark.parametrize(("seconds", "valid"), [(0.005, False), (0.0051, True)])
def test_a_duration_must_be_more_than_its_rounding(seconds, valid):
    found = failures(metrics={"duration_s": seconds, "output_tokens_per_s": 1000 / seconds})
    assert found == ([] if valid else ["rates: invalid_metric"])


def test_a_rate_needs_its_count():
    assert failures(metrics={"total_tokens_per_s": 500}) == []
    assert failures(metrics={"total_tokens_per_s": 100}, input_tokens=None) == ["rates: invalid_metric"]


@pytest.mark.parametrize(
    ("gate", "metrics", "valid"),
    [
        (Gate("mean_ttft_ms"), {}, False),
        (Gate("mean_ttft_ms"), {"mean_ttft_ms": 0}, False),
        (Gate("mean_ttft_ms"), {"mean_ttft_ms": 0.001}, True),
        (Gate("std_device_step_ms"), {"std_device_step_ms": 0}, True),
        (Gate("mean_ttft_ms", advisory=True), {}, True),
        (Gate("mean_ttft_ms", load="short"), {}, False),
        (Gate("mean_ttft_ms", load="long"), {}, True),
        (Gate("mean_ttft_ms", concurrency=8), {}, True),
    ],
)
def test_a_gate_that_can_fail_this_load_needs_its_metric(gate, metrics, valid):
    assert failures(gates=(gate,), metrics=metrics) == ([] if valid else ["metric: invalid_metric"])


def test_a_missing_metric_adds_nothing_to_an_earlier_failure():
    assert failures(gates=(Gate("mean_ttft_ms"),), succeeded=0) == ["requests: failed_requests"]

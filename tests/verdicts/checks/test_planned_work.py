"""The checks `prompts`, `load` and `workers`, on both sides of each threshold."""

import json
import random
from pathlib import Path

import pytest

from orchestrator.engines.api import ClientReport
from orchestrator.evidence import counts
from orchestrator.model.result import Proof
from orchestrator.verdicts.checks import load as load_check
from orchestrator.verdicts.checks import prompts, workers
from orchestrator.verdicts.facts import LoadResult
from orchestrator.verdicts.harness_logs.judge import judge_harness_logs
from orchestrator.verdicts.log_ranges import LogRange
from tests.engines import stages
from tests.supervisor import jobs
from tests.support.command import REFERENCE
from tests.verdicts import harness

LOAD = {"concurrency": 8, "rounds": 2, "input_tokens": 1024, "output_tokens": 16}
LOGGING = {"config": {"print_iter_log": True}}
ITERATION = (
    "iter = 7, global_rank = 0, rank = 0, num_scheduled_requests = {}, currank_total_requests = {}, "
    "states = {{'num_ctx_tokens': 0, 'num_generation_tokens': 4}}\n"
)
WORK, HEALTH = ITERATION.format(4, "4/4"), 'INFO: 10.0.0.1:5 - "GET /health HTTP/1.1" 200 OK\n'
ACCESS = 'INFO: 10.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK\n'
DECODE, PREFILL = "Decode batch, #running-req: 4, \n", "Prefill batch, #new-seq: 2, #new-token: 2048, \n"


@pytest.fixture
def result(tmp_path):
    """Makes what a load gave, from changes to a small stage."""

    def make(
        load=(), *, engine="trtllm", frontend="engine", total=None, metrics=(), logs=(), pages=(), **keys
    ):
        [case] = stages.planned(stages.write(tmp_path, engine, frontend, LOAD | dict(load), **keys)).cases
        [planned] = case.loads
        ranges = {}
        for step in case.servers:
            (tmp_path / step.name).write_text(HEALTH + dict(logs).get(step.name, ""))
            ranges[step.name] = LogRange(tmp_path / step.name, step.name)
        patterns = {step.name: step.program.served or step.program.progress for step in case.servers}
        page_counts = {name: {patterns[name][0].pattern: count} for name, count in dict(pages).items()}
        report = ClientReport(Path("result"), planned.requests, total, None, dict(metrics))
        return LoadResult(case, planned, report, Proof("result", 1), ranges, page_counts=page_counts)

    return make


def status(module, result):
    return module.CHECK.decide(result).check.status


@pytest.mark.parametrize(
    ("load", "mean", "expected"),
    [
        ({}, 922, "passed"),
        ({}, 921, "failed"),
        ({}, 0, "unknown"),
        ({"input_tokens": 8}, 6, "passed"),  # special tokens
        ({"input_tokens": 8}, 4, "failed"),
        ({"endpoint": "chat", "client": "aiperf"}, 1054, "passed"),
        ({"client": "aiperf"}, 597, "failed"),
        ({"client": "sa-bench", "range_ratio": 0.8}, 819, "passed"),  # 819 to 1024
        ({"client": "sa-bench", "range_ratio": 0.8}, 597, "failed"),
        ({"range_ratio": 0.8}, 597, "passed"),  # 204 to 1844, and few requests
        ({"range_ratio": 0.8, "rounds": 100}, 597, "failed"),
        ({"dataset": "/data.json"}, 10, "unknown"),
        ({"client": "aiperf", "args": ["--seq-dist", "10,16:100"]}, 10, "unknown"),
        ({"args": ["--random-input-len", "512"]}, 512, "failed"),
    ],
)
def test_prompts(result, load, mean, expected):
    assert status(prompts, result(load, total=mean * 8 * load.get("rounds", 2))) == expected


@pytest.mark.parametrize("client", ["benchmark_serving", "sa-bench"])
@pytest.mark.parametrize("requests", [1, 4, 64])
def test_no_draw_of_random_lengths_is_taken_for_short_prompts(result, client, requests):
    load = result({"client": client, "range_ratio": 0.5, "concurrency": 1, "rounds": requests}).load
    dice = random.Random(1)
    totals = [sum(dice.randint(*load.input_tokens) for _ in range(requests)) for _ in range(1000)]
    assert not prompts.load_figures.has_short_prompts(load, min(totals))


def timed(duration, mean, p99=None):
    return {"duration_s": duration, "mean_e2el_ms": 1000 * mean, "p99_e2el_ms": 1000 * (p99 or mean)}


@pytest.mark.parametrize(
    ("load", "metrics", "expected"),
    [
        ({}, timed(20, 10), "passed"),
        ({}, timed(79, 10), "warned"),
        ({}, timed(81, 10), "failed"),
        ({"rounds": 1}, timed(80, 11, p99=75), "passed"),  # all were sent at once, and one took long
        ({}, timed(0.1, 0.004), "passed"),  # too short to tell
        ({"rounds": 200}, timed(18, 0.02), "passed"),  # a mocker answers faster than aiperf asks
        ({}, {"duration_s": 81, "mean_ttft_ms": 8500, "mean_tpot_ms": 100}, "failed"),
        ({}, {"duration_s": 81}, "unknown"),
        ({"request_rate": 0.1}, timed(160, 1), "unknown"),
        ({"args": ["--request-rate=0.1"]}, timed(160, 1), "unknown"),
        ({"args": ["--request-rate", "inf", "--max-concurrency", "1"]}, timed(160, 10), "failed"),
        ({"client": "aiperf", "args": ["--concurrency-ramp-duration", "60"]}, timed(160, 1), "unknown"),
        ({"client": "aiperf", "dataset": "/trace.jsonl"}, timed(160, 1), "unknown"),
    ],
)
def test_load(result, load, metrics, expected):
    assert status(load_check, result(load, metrics=metrics)) == expected


def two_gen(result, logs, load=(), **keys):
    logs = {"ctx0": WORK, "gen0": WORK} | logs
    return result(load, logs=logs, **{"ctx": LOGGING, "gen": LOGGING | {"workers": 2}} | keys)


def routed_by(kind):
    return {"config": {"generation_servers": {"router": {"type": kind}}}}


@pytest.mark.parametrize(
    ("logs", "expected"),
    [
        ({"gen1": WORK}, "passed"),
        ({"gen1": ACCESS}, "passed"),
        ({"gen1": ITERATION.format(1, "0/3")}, "passed"),  # attention DP: rank 0 pads another rank's work
        ({}, "failed"),
        ({"gen1": ITERATION.format(0, "4/4")}, "failed"),  # the states of an earlier load
        ({"gen1": ITERATION.format(1, "0/0")}, "failed"),  # a dummy request
        ({"gen1": WORK, "ctx0": ""}, "failed"),  # the frontend skips prefill
        ({"ctx0": ACCESS, "gen0": ACCESS}, "failed"),
        ({"ctx0": "", "gen0": ACCESS, "gen1": ACCESS}, "unknown"),  # CTX may have its access log off
        ({"ctx0": "", "gen0": ""}, "unknown"),  # this build logs in another way
    ],
)
def test_workers_by_their_logs(result, logs, expected):
    assert status(workers, two_gen(result, logs)) == expected


@pytest.mark.parametrize(
    ("load", "frontend", "expected"),
    [
        ({"concurrency": 1, "rounds": 50}, {}, "unknown"),
        ({"concurrency": 2, "rounds": 1}, {}, "unknown"),
        ({"concurrency": 2}, {}, "failed"),
        ({"concurrency": 2}, {"config": {"replicas": 2}}, "unknown"),
        ({"output_tokens": 1}, {}, "unknown"),
        ({}, routed_by("kv_cache_aware"), "failed"),
        ({"endpoint": "chat"}, routed_by("kv_cache_aware"), "warned"),  # all share the template
        ({"rounds": 1}, routed_by("kv_cache_aware"), "unknown"),
        ({"dataset": "/data.json"}, routed_by("kv_cache_aware"), "unknown"),
        ({"args": ["--random-prefix-len", "512"]}, routed_by("kv_cache_aware"), "unknown"),
        ({"dataset": "/data.json"}, routed_by("load_balancing"), "failed"),
        ({"request_rate": 1}, routed_by("load_balancing"), "warned"),
    ],
)
def test_an_idle_worker_counts_where_the_router_must_reach_it(result, load, frontend, expected):
    assert status(workers, two_gen(result, {}, load, frontend=frontend or "engine")) == expected


def test_a_frontend_may_leave_short_prompts_to_gen(result):
    frontend = {"config": {"conditional_disagg_config": {"max_local_prefill_length": 2000}}}
    assert status(workers, two_gen(result, {"ctx0": "", "gen1": WORK}, frontend=frontend)) == "unknown"


@pytest.mark.parametrize(("lines", "expected"), [(1, "unknown"), (8, "failed")])
def test_sglang_logs_only_every_fortieth_decode_step(result, lines, expected):
    logs = {"ctx0": PREFILL, "gen0": DECODE * lines}
    assert status(workers, result(engine="sglang", logs=logs, ctx={}, gen={"workers": 2})) == expected


@pytest.mark.parametrize(
    ("gen1", "expected"), [({"gen1": 8}, "passed"), ({"gen1": 0}, "failed"), ({}, "unknown")]
)
def test_workers_by_dynamos_counters(result, gen1, expected):
    pages = {"ctx0": 16, "gen0": 8} | gen1
    made = result(engine="mocker", frontend="dynamo", pages=pages, ctx={}, gen={"workers": 2})
    assert status(workers, made) == expected


@pytest.mark.parametrize(
    ("gen0", "gen1", "expected"),
    [(17, 1, "failed"), (16, 1, "failed"), (15, 1, "passed"), (9, 8, "passed"), (16, 8, "passed")],
)
def test_a_worker_that_took_only_a_warm_up_or_a_probe_is_idle(result, gen0, gen1, expected):
    assert status(workers, two_gen(result, {"gen0": ACCESS * gen0, "gen1": WORK + ACCESS * gen1})) == expected
    pages = {"ctx0": 16, "gen0": gen0, "gen1": gen1}
    made = result(engine="mocker", frontend="dynamo", pages=pages, ctx={}, gen={"workers": 2})
    assert status(workers, made) == expected


def test_a_log_that_has_lost_its_end_proves_no_idleness(result):
    made = two_gen(result, {})
    made.logs["gen1"] = made.logs["gen1"]._replace(end=10_000)
    assert status(workers, made) == "unknown"


def test_a_harnesss_table_and_logs_are_checked_and_cited(tmp_path):
    table = harness.table(**{"Mean E2EL (ms)": "100000.00"})
    table = table.replace(str(512 * 131072), str(512 * 1000))
    folder = harness.write(tmp_path, {harness.CLIENT: table, harness.CTX: harness.CONSENSUS * 4 + WORK})
    stage = judge_harness_logs(folder, jobs.plan_of(REFERENCE, sets=["benchmark.dataset=null"]))
    [short] = [check for check in stage.checks if check.name == "prompts"]
    assert short.status == "failed"
    assert table.split("\n")[short.proofs[0].line - 1].startswith("Total input tokens")
    assert [reason.worker for reason in stage.reasons if reason.code == "idle_worker"] == ["gen0"]


@pytest.mark.parametrize(
    ("changes", "checks", "code"),
    [
        ({}, {}, None),
        ({"total_input_tokens": 16 * 597}, {}, "invalid_metric"),
        ({"total_input_tokens": 16 * 597}, {"prompts": "warn"}, None),
        ({"mean_e2el_ms": 1000.0}, {}, "degraded"),
        ({"mean_e2el_ms": 1000.0}, {"load": "off"}, None),
    ],
)
def test_the_supervisor_reads_the_figures_on_both_sides_of_a_large_result(
    result, tmp_path, changes, checks, code
):
    made = result(checks=checks)
    data = {"duration": 20.0, "completed": 16, "total_input_tokens": 16 * 1024, "total_output_tokens": 256}
    data |= {"generated_texts": ["word " * 200_000], "mean_e2el_ms": 10_000.0} | changes
    (tmp_path / "client-1").mkdir()
    (tmp_path / "client-1/benchmark.json").write_text(json.dumps(data))
    found = counts.contradiction(made.case, made.load, tmp_path)
    assert (found and found.code) == code

"""Each client's ways of passing a broken run are closed."""

import json
import re
import subprocess
import sys
import tracemalloc

import pytest

from orchestrator.engines import CLIENTS
from orchestrator.engines.api import Address
from orchestrator.engines.servers import trtllm_log
from orchestrator.evidence import counts
from orchestrator.model.plan import CasePlan, LoadPlan, Program, Step
from orchestrator.model.result import Proof
from orchestrator.model.stage import Case, Load
from orchestrator.verdicts import checks
from orchestrator.verdicts.facts import LoadResult
from tests.support.needs import corpus


def codes(client, folder, requests, tokens):
    load = LoadPlan(
        "load", Step("client-1", "client", "task", (0,), 1, Program(())), client, 1, requests, tokens
    )
    findings = checks.of_load(
        LoadResult(
            CasePlan("case", "case-1", "trtllm"),
            load,
            CLIENTS[client].read(folder, None),
            Proof("result"),
            {},
        )
    )
    return [finding.reason.code for finding in findings if finding.reason]


def aiperf_summary(folder, **changes):
    summary = {
        "is_complete": True,
        "was_cancelled": False,
        "request_count": {"avg": 4.0},
        "request_throughput": {"avg": 2.0},
        "output_token_throughput": {"avg": 32.0},
        "output_sequence_length": {"count": 4, "sum": 64.0, "min": 16.0},
    }
    (folder / "profile_export_aiperf.json").write_text(json.dumps(summary | changes))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"was_cancelled": True}, ["failed_requests"]),
        ({"is_complete": False}, ["failed_requests"]),
        ({"error_request_count": {"avg": 1}}, ["failed_requests"]),
        ({"output_sequence_length": {"count": 3, "sum": 48, "min": 16}}, ["failed_requests"]),
        ({"output_sequence_length": None}, ["failed_requests"]),
        ({"output_sequence_length": {"avg": 16, "min": 16}, "total_osl": {"avg": 64}}, []),  # as 0.7 has it
        ({"output_sequence_length": {"avg": 16, "min": 16}, "total_osl": {"avg": 48}}, ["failed_requests"]),
        ({"output_sequence_length": {"count": 4, "sum": 64, "min": 2}}, ["invalid_metric"]),
        ({"output_token_throughput": {"avg": 40}}, ["invalid_metric"]),
        ({"request_throughput": {"avg": float("nan")}}, ["invalid_metric"]),
    ],
)
def test_aiperfs_summary(tmp_path, changes, expected):
    aiperf_summary(tmp_path, **changes)
    assert codes("aiperf", tmp_path, 4, (12, 20)) == expected


@pytest.mark.parametrize(
    ("counts", "done", "failed"), [("ok=3 err=0", "3", False), ("ok=0 err=3", "0", True)]
)
def test_aiperfs_failed_requests_are_no_progress(counts, done, failed):
    line = f"21:06:35.566 INFO  rps=- (avg -)  tput_in=-/s  tput_out=-/s  done=3 {counts} (manager.py:1)"
    client = CLIENTS["aiperf"]
    assert (re.findall(client.done_log, line), bool(re.search(client.failed_log, line))) == ([done], failed)


@pytest.mark.parametrize(
    ("version", "range_ratio", "problem"),
    [
        ("0.7.0", 0, None),
        ("0.13.0", 0.5, None),
        ("1.0.2", 0.5, None),
        ("unknown", 0, None),
        ("0.6.0.post1", 0, "needs aiperf 0.7 or later, and finds 0.6"),
        ("aiperf 0.12.0", 0.5, "needs aiperf 0.13 or later, and finds 0.12"),
        (None, 0, "not found"),
    ],
)
def test_an_aiperf_that_cannot_run_the_load_is_named(tmp_path, version, range_ratio, problem):
    if version:
        (tmp_path / "aiperf").write_text(f"#!/bin/sh\necho {version}")
        (tmp_path / "aiperf").chmod(0o755)
    check = CLIENTS["aiperf"].version_check(Load(1, 8, 8, range_ratio=range_ratio))
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    done = subprocess.run(check.command, env=env, capture_output=True, text=True, check=False)
    assert bool(done.returncode) == bool(problem)
    assert (problem or "") in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "requests", "whole", "live"),
    [
        ("aiperf/ok", 40, 40, False),
        ("aiperf/one_of_two_decodes_killed", 60, 57, True),
        ("aiperf/only_decode_killed", 100, None, True),
        ("aiperf/frontend_killed", 100, None, True),
        ("aiperf/threshold_abort", 100, None, None),
        ("aiperf/sigint", 100, None, None),
    ],
)
def test_what_aiperf_really_wrote(name, requests, whole, live):
    folder, client = corpus(f"outputs/{name}"), CLIENTS["aiperf"]
    report = client.read(folder, None)
    assert whole in (None, report.succeeded)
    assert bool(report.flaws) == (whole != requests)
    assert codes("aiperf", folder, requests, (32, 32)) == ["failed_requests"] * (whole != requests)
    assert live in (None, bool(re.search(client.failed_log, (folder / "stdout.txt").read_text())))


@pytest.mark.parametrize(
    ("name", "concurrency", "requests", "prompt", "tokens", "code"),
    [
        ("ok", 4, 40, 128, 32, None),
        ("ok", 4, 40, 256, 32, "invalid_metric"),
        ("ok", 20, 40, 128, 32, "degraded"),
        ("ok", 4, 40, 128, 33, "invalid_metric"),
        ("one_of_two_decodes_killed", 4, 60, 128, 32, "failed_requests"),
    ],
)
def test_the_supervisors_quick_look_at_what_aiperf_really_wrote(
    name, concurrency, requests, prompt, tokens, code
):
    step = Step(name, "client", "task", (0,), 1, Program(()))
    patterns = {"counts": CLIENTS["aiperf"].counts, "figures": CLIENTS["aiperf"].figures}
    shape = {"input_tokens": (prompt, prompt), "is_closed_loop": True}
    load = LoadPlan("load", step, "aiperf", concurrency, requests, (tokens, tokens), **patterns, **shape)
    found = counts.contradiction(CasePlan("case", "case-1"), load, corpus("outputs/aiperf"))
    assert (found and found.code) == code


def serving_result(path, **changes):
    result = {"num_prompts": 4, "completed": 4, "duration": 2, "output_throughput": 32}
    path.write_text(json.dumps({**result, "total_output_tokens": 64, **changes}))


@pytest.mark.parametrize("client", ["benchmark_serving", "sa-bench"])
@pytest.mark.parametrize(
    ("changes", "warm", "expected"),
    [
        ({"output_lens": [14, 16, 16, 18], "errors": [""] * 4}, 4, []),
        ({"completed": 3}, 4, ["failed_requests"]),
        ({"errors": ["", "Traceback\nClientPayloadError", "", ""]}, 4, ["failed_requests"]),
        ({"output_lens": [4, 20, 20, 20]}, 4, ["invalid_metric"]),
        ({}, 3, ["failed_requests"]),
    ],
)
def test_the_result_of_a_serving_script(tmp_path, client, changes, warm, expected):
    serving_result(tmp_path / "benchmark.json", **changes)
    serving_result(tmp_path / "warm-up.json", completed=warm)
    assert codes(client, tmp_path, 4, (12, 20)) == expected


@pytest.mark.parametrize("client", [name for name in CLIENTS if CLIENTS[name].counts])
@pytest.mark.parametrize("text", ["", "[]", "{}", '{"completed": "4", "request_count": 4}'])
def test_a_damaged_result_is_no_result(tmp_path, client, text):
    for name in ("benchmark.json", "profile_export_aiperf.json"):
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError):
        CLIENTS[client].read(tmp_path, None)


@pytest.mark.parametrize(
    ("client", "warmup", "runs"),
    [
        ("benchmark_serving", 0, ["8 0 inf"]),
        ("benchmark_serving", 1, ["8 1 inf"]),
        ("benchmark_serving", 5, ["4 0 inf", "8 1 inf"]),
        ("sa-bench", 0, ["8 1 inf"]),
        ("sa-bench", 5, ["5 1 250", "8 1 inf"]),
    ],
)
def test_the_warm_up_sends_what_was_asked_for(tmp_path, client, warmup, runs):
    """Each line is one run of the script: its prompts, its single test request, and its rate."""
    script = tmp_path / "tensorrt_llm/serve/scripts/benchmark_serving.py"
    script.parent.mkdir(parents=True)
    script.write_text(
        f"#!{sys.executable}\nimport sys\nlast = dict(zip(sys.argv, sys.argv[1:]))\n"
        "rate = last.get('--request-rate', 'inf')\n"
        "print(last['--num-prompts'], int('--no-test-input' not in last), rate)"
    )
    script.chmod(0o755)
    (tmp_path / "python").symlink_to(sys.executable)
    (tmp_path / "python3").symlink_to(script)
    load = Load(8, 32, 16, client=client, warmup=warmup)
    program = CLIENTS[client].program(
        Case("c", "vllm", "it's a model", {}, (load,)), load, Address(0, "a"), "."
    )
    env = {"PATH": f"{tmp_path}:/bin", "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(program.command, env=env, capture_output=True, text=True)
    assert done.stdout.strip().split("\nThe warm-up is over\n") == runs


def test_a_run_without_streaming_has_no_figures_of_single_tokens(tmp_path):
    serving_result(tmp_path / "benchmark.json", mean_ttft_ms=-1000, mean_tpot_ms=99, mean_e2el_ms=500)
    assert [name for name in CLIENTS["sa-bench"].read(tmp_path, None).metrics if "_ms" in name] == [
        "mean_e2el_ms"
    ]


def test_the_latencies_and_texts_of_all_tokens_are_never_loaded(tmp_path):
    bulk = {"itls": [[0.01] * 1000] * 1000, "generated_texts": ['"errors": [' * 100] * 1000}
    serving_result(tmp_path / "benchmark.json", **bulk, errors=["", "cut"], mean_ttft_ms=7)
    tracemalloc.start()
    report = CLIENTS["sa-bench"].read(tmp_path, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.flaws, report.metrics["mean_ttft_ms"]) == (("the first error is 'cut'",), 7)
    assert peak < 1e6


OLDER = "rank = 0, prev_device_step_time = {0}, timestamp = 19:08, num_scheduled_requests: {1}"
NEWER = "rank = 0, num_scheduled_requests = {1}, prev_device_step_time = {0}, timestamp = 19:08"


@pytest.mark.parametrize("form", [OLDER, NEWER])
def test_step_times_leave_out_pauses_and_damaged_lines(form):
    rows = [(4, "9ms", 8), (5, "7ms", 0), (6, "900ms", 8), (7, "7.0ms", 8), (8, "N/A", 8), (9, "1.2.3ms", 8)]
    states = "states = {'num_generation_tokens': 8}"
    log = "".join(f"iter = {n}, global_rank = 0, {form.format(*row)}, {states}\n" for n, *row in rows)
    assert trtllm_log.step_times([log.encode()]) == {7.0: 2}


def test_sa_benchs_other_bars_are_no_progress():
    text = "Generating: 100%|##| 900/900 [00:01]\n\r  5%|#  | 3/60 [00:02<00:30]"
    assert re.findall(CLIENTS["sa-bench"].done_log, text) == ["3"]

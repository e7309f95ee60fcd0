"""Damaged output never gives a traceback, and never a pass with other figures than the true ones."""

import dataclasses
import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.definitions.selection import Selection, select
from orchestrator.engines import CLIENTS
from orchestrator.model import codec
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.cluster import Cluster
from orchestrator.model.result import Proof
from orchestrator.model.stage import Gate, Rule
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.verdicts import checks, judge
from orchestrator.verdicts.facts import LoadResult
from orchestrator.verdicts.harness_logs.judge import judge_harness_logs
from tests.engines import stages
from tests.support.command import REFERENCE, Stagectl
from tests.verdicts import harness

GATES = (Gate("output_tokens_per_s", 1.0), Gate("total_tokens_per_s", 1.0), Gate("p99_ttft_ms", 1e7))
TRUTH = {"output_tokens_per_s": 798.63, "total_tokens_per_s": 13576.72, "p99_ttft_ms": 2500000.0}
SERVING = {
    "num_prompts": 512,
    "duration": 5251.87,
    "completed": 512,
    "total_input_tokens": 512 * 131072,
    "total_output_tokens": 512 * 8192,
    "request_throughput": 512 / 5251.87,
    "output_throughput": 798.63,
    "total_token_throughput": 13576.72,
    "avg_decoded_tokens_per_iter": {"mean": 1.8},
    "output_lens": [8192, 8192],
    "itls": [[0.1], [0.2]],
    "generated_texts": ["a", "b"],
    "errors": ["", ""],
    "mean_ttft_ms": 9.5,
    "p99_ttft_ms": 2500000.0,
}
AIPERF = {
    "is_complete": True,
    "was_cancelled": False,
    "request_count": {"avg": 512.0},
    "error_request_count": {"avg": 0},
    "request_throughput": {"avg": 512 / 5251.87},
    "output_token_throughput": {"avg": 798.63},
    "total_token_throughput": {"avg": 13576.72},
    "time_to_first_token": {"avg": 9.5, "p99": 2500000.0},
    "input_sequence_length": {"sum": 512 * 131072.0},
    "output_sequence_length": {"min": 8192.0, "count": 512, "sum": 512 * 8192.0},
}
RESULTS = {
    "benchmark_serving": {"benchmark.json": SERVING},
    "sa-bench": {"benchmark.json": SERVING, "warm-up.json": SERVING},
    "aiperf": {"profile_export_aiperf.json": AIPERF},
}
NO_FIGURES = [None, True, False, "", "512", [], [None], [[]], {}, {"mean": "1"}, -1, -1e3, 0, 10**400, 1e308]
NO_FIGURES += [float("nan"), float("inf"), -float("inf"), ...]  # the last removes the key
NO_NUMBERS = [b"nan", b"inf", b"-inf", b"-1", b"0", b"1e999", b"9" * 5000, b"None", b"", b"1.2.3", b"\xff\0"]


def places(data, path=()):
    """The path of every value in JSON data."""
    members = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    return [place for key, value in members for place in ((*path, key), *places(value, (*path, key)))]


def replaced(data, path, value):
    if not path:
        return value
    if isinstance(data, list):
        items = (replaced(item, path[1:], value) if n == path[0] else item for n, item in enumerate(data))
        return [item for item in items if item is not ...]
    if not isinstance(data, dict):
        return data
    pairs = ((key, replaced(item, path[1:], value) if key == path[0] else item) for key, item in data.items())
    return {key: item for key, item in pairs if item is not ...}


@pytest.fixture(scope="module")
def plan():
    [stage] = select(Selection([REFERENCE])).stages
    planned = planner.plan(stage, Cluster("site"), Host.here())
    return dataclasses.replace(planned, cases=(dataclasses.replace(planned.cases[0], gates=GATES),))


def assert_true_figures(metrics, succeeded):
    assert {name: metrics[name] for name in TRUTH} == TRUTH
    assert succeeded == 512
    assert all(0 <= value < 1e15 for value in metrics.values())


@pytest.mark.parametrize("client", RESULTS)
@given(
    st.lists(st.tuples(st.integers(0, 59), st.sampled_from(NO_FIGURES)), max_size=3),
    st.none() | st.none() | st.integers(0, 500),
)
def test_a_clients_result(plan, client, changes, length):
    [case], files = plan.cases, RESULTS[client]
    for place, value in changes:
        inside = [path for path in places(RESULTS[client]) if len(path) > 1]
        files = replaced(files, inside[place % len(inside)], value)
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_text(json.dumps(data)[:length])
        try:
            report = CLIENTS[client].read(Path(folder), None)
        except ValueError:
            assert changes or length is not None
            return
    result = LoadResult(case, case.loads[0], report, Proof("result"), {})
    findings = checks.of_load(result)
    json.dumps(result.metrics, allow_nan=False)
    if not changes or not any(finding.reason for finding in findings):
        assert not any(finding.reason for finding in findings)
        assert_true_figures(result.metrics, report.succeeded)


def cut(text, at, _):
    return text[: at % (len(text) + 1)]


def without_a_line(text, at, _):
    lines = text.splitlines(keepends=True)
    return b"".join(line for number, line in enumerate(lines) if number != at % len(lines))


def with_no_number(text, at, junk):
    numbers = list(re.finditer(rb"(?<= )\d[\d.]*", text))
    found = numbers and numbers[at % len(numbers)]
    return text[: found.start()] + junk + text[found.end() :] if found else text


def with_a_stray_line(text, at, junk):
    lines = text.splitlines(keepends=True)
    lines.insert(at % (len(lines) + 1), STRAY[at % len(STRAY)].replace(b"?", junk) + b"\n")
    return b"".join(lines)


STRAY = [
    b"?",
    b"srun: error: node?: task ?: Killed",
    b"*** STEP 7.1 ON node1 CANCELLED AT ? DUE TO TIME LIMIT ***",
    b"srun: error: Node failure on ?",
    b"\rBenchmarking: 1%|#| ?/512 [?:00<?]",
    b"\rBenchmarking: 1%|#| 7/512 [00:00<?]\r 1%|#| 3/512 [00:09<?]\r 1%|#| 0/512 [00:19<?]",
    b"tllm_mpi_size: ?",
    b"[RANK ?] " + harness.CONSENSUS.encode().strip(),
    b"torch.OutOfMemoryError: ?",
    b"= Serving Benchmark Result =?",
    b"\x1b[?",
]
DAMAGES = st.tuples(
    st.integers(0, 11),
    st.sampled_from([cut, without_a_line, with_no_number, with_a_stray_line, None]),
    st.integers(0, 700),
    st.sampled_from(NO_NUMBERS),
)


@given(st.lists(DAMAGES, max_size=4))
@example([(0, cut, harness.table().index("2500000") + 2, b"")])
@example([(0, with_no_number, 11, b"-1")])
def test_a_harnesss_logs(plan, damages):
    with tempfile.TemporaryDirectory() as top:
        folder = harness.write(Path(top))
        paths = [folder / harness.CLIENT] * 4 + sorted(folder.rglob("*.log"))
        for number, damage, *how in damages:
            if damage and paths[number].exists():
                paths[number].write_bytes(damage(paths[number].read_bytes(), *how))
            else:
                paths[number].unlink(missing_ok=True)
        stage = judge_harness_logs(folder, plan)
    json.dumps(codec.encode(stage), allow_nan=False)
    if stage.outcome != "censored" or not damages:
        [measurement] = stage.measurements
        assert_true_figures(measurement.metrics, measurement.requests.succeeded)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The attempt of a healthy gen_only run."""
    folder = tmp_path_factory.mktemp("finished")
    roles = {"ctx": {}, "gen": {"config": {"print_iter_log": True}}, "simulator": {"speedup": 1e6}}
    stage = stages.write(folder, "trtllm", "engine", {"mode": "gen_only"}, **roles)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CONFIG", "DATA", "STATE", "CACHE"):
            patch.setenv(f"XDG_{name}_HOME", str(folder / "home"))
        Stagectl(folder)("run", stage, "--simulate", "--out", "run")
    return Path("stages/small/attempt-1"), folder / "run"


def copy_of(finished, folder):
    inside, run = finished
    shutil.copytree(run / "stages", Path(folder, "stages"))
    return AttemptFolder(folder / inside)


@pytest.mark.soak
@given(st.sets(st.integers(0, 40), max_size=4), st.none() | st.integers(0, 40))
def test_a_run_folder_that_lost_events(finished, lost, length):
    with tempfile.TemporaryDirectory() as folder:
        attempt = copy_of(finished, Path(folder))
        lines = (attempt.path / "events.jsonl").read_text().splitlines()[:length]
        kept = (line[:20] if number in lost else line for number, line in enumerate(lines))
        (attempt.path / "events.jsonl").write_text("\n".join(kept))
        stage = judge.judge_attempt(attempt, attempt.plan())
    if stage.outcome != "censored" or (not lost and length is None):
        assert [measurement.valid for measurement in stage.measurements] == [True]


@pytest.mark.parametrize(
    ("lost", "code"),
    [(r'"exited".*"client-1"', "invalid_metric"), (r'"phase".*"shutdown"', "node_failure")],
)
def test_a_case_is_not_whole_because_it_is_done(finished, tmp_path, lost, code):
    attempt = copy_of(finished, tmp_path)
    events = attempt.path / "events.jsonl"
    events.write_text(re.sub(f".*{lost}.*", "", events.read_text()))
    assert judge.judge_attempt(attempt, attempt.plan()).reasons[0].code == code


def test_a_log_that_is_gone_does_not_prove_a_line_absent(finished, tmp_path):
    attempt = copy_of(finished, tmp_path)
    plan, rule = attempt.plan(), Rule("calm", "client", "FATAL", "none")
    plan = dataclasses.replace(plan, cases=(dataclasses.replace(plan.cases[0], evidence=(rule,)),))
    assert judge.judge_attempt(attempt, plan).outcome == "passed"
    (attempt.path / "case-1/logs/client-1.0.log").unlink()
    [reason] = judge.judge_attempt(attempt, plan).reasons
    assert (reason.code, reason.blame) == ("missing_marker", "infrastructure")

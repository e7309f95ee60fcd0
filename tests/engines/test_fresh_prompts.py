"""No measured prompt was sent before. The commands run a client that chooses as the real ones do."""

import json
import os
import subprocess
import sys

import pytest

from tests.engines import stages

SENDERS = """
import json, os
def send(request_func_input, pbar=None):
    with open(os.environ["SENT"], "a") as file:
        print(json.dumps([request_func_input.prompt, pbar]), file=file)
ASYNC_REQUEST_FUNCS = {"dynamo": send}
"""
CLIENT = """
import argparse, random, types
from backend_request_func import ASYNC_REQUEST_FUNCS
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--num-prompts", type=int)
parser.add_argument("--no-test-input", action="store_true")
parser.add_argument("--result-filename")
parser.add_argument("--dataset-name")
args, _ = parser.parse_known_args()
random.seed(args.seed)
prompts = [str(random.random()) for _ in range(args.num_prompts)]
if args.dataset_name != "random":
    prompts = random.sample(["one entry", "another", "a third", "the last"], args.num_prompts)
send = ASYNC_REQUEST_FUNCS["dynamo"]
if not args.no_test_input:
    send(request_func_input=types.SimpleNamespace(prompt=prompts[0]))
for prompt in prompts:
    send(request_func_input=types.SimpleNamespace(prompt=prompt), pbar=args.result_filename)
"""
CACHE_OFF = {"config": {"kv_cache_config": {"enable_block_reuse": False}}}


@pytest.fixture
def repeats(plan, tmp_path):
    """Runs a stage's clients. Gives how many measured prompts were sent before, and the other requests."""
    (tmp_path / "backend_request_func.py").write_text(SENDERS)
    (tmp_path / "benchmark_serving.py").write_text(CLIENT)
    (tmp_path / "python").write_text(
        f'#!/bin/sh\nshift 2\nexec python3 {tmp_path}/benchmark_serving.py "$@"\n'
    )
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    for program in ("python", "python3"):
        (tmp_path / program).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SENT": str(tmp_path / "sent")}

    def run(loads):
        for load in plan("trtllm", "engine", loads, agg={}).cases[0].loads:
            words = [word.replace("${env.SA_BENCH_DIR}", str(tmp_path)) for word in load.step.program.command]
            subprocess.run(words, env=env, check=True, capture_output=True, cwd="/")
        sent = [json.loads(line) for line in (tmp_path / "sent").read_text().splitlines()]
        prompts = [prompt for prompt, _ in sent]
        measured = [index for index, (_, result) in enumerate(sent) if result == "benchmark.json"]
        assert len(measured) == 4 * len(loads)
        return sum(prompts[index] in prompts[:index] for index in measured), len(sent) - len(measured)

    return run


@pytest.mark.parametrize(("client", "unmeasured"), [("benchmark_serving", 5), ("sa-bench", 12)])
def test_neither_a_warm_up_nor_an_equal_load_nor_a_test_request_repeats_a_prompt(repeats, client, unmeasured):
    loads = [{"client": client, "warmup": warmup} for warmup in (1, 1, 3, 0)]
    assert repeats(loads) == (0, unmeasured)


@pytest.mark.parametrize("client", ["benchmark_serving", "sa-bench"])
def test_a_warm_up_takes_no_prompt_of_the_dataset(repeats, client):
    assert repeats([{"client": client, "warmup": 3, "dataset": "/data.json"}])[0] == 0


@pytest.mark.parametrize(("client", "expected"), [("benchmark_serving", 5), ("sa-bench", 6)])
def test_reuse_prompts_leaves_the_client_to_itself(repeats, client, expected):
    assert (
        repeats([{"client": client, "reuse_prompts": True, "warmup": warmup} for warmup in (2, 0)])[0]
        == expected
    )


def test_without_a_prefix_cache_the_client_starts_only_once(plan):
    [load] = plan("trtllm", agg=CACHE_OFF).cases[0].loads
    assert load.step.program.command[0] == "python"
    assert "--no-test-input" not in load.step.program.command


def test_each_load_of_aiperf_has_its_own_seed(plan):
    loads = [{"client": "aiperf", "concurrency": concurrency} for concurrency in (2, 3, 2, 2)]
    commands = [load.step.program.command for load in plan("trtllm", "engine", loads).cases[0].loads]
    seeds = [command[command.index("--random-seed") + 1] for command in commands]
    assert seeds[:2] == ["2", "3"]
    assert len(set(seeds)) == 4


@pytest.mark.parametrize(
    ("load", "agg", "changed"),
    [
        ({}, {}, [None, None]),
        ({"client": "aiperf"}, {}, [None, "fresh"]),
        ({"client": "sa-bench"}, {}, ["fresh", "fresh"]),
        ({"client": "sa-bench"}, CACHE_OFF, [None, None]),
        ({"client": "sa-bench", "reuse_prompts": True}, {}, [None, None]),
        ({"client": "sa-bench", "args": ["--random-prefix-len", "8"]}, {}, [None, None]),
        ({"reuse_prompts": True}, {}, [None, "reused"]),
    ],
)
def test_a_series_is_new_only_where_a_cache_saw_other_prompts_before(plan, load, agg, changed):
    loads = plan("trtllm", "engine", [load, load], agg=agg).cases[0].loads
    assert [one.settings.get("prompts") for one in loads] == changed


@pytest.mark.soak
def test_the_real_aiperf_repeats_no_prompt(stagectl, smollm2, tmp_path):
    load = {"client": "aiperf", "warmup": 3, "input_tokens": 128, "args": ["--workers-max", "1"]}
    stage = stages.write(tmp_path, "mocker", "dynamo", [load, load], model=str(smollm2), agg={})
    stagectl("run", stage, "--cluster", "local", "--out", "run", timeout=600)
    results = [json.loads(path.read_text()) for path in tmp_path.rglob("client-?/profile_export_aiperf.json")]
    assert [result["usage_prompt_cache_read_tokens"]["max"] for result in results] == [0, 0]

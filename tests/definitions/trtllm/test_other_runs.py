"""What a workload runs besides the benchmark client: accuracy tests, the AgentX replay and the pre-check."""

import json

import pytest

from orchestrator.definitions.converting import stage_text
from orchestrator.errors import UserError
from tests.definitions.trtllm.test_launch_rules import planned

FILE = "tests/scripts/perf-sanity/disaggregated/gb300_tiny.yaml"
WORKLOAD = """\
metadata: {model_name: tiny, model_dir_name: Tiny}
benchmark: {concurrency_list: '2', input_length: 16, output_length: 4}
hardware: {gpus_per_node: 1, num_ctx_servers: 1, num_gen_servers: 1}
environment: {benchmark_env_var: STEP=1, client_env_var: CLIENT=1}
worker_config:
  ctx: {cache_transceiver_config: {backend: NIXL}}
  gen: {cache_transceiver_config: {backend: NIXL}, print_iter_log: true}
"""
ACCURACY = """\
accuracy:
  enable_accuracy_test: true
  env_var: {HF_DATASETS_OFFLINE: 1}
  tasks:
    gsm8k_local:
      model_args_extra: num_concurrent=64,tokenized_requests=false,max_gen_toks=256,eos_string=</s>
      extra_kwargs: {custom_config: tests/tasks/gsm8k.yaml, limit: 50, trust_remote_code: true, check: false}
    gpqa:
      model: local-chat-completions
      extra_kwargs: {apply_chat_template: true, limit: 0.5}
"""
TASK = "task: gsm8k_local\ndataset_kwargs: {data_files: {test: LLM_MODELS_ROOT/datasets/gsm8k/*.parquet}}\n"
PRECHECK = "tests/scripts/perf-sanity/cache_transceiver_precheck"
# As the harness's script, it takes its place and a workload, and meets its peers in a shared folder.
RUN_PRECHECK = """\
import argparse, json, os
import precheck_config
parser = argparse.ArgumentParser()
for flag in ("--role", "--server-idx", "--config", "--work-dir"):
    parser.add_argument(flag, required=True)
parser.add_argument("--dry-run", action="store_true")
given = parser.parse_args()
seen = {"workload": json.load(open(given.config)), "root": os.environ["LLM_MODELS_ROOT"], **vars(given)}
json.dump(seen, open(f"{given.work_dir}/{given.role}_{given.server_idx}.status", "w"))
"""
AGENTX = "tests/integration/defs/perf/agentx_client.py"
AGENTX_CLIENT = """\
import argparse, os, urllib.request
parser = argparse.ArgumentParser()
for flag in ("--model", "--concurrency", "--dataset", "--host", "--port", "--artifact-dir"):
    parser.add_argument(flag, required=True)
given = parser.parse_args()
urllib.request.urlopen(f"http://{given.host}:{given.port}/health")
assert (given.dataset, os.environ["CLIENT"]) == ("cc_traces", "1")
print("[agentx] health OK: 12 requests")
rows = ["Request throughput (req/s)", "Output token throughput (tok/s)", "Total Token throughput (tok/s)"]
rows += ["User throughput (tok/s)"]
rows += [f"{s} {l} (ms)" for l in ("TTFT", "ITL", "TPOT", "E2EL") for s in ("Mean", "Median", "P99")]
for number, row in enumerate(rows, 1):
    print(f"{row + ':':<40} {number * int(given.concurrency) + 0.25:<10.2f}")
"""


def fingerprints(stage):
    return [load.fingerprint for load in planned(stage).cases[0].loads]


def test_accuracy_tasks_follow_the_benchmark_which_keeps_its_series(folder):
    plain = fingerprints(folder.one(folder.write(FILE, WORKLOAD)))
    folder.write("tests/tasks/gsm8k.yaml", TASK)
    stage = folder.one(folder.write(FILE, WORKLOAD + ACCURACY))
    _, gsm8k, gpqa = stage.cases[0].loads
    assert (planned(stage).unsupported, fingerprints(stage)[:1]) == ((), plain)
    assert (gsm8k.client, gsm8k.task, gsm8k.concurrency, gsm8k.samples) == ("lm-eval", "gsm8k_local", 64, 50)
    assert gsm8k.env == {"STEP": "1", "HF_DATASETS_OFFLINE": "1"}
    assert gsm8k.model_args == {
        "max_length": 2048,
        "tokenizer_backend": "huggingface",
        "tokenized_requests": False,
        "max_gen_toks": 256,
        "eos_string": "</s>",
    }
    assert sorted(word for word in gsm8k.args if word[0] == "-") == ["--include_path", "--trust_remote_code"]
    assert (gpqa.endpoint, gpqa.concurrency, gpqa.args) == ("chat", 1, ("--limit", "0.5"))
    assert planned(folder.one(folder.write("native.yaml", stage_text(stage)))) == planned(stage)


@pytest.mark.parametrize("mode", ["disagg-gen_only", "aggr-gen_only_no_context", "aggr-ctx_only"])
def test_the_other_modes_of_a_file_with_accuracy_measure_without_it(folder, mode):
    folder.write(FILE, WORKLOAD)
    plain = fingerprints(folder.one(f"{mode}-gb300_tiny"))
    folder.write(FILE, WORKLOAD + ACCURACY)
    (stage,), warnings = folder.select(f"{mode}-gb300_tiny")
    assert (planned(stage).unsupported, fingerprints(stage)) == ((), plain)
    assert [warning.line for warning in warnings if "accuracy test is left out" in warning.message] == [9]


def test_a_custom_task_travels_with_the_stage_and_keys_its_series(folder):
    folder.write("tests/tasks/gsm8k.yaml", TASK)
    folder.write("tests/tasks/utils.py", "def clean(docs): ...\n")
    stage = folder.one(folder.write(FILE, WORKLOAD + ACCURACY))
    (case,) = planned(stage).cases
    tasks = case.loads[1].step.program.command[-1].replace("${env.STAGECTL_FILES}", "config/files")
    assert "test: /models/datasets/gsm8k/*.parquet" in case.files[f"{tasks}/task.yaml"]
    assert "def clean" in case.files[f"{tasks}/utils.py"]
    assert case.rehearsal.job.cases[0].files == case.files
    assert "/models/datasets/gsm8k" in [item.path for item in case.inputs]
    folder.write("tests/tasks/gsm8k.yaml", TASK + "num_fewshot: 5\n")
    edited = fingerprints(folder.one(folder.path / FILE))
    assert [one == other for one, other in zip(fingerprints(stage), edited, strict=True)] == [
        True,
        False,
        True,
    ]


def test_the_older_form_and_accuracy_alone(folder):
    alone = WORKLOAD.replace("output_length: 4", "only_run_accuracy: true")
    stage = folder.one(
        folder.write(FILE, alone + "accuracy: {enable_accuracy_test: true, tasks: 'gsm8k,mmlu'}")
    )
    assert [(load.task, load.concurrency) for load in stage.cases[0].loads] == [("gsm8k", 512), ("mmlu", 512)]
    assert (stage.cases[0].loads[0].model_args["max_length"], planned(stage).unsupported) == (4096, ())

    selected = folder.select(
        folder.write(FILE, alone + "accuracy: {enable_accuracy_test: false, tasks: gsm8k}")
    )
    assert [load.client for load in selected.stages[0].cases[0].loads] == ["benchmark_serving"]
    assert selected.stages[0].unsupported == ()
    assert any("only_run_accuracy has no effect" in warning.message for warning in selected.warnings)


def test_each_client_of_an_aggregated_server_has_its_own_accuracy_test(folder):
    file = folder.write(
        "w.yaml",
        """
        metadata: {model_name: tiny}
        hardware: {gpus_per_node: 1}
        server_configs:
          - name: one
            client_configs:
              - {concurrency: 4, accuracy_config: {enable_accuracy_test: true, tasks: {gsm8k: {}}}}
              - {only_run_accuracy: true, accuracy_config: {enable_accuracy_test: true, tasks: {mmlu: null}}}
              - {concurrency: 8}
        """,
    )
    loads = folder.one(file).cases[0].loads
    assert [load.task or load.concurrency for load in loads] == [4, "gsm8k", "mmlu", 8]


@pytest.mark.parametrize(
    ("tasks", "told"),
    [("{}", "names no task"), ("{gsm8k: {model_args_extra: 'a=1,b'}}", "'b' in model_args_extra")],
)
def test_a_wrong_accuracy_test_has_its_line(folder, tasks, told):
    with pytest.raises(UserError, match=f":8: .*{told}"):
        folder.one(folder.write(FILE, f"{WORKLOAD}accuracy: {{enable_accuracy_test: true, tasks: {tasks}}}"))


def with_precheck(folder, default):
    folder.write(f"{PRECHECK}/run_precheck.py", RUN_PRECHECK)
    folder.write(f"{PRECHECK}/precheck_config.py", f'enabled = bool({{}}.get("enabled", {default}))\n')


@pytest.mark.parametrize(
    ("selector", "default", "written", "variable", "runs"),
    [
        ("disagg-e2e", True, "{}", "", True),
        ("disagg-e2e", False, "{}", "", False),
        ("disagg-gen_only", False, "{enabled: true}", "", True),
        ("disagg-e2e", True, "{enabled: false}", "", False),
        ("disagg-e2e", False, "{enabled: false}", "1", True),
        ("disagg-e2e", True, "{enabled: true}", "off", False),
        ("aggr-ctx_only", True, "{enabled: true}", "1", False),
        ("aggr-gen_only_no_context", True, "{enabled: true}", "1", False),
    ],
)
def test_what_switches_the_precheck(folder, monkeypatch, selector, default, written, variable, runs):
    with_precheck(folder, default)
    monkeypatch.setenv("TRTLLM_DISAGG_CT_PRECHECK", variable)
    folder.write(FILE, f"{WORKLOAD}cache_transceiver_precheck: {written}")
    job = planned(folder.one(f"{selector}-gb300_tiny"))
    assert (bool(job.cases[0].prechecks), job.unsupported) == (runs, ())


def test_the_precheck_keeps_the_series_and_converts(folder):
    plain = fingerprints(folder.one(folder.write(FILE, WORKLOAD)))
    with_precheck(folder, True)
    stage = folder.one(folder.write(FILE, WORKLOAD + "cache_transceiver_precheck: {step_timeout_s: 2100}"))
    assert (fingerprints(stage), stage.limits.precheck) == (plain, 2100)
    assert planned(folder.one(folder.write("native.yaml", stage_text(stage)))) == planned(stage)


def test_the_checkout_s_precheck_and_replay_run(folder, stagectl, tmp_path):
    with_precheck(folder, True)
    folder.write(AGENTX, AGENTX_CLIENT)
    replay = WORKLOAD.replace("output_length: 4", "benchmark_client: agentx, dataset_file: cc_traces")
    file = folder.write(FILE, replay + "cache_transceiver_precheck: {num_requests: 7}")
    result = stagectl.json("run", file, "--simulate", "--set", "gen.workers=2", "--out", tmp_path / "run")

    (measurement,) = result["stages"][0]["measurements"]
    assert (measurement["metrics"]["output_tokens_per_s"], measurement["metrics"]["p99_e2el_ms"]) == (
        4.25,
        32.25,
    )
    statuses = {path.stem: json.loads(path.read_text()) for path in (tmp_path / "run").rglob("*_?.status")}
    assert sorted(statuses) == ["ctx_0", "gen_0", "gen_1"]
    for seen in statuses.values():
        workload = seen["workload"]
        assert workload["hardware"] == {"gpus_per_node": 1, "num_ctx_servers": 1, "num_gen_servers": 2}
        assert workload["worker_config"]["ctx"]["cache_transceiver_config"] == {"backend": "NIXL"}
        assert workload["cache_transceiver_precheck"] == {"num_requests": 7}
        assert (workload["metadata"]["model_dir_name"], seen["dry_run"]) == ("Tiny", True)

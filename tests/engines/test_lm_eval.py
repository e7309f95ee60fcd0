"""`client: lm-eval`: what is planned, how its files are read, and the real program."""

import contextlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.definitions.catalogue import Catalogue
from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.definitions.selection import Selection, select
from orchestrator.engines import CLIENTS
from orchestrator.errors import Exit, UserError
from orchestrator.model.result import Proof
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.runs.prepare import preflight
from orchestrator.verdicts import checks
from orchestrator.verdicts.facts import LoadResult
from tests.engines import stages
from tests.support import needs
from tests.support.command import until

CAPITALS = Path(__file__).with_name("capitals")
GSM8K = {"client": "lm-eval", "task": "gsm8k"}
STRICT, FLEXIBLE = "exact_match,strict-match", "exact_match,flexible-extract"


def write(folder, *loads, engine="trtllm", **keys):
    """A stage with just these loads."""
    path = stages.write(folder, engine, **{"agg": {}} | keys)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"benchmark": list(loads)}))
    return path


def case_of(folder, *loads, **keys):
    plan = stages.planned(write(folder, *loads, **keys))
    assert not plan.unsupported
    return plan.cases[0]


def flag(load, name):
    command = load.step.program.command
    return command[command.index(name) + 1]


def test_each_load_gets_its_own_default_gate_and_a_bound_finds_its_load(tmp_path):
    loads = [stages.LOAD, GSM8K | {"task": ["gsm8k", "mmlu"]}]
    gates = case_of(tmp_path, *loads, gate=True).gates
    assert [(gate.load, gate.metric) for gate in gates] == [
        ("concurrency 2", "output_tokens_per_s"),
        ("gsm8k", "accuracy"),
        ("mmlu", "accuracy"),
    ]
    gates = case_of(tmp_path, *loads, gate={"metric": "accuracy", "at_least": 0.9, "at_most": 0.99}).gates
    assert [(gate.load, gate.bound) for gate in gates] == [
        (load, bound) for bound in (0.9, 0.99) for load in ("gsm8k", "mmlu")
    ]


def test_the_stages_model_args_win_but_cannot_name_another_server(tmp_path):
    own = {"num_concurrent": 512, "eos_string": "a,b=c", "base_url": "http://elsewhere.invalid"}
    [load] = case_of(tmp_path, GSM8K | {"endpoint": "chat", "model_args": own, "samples": 50}).loads
    given = json.loads(flag(load, "--model_args"))
    assert (given["num_concurrent"], given["eos_string"]) == (512, "a,b=c")
    assert given["base_url"].endswith(f"{load.port}/v1/chat/completions")
    assert (flag(load, "--model"), flag(load, "--limit")) == ("local-chat-completions", "50")


@pytest.mark.parametrize(
    ("load", "keys", "refused"),
    [
        (GSM8K, {"agg": {"env": {"TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": "1"}}}, "agg.env.TLLM_SPEC"),
        (GSM8K, {"agg": {"config": {"load_format": "dummy"}}}, "agg.config.load_format"),
        (
            {"client": "command", "command": "true", "metrics": {"accuracy": "higher"}},
            {"agg": {"config": {"load_format": "dummy"}}},
            "agg.config.load_format",
        ),
        (GSM8K | {"args": ["--use_cache", "old"]}, {}, "benchmark.args: --use_cache"),
        (GSM8K | {"args": ["--limit", "5"], "samples": 9}, {}, "benchmark.args: --limit"),
        (GSM8K, {"gate": {"metric": "mean_ttft_ms"}}, "the gate on mean_ttft_ms"),
        (stages.LOAD, {"gate": {"metric": "accuracy"}}, "the gate on accuracy"),
    ],
)
def test_a_score_that_would_mean_nothing_is_refused(tmp_path, load, keys, refused):
    [why] = stages.planned(write(tmp_path, load, **keys)).unsupported
    assert why.startswith(refused)


FORCED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"


@pytest.mark.parametrize(
    ("shell", "profile", "load", "keys", "refused"),
    [
        ("2", {}, GSM8K, {}, "this shell's TLLM"),
        ("0", {"preamble": f"export {FORCED}=2"}, GSM8K, {}, "the profile's `preamble`"),
        ("0", {"env": {FORCED: "2"}}, GSM8K, {}, "draft tokens are accepted"),
        ("0", {}, GSM8K, {}, None),
        ("2", {}, stages.LOAD, {}, None),
        ("2", {"unset_env": ("TLLM_*",)}, GSM8K, {}, None),
        ("2", {}, GSM8K, {"env": {FORCED: "0"}}, None),
    ],
)
def test_forced_acceptance_from_outside_the_stage_is_refused_too(
    tmp_path, monkeypatch, shell, profile, load, keys, refused
):
    monkeypatch.setenv(FORCED, shell)
    cluster = replace(load_cluster("local"), **profile)
    [stage] = select(Selection([str(write(tmp_path, load, **keys))])).stages
    plans = [planner.plan(stage, cluster, Host.here(), simulate=True)]
    with pytest.raises(UserError, match=refused) if refused else contextlib.nullcontext():
        preflight.check(plans, tmp_path, cluster)
    if not profile:
        preflight.check(plans, tmp_path, cluster, clean_env=True)


def test_a_task_file_on_the_cluster_is_needed_with_its_folder(tmp_path):
    case = case_of(tmp_path, GSM8K | {"task": "/shared/tasks/own.yaml"})
    assert "/shared/tasks" in [item.path for item in case.inputs] and case.loads[0].name == "own"


def test_a_task_file_among_the_stages_is_no_mistake(tmp_path):
    write(tmp_path, GSM8K | {"task": "./own.yaml"})
    (tmp_path / "own.yaml").write_text("task: own\ninclude: base.yaml\nprocess_docs: !function utils.clean\n")
    shutil.copy(CAPITALS / "capitals.yaml", tmp_path)
    catalogue = Catalogue(tmp_path)
    assert (len(catalogue.drafts), catalogue.problems) == (1, [])


def test_a_sweep_is_rehearsed_once_in_a_job_without_gpus(tmp_path):
    case = case_of(tmp_path, GSM8K | {"concurrency": [1, 8]})
    job = case.rehearsal.job
    assert [step.name for step in job.cases[0].setup] == ["rehearsal-of-client-1"]
    assert job.gpus_per_node == 0 and not any("gpu" in str(flag) for flag in job.sbatch)
    assert [step.name for step in case.unpack] == ["rehearsal-of-client-1"]
    assert (
        case_of(tmp_path, GSM8K, setup="pip install lm-eval").rehearsal is None
    )  # it would change the machine
    assert case_of(tmp_path, stages.LOAD).rehearsal is None


# Its files


def outputs(folder, tasks, logged=None, **changes):
    """The files of a run in which each task had these answers. "7" is right, and "x" has no number."""
    data = {"results": {}, "n-samples": {}, "configs": {}, "task_hashes": {}, "config": {"limit": None}}
    for task, answers in tasks.items():
        share = answers.count("7") / len(answers)
        data["results"][task] = {
            "alias": task,
            "sample_len": 1,
            "bleu,none": 30.5,
            "exact_match_stderr,x": 0.1,
        }
        data["results"][task] |= {STRICT: share, FLEXIBLE: 1.0}
        data["n-samples"][task] = {"original": len(answers), "effective": len(answers)}
        lines = [
            {"resps": [[one]], "filtered_resps": [one if one.isdigit() else "[invalid]"], "filter": name}
            for name in ("strict-match", "flexible-extract")
            for one in answers[:logged]
        ]
        (folder / f"samples_{task}_2026-01-01T00.jsonl").write_text(
            "".join(f"{json.dumps(x)}\n" for x in lines)
        )
    for key, value in changes.items():
        data[key] = data.get(key, {}) | value
    (folder / "results_2026-01-01T00.json").write_text(json.dumps(data))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return case_of(tmp_path_factory.mktemp("stage"), GSM8K)


def read(case, folder, **changes):
    load = replace(case.loads[0], **changes)
    report = CLIENTS["lm-eval"].read(folder, load)
    [finding] = checks.of_load(LoadResult(case, load, report, Proof("result"), {}))
    return report, finding.check


def test_empty_and_invalid_answers_are_counted_apart_from_wrong_ones(case, tmp_path):
    outputs(tmp_path, {"gsm8k": ["7", "7", "8", "", " \n", "x", "7", "7"]})
    report, check = read(case, tmp_path)
    assert report.metrics == {"accuracy": 0.5, "samples": 8, "empty_answers": 2, "invalid_answers": 1}
    assert check.status == "passed" and f"accuracy is {STRICT}, and not {FLEXIBLE}" in check.detail


def test_nothing_but_empty_answers_is_no_score(case, tmp_path):
    outputs(tmp_path, {"gsm8k": ["", " "]})
    assert read(case, tmp_path)[1].status == "failed"


@pytest.mark.parametrize(("score", "value"), [("flexible-extract", 1), (FLEXIBLE, 1), ("exact_match", 0.5)])
def test_a_score_is_chosen_by_its_metric_or_its_filter(case, tmp_path, score, value):
    outputs(tmp_path, {"gsm8k": ["7", "8"]})
    assert read(case, tmp_path, score=score)[0].metrics["accuracy"] == value
    with pytest.raises(ValueError, match=f"no score 'bleu'; set benchmark.score to one of {STRICT} or"):
        read(case, tmp_path, score="bleu")


def test_a_group_has_its_own_score_or_else_that_of_all_its_samples(case, tmp_path):
    tasks = {"easy": ["7", "7", "7"], "hard": ["8"]}
    outputs(tmp_path, tasks)
    assert read(case, tmp_path)[0].metrics["accuracy"] == 0.75
    own = {"both": {STRICT: 0.5}}
    outputs(tmp_path, tasks, results=own, groups=own, group_subtasks={"both": list(tasks)})
    assert read(case, tmp_path)[0].metrics["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("changes", "planned", "status"),
    [
        ({"n-samples": {"t": {"original": 9, "effective": 4}}}, None, "failed"),
        ({"n-samples": {"t": {"original": 9, "effective": 4}}}, 4, "passed"),
        ({"n-samples": {"t": {"original": 9, "effective": 4}}, "config": {"limit": 4}}, 6, "failed"),
        ({"n-samples": {"t": {"original": 8, "effective": 4}}, "config": {"limit": 0.5}}, None, "passed"),
        ({}, 100, "passed"),  # the task has no more
        ({"logged": 3}, None, "failed"),
    ],
)
def test_every_planned_sample_must_be_scored(case, tmp_path, changes, planned, status):
    outputs(tmp_path, {"t": ["7"] * 4}, **changes)
    assert read(case, tmp_path, samples=planned)[1].status == status


def test_other_questions_or_another_scoring_are_another_workload(case, tmp_path):
    def workload(hashed="a", tokens=256, address="7f01"):
        config = {
            "generation_kwargs": {"max_gen_toks": tokens},
            "filter_list": f"<function f at 0x{address}>",
        }
        outputs(tmp_path, {"t": ["7"]}, task_hashes={"t": hashed}, configs={"t": config})
        return read(case, tmp_path)[0].workload

    assert workload() == workload(address="7f02")
    assert workload(hashed="b") != workload() != workload(tokens=512)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"n-samples": {"t": 1}}',
        '{"n-samples": {"../t": {"original": 1, "effective": 1}}}',
        '{"n-samples": {"t": {"original": 1, "effective": 1}}, "results": {"t": {"acc,none": NaN}}}',
        '{"n-samples": {"t": {"original": 1, "effective": 1}}, "results": {"t": {"wer,none": 0.1}},'
        '"higher_is_better": {"t": {"wer": false}}}',
    ],
)
def test_a_file_without_a_score_is_no_result(case, tmp_path, text):
    (tmp_path / "results_1.json").write_text(text)
    with pytest.raises(ValueError):
        read(case, tmp_path)


# The programs


@pytest.mark.soak
def test_the_simulator_shows_a_loss_of_accuracy_after_one_baseline_run(stagectl, tmp_path):
    stage = write(tmp_path, GSM8K | {"concurrency": 64}, gate=True)
    run = ("run", stage, "--simulate", "--cluster", "local", "--branch", "main")
    stagectl(*run)
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "simulator.json").write_text('{"accuracy": 0.85}')
    [result] = stagectl.json(*run, "--artifact", "build", code=1)["stages"]
    [measured] = result["measurements"]
    assert measured["metrics"]["accuracy"] == pytest.approx(0.85, abs=0.002)
    assert measured["gates"][0]["reference"] == pytest.approx(0.95, abs=0.002)
    assert measured["requests"] == {"planned": 1319, "succeeded": 1319, "failed": 0}


@pytest.fixture
def llama(smollm2, tmp_path, monkeypatch):
    """Writes a stage in which llama.cpp serves SmolLM2, for the task `capitals`."""
    needs.program("llama-server")
    needs.program("lm_eval")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    shutil.copytree(CAPITALS, tmp_path / "tasks")

    def make(*loads, config=(), **keys):
        command = "llama-server -m $STAGECTL_MODEL/model.gguf --host $STAGECTL_HOST --port $STAGECTL_PORT"
        agg = {"command": command, "config": {"ctx-size": 512, "parallel": 2, "threads": 1, **dict(config)}}
        own = {"client": "lm-eval", "task": "./tasks/capitals.yaml", "concurrency": 2}
        defaults = {"hardware": {"gpu": "none", "gpus_per_node": 0}, "gate": {"at_least": 0.7}}
        whole = [own | load for load in loads or [{}]]
        return write(tmp_path, *whole, engine="command", model=str(smollm2), agg=agg, **defaults | keys)

    return make


def test_a_real_model_passes_a_real_gate(stagectl, llama):
    file = llama({"samples": 4}, checks={"answers": "off"})  # each answer takes seconds of CPU
    [stage] = stagectl.json("run", file, "--cluster", "local", timeout=600)["stages"]
    [measured] = stage["measurements"]
    assert (stage["outcome"], stage["gated"], stage["simulated"]) == ("passed", True, False)
    assert measured["metrics"]["accuracy"] >= 0.7 and measured["requests"]["succeeded"] == 4
    assert measured["settings"]["workload"]["score"] == "exact_match,first-name"


@pytest.mark.soak
def test_a_real_model_with_broken_rope_misses_the_floor(stagectl, llama):
    stage = llama(config={"rope-freq-base": 0.01, "rope-scale": 0.001}, checks={"answers": "off"})
    [result] = stagectl.json("run", stage, "--cluster", "local", code=1, timeout=600)["stages"]
    assert result["measurements"][0]["metrics"]["accuracy"] < 0.3


@pytest.mark.soak
def test_a_real_group_the_chat_route_and_a_limit(stagectl, llama, tmp_path):
    (tmp_path / "tasks" / "again.yaml").write_text("include: capitals.yaml\ntask: again\n")
    (tmp_path / "tasks" / "both.yaml").write_text("group: both\ntask: [capitals, again]\n")
    loads = (
        {"task": "./tasks/both.yaml", "samples": 5},
        {"endpoint": "chat", "score": "whole", "concurrency": 1},
    )
    [stage] = stagectl.json("run", llama(*loads, gate=False), "--cluster", "local", timeout=900)["stages"]
    both, chat = stage["measurements"]
    assert (both["metrics"]["samples"], chat["metrics"]["samples"]) == (10, 12)
    assert both["metrics"]["accuracy"] >= 0.6 and chat["settings"]["workload"]["score"] == "exact_match,whole"


def censored_without_gpus(stagectl, stage, run):
    """The reason of a stage that got no job of its own."""
    [result] = stagectl.json("run", stage, "--out", run, code=3, timeout=900)["stages"]
    assert (result["gpu_hours"], result.get("job_id")) == (0, None)
    [reason] = result["reasons"]
    assert (reason["code"], reason["blame"]) == ("setup_failed", "definition")
    assert "lm-eval cannot start" in (run / reason["log"]).read_text()
    return reason


@pytest.mark.soak
def test_a_missing_lm_eval_is_found_before_any_gpu_is_held(stagectl, slurm, tmp_path):
    stage = write(tmp_path, GSM8K | {"env": {"PATH": "/usr/bin:/bin"}})
    assert censored_without_gpus(stagectl, stage, tmp_path / "run")["signature"] == "lm-eval-missing"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("task", "signature"),
    [
        ("gsm8k", "lm-eval-data"),
        ("./tasks/capitals.yaml", "lm-eval-score"),
        ("gsm9k", "lm-eval-task"),
        ("./tasks/no-data.yaml", "lm-eval-data"),
        ("./tasks/likelihood.yaml", "lm-eval-tokenizer"),
    ],
)
def test_what_a_real_task_lacks_is_found_before_any_gpu_is_held(
    stagectl, slurm, llama, tmp_path, task, signature
):
    variant = "include: capitals.yaml\n{}\n".format
    (tmp_path / "tasks" / "no-data.yaml").write_text(
        variant("dataset_kwargs: {data_files: {test: gone.jsonl}}")
    )
    likelihood = "output_type: loglikelihood\ngeneration_kwargs: null\nmetric_list: [{metric: acc}]"
    (tmp_path / "tasks" / "likelihood.yaml").write_text(variant(likelihood))
    stage = llama({"task": task, "score": "first_name"}, hardware={"gpu": "GB300", "gpus_per_node": 1})
    assert censored_without_gpus(stagectl, stage, tmp_path / "run")["signature"] == signature


@pytest.mark.soak
def test_where_no_job_without_gpus_can_run_the_stages_own_job_rehearses(stagectl, slurm, tmp_path):
    site = {"version": 1, "name": "site", "scheduler": "slurm", "build": {"partition": "absent"}}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    load = GSM8K | {"env": {"PATH": "/usr/bin:/bin"}}
    stage = write(tmp_path, load, engine="command", agg={"command": "sleep 1000"})
    [result] = stagectl.json("run", stage, "--cluster", "site.yaml", code=3)["stages"]
    assert result["job_id"] and result["reasons"][0]["signature"] == "lm-eval-missing"


@pytest.mark.soak
def test_cancelling_a_run_cancels_its_rehearsal(stagectl, slurm, tmp_path):
    (tmp_path / "lm_eval").write_text(f"#!/bin/sh\ntouch {tmp_path}/begun\nsleep 1000\n")
    (tmp_path / "lm_eval").chmod(0o755)
    stage = write(tmp_path, GSM8K | {"env": {"PATH": f"{tmp_path}:/usr/bin:/bin"}})
    process = stagectl.start("run", stage, "--out", "run")
    until((tmp_path / "begun").exists, 180)
    stagectl("cancel", "run")
    assert process.wait(120) == Exit.CANCELLED
    [result] = (tmp_path / "run").glob("rehearsals/*/result.json")
    assert json.loads(result.read_text())["stages"][0]["reasons"][0]["code"] == "cancelled"

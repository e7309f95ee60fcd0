"""The rules of TensorRT-LLM's harness that no key of a workload states."""

import pytest

from orchestrator.definitions.catalogue import Catalogue
from orchestrator.definitions.converting import stage_text
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.planning.host import Host
from orchestrator.planning.planner import plan

CLUSTER = Cluster("site", models_root="/models")
FILE = "tests/scripts/perf-sanity/disaggregated/gb300_wide.yaml"
WIDE = """\
metadata: {model_name: tiny, model_dir_name: Tiny}
benchmark: {mode: e2e, concurrency_list: '12 24'}
hardware: {gpus_per_node: 4, num_ctx_servers: 2, num_gen_servers: 6}
worker_config:
  ctx: {tensor_parallel_size: 1}
  gen: {tensor_parallel_size: 4, print_iter_log: true}
"""
DWDP = WIDE.replace("num_ctx_servers: 2", "num_ctx_servers: 8").replace(
    "size: 1}", "size: 1, dwdp_config: {dwdp_size: 4, num_groups: 2}}"
)
AGGREGATED = """\
metadata: {model_name: tiny}
hardware: {gpus_per_node: 4}
server_configs:
  - name: one
    extra_llm_api_config_path: examples/llama/config.yaml
    kv_cache_config: {free_gpu_memory_fraction: 0.8}
    client_configs: [{concurrency: 4}]
"""
BASE = "max_seq_len: 9999\nkv_cache_config: {dtype: fp8}\n"


def planned(stage):
    return plan(stage, CLUSTER, Host.here())


@pytest.mark.parametrize(
    ("selector", "mode_in_file", "workers"),
    [
        ("aggr-gen_only_no_context", "e2e", 1),
        ("disagg_upload-gen_only_no_context", "e2e", 1),
        ("disagg-gen_only", "gen_only_no_context", 6),
    ],
)
def test_the_selector_without_context_starts_one_gen_worker(folder, selector, mode_in_file, workers):
    folder.write(FILE, WIDE.replace("e2e", mode_in_file))
    stage = folder.one(f"{selector}-gb300_wide")
    assert {name: role.workers for name, role in stage.cases[0].roles.items()} == {"gen": workers}
    assert planned(stage).nodes == workers


def test_a_role_that_does_not_start_is_not_refused(folder):
    folder.write(FILE, WIDE.replace("size: 1}", "size: 1, moe_config: {load_balancer: gone.yaml}}"))
    assert folder.one("aggr-gen_only_no_context-gb300_wide").unsupported == ()
    assert "gone.yaml" in folder.one("aggr-ctx_only-gb300_wide").unsupported[0]


def test_dwdp_workers_fill_their_nodes_and_meet_at_the_first(folder):
    file = folder.write(FILE, DWDP)
    assert "one MPI step" in folder.one(file).unsupported[0]
    assert folder.one("aggr-gen_only_no_context-gb300_wide").unsupported == ()
    folder.write("tensorrt_llm/_torch/modules/dwdp/rendezvous.py", "")
    stage = folder.one(file)
    job = planned(stage)
    ctx = [step for step in job.cases[0].servers if step.role == "ctx"]
    assert (job.nodes, job.unsupported) == (8, ())
    assert [(step.nodes, step.gpus) for step in ctx] == [((6 + n // 4,), (n % 4,)) for n in range(8)]
    assert [step.program.env["TRTLLM_DWDP_RANK"] for step in ctx] == list("01234567")
    stores = {
        (s.program.env["TRTLLM_DWDP_MASTER_ADDR"], s.program.env["TRTLLM_DWDP_MASTER_PORT"]) for s in ctx
    }
    assert stores == {("${host.6}", "${port.6.ctx0-dwdp}")}
    assert not any("TRTLLM_DWDP_RANK" in step.program.env for step in job.cases[0].servers if step not in ctx)
    assert planned(folder.one(folder.write("native.yaml", stage_text(stage)))) == job


def test_an_inline_section_replaces_the_included_file_s(folder):
    folder.write("examples/llama/config.yaml", BASE)
    config = folder.one(folder.write("w.yaml", AGGREGATED)).cases[0].roles["agg"].config
    assert config == {"max_seq_len": 9999, "kv_cache_config": {"free_gpu_memory_fraction": 0.8}}


@pytest.mark.parametrize("namesake", ["config.yaml", "llama/config.yaml"])
def test_no_namesake_stands_in_for_a_missing_file(folder, namesake):
    folder.write(namesake, BASE)
    stage = folder.one(folder.write("w.yaml", AGGREGATED))
    assert "max_seq_len" not in stage.cases[0].roles["agg"].config
    assert "add examples/llama/config.yaml" in stage.unsupported[0]


def test_a_plain_folder_stands_for_the_folder_of_workloads(folder):
    folder.write("disaggregated/eplb/slots.yml", "num_slots: 16\n")
    balancer = "moe_config: {load_balancer: tests/scripts/perf-sanity/disaggregated/eplb/slots.yml}"
    file = folder.write("disaggregated/gb300_wide.yaml", WIDE.replace("size: 1}", f"size: 1, {balancer}}}"))
    for word in (file, "disagg-e2e-gb300_wide"):
        assert folder.one(word).cases[0].roles["ctx"].config["moe_config"] == {
            "load_balancer": {"num_slots": 16}
        }


def test_the_checkout_s_revision_decides_the_warm_up(folder, monkeypatch):
    def warmups(mode):
        return [load.warmup for load in folder.one(f"{mode}-gb300_wide").cases[0].loads]

    folder.write(FILE, WIDE)
    assert warmups("disagg-e2e") == [1, 1]
    folder.write("tests/integration/defs/perf/warmup_pass.py", "")
    assert warmups("disagg-e2e") == warmups("aggr-ctx_only") == [13, 25]
    assert warmups("disagg-gen_only") == [0]
    client = planned(folder.one("disagg-e2e-gb300_wide")).cases[0].loads[0].step.program.command
    assert "--num-prompts 12 --no-test-input" in " ".join(client)
    monkeypatch.setenv("TRTLLM_PERF_WARMUP_PASS", "off")
    assert warmups("disagg-e2e") == [1, 1]
    monkeypatch.setenv("TRTLLM_PERF_WARMUP_PASS", "maybe")
    with pytest.raises(UserError, match="neither on nor off"):
        warmups("disagg-e2e")


def test_the_outside_client_gets_no_warm_up(folder):
    folder.write("tests/integration/defs/perf/warmup_pass.py", "")
    file = folder.write(FILE, WIDE.replace("mode: e2e", "use_nv_sa_benchmark: true, benchmark_ratio: 0.8"))
    assert {(load.client, load.warmup) for load in folder.one(file).cases[0].loads} == {("sa-bench", 0)}


LIST = "l0_gb300_multi_gpus_perf_sanity"
NAME = "GB300-4_GPUs-PyTorch-PerfSanity"


def catalogue_with_row(folder, row):
    folder.write(FILE, WIDE)
    tests = "tests: ['perf/test_perf_sanity.py::test_e2e[aggr-ctx_only-gb300_wide]']"
    folder.write(f"tests/integration/test_lists/test-db/{LIST}.yml", f"{LIST}:\n- {tests}\n")
    others = '"A10-${n}": ["a10", "l0_a10", n, 2],\n/* a\nb */ // "x": ["a", list, 1, 1],\n'
    helper = (
        'def buildStageConfigs(stageName, platform, testlist, testCount) { c["${stageName}"] = [a, b, k] }'
    )
    folder.write("jenkins/L0_Test.groovy", f"{helper}\n{others}{row}\n")
    return Catalogue(folder.path)


@pytest.mark.parametrize(
    "row",
    [
        f'"{NAME}-1": ["gb300", "{LIST}", 1, count, 4],',
        f'"{NAME}-1": ["gb300", "{LIST}", 1, 1, gpus],',
        f'"{NAME}-1": ["gb300", "{LIST}", 1, 1, 4, nodes],',
        f'"{NAME}-1": ["gb300", "{LIST}", 1, 1, 2 * 2],',
        f'"{NAME}-1": ["gb300", list, 1, 1, 4],',
        f'"{NAME}-${{n}}": ["gb300", "{LIST}", 1, 1, 4],',
        f'c += buildStageConfigs(\n"{NAME}",\n"gb300",\n"{LIST}",\nshards,\n4,\n1\n)',
        'c += buildStageConfigs("${gpu}-PerfSanity", "gb300", "l0_${gpu}_perf_sanity", 1, 4, 1)',
    ],
)
def test_a_row_that_only_groovy_can_work_out_is_an_error(folder, row):
    (problem,) = catalogue_with_row(folder, row).problems
    assert (problem.file, problem.line) == (str(folder.path / "jenkins/L0_Test.groovy"), 5)
    with pytest.raises(UserError, match="only Groovy"):
        folder.select(pre_merge=True)
    folder.write(
        "stage-table.tsv", f"stage\ttest_list\tshard\tshards\tgpus\tnodes\n{NAME}-1\t{LIST}\t1\t1\t4\t1\n"
    )
    assert [stage.name for stage in folder.select(pre_merge=True).stages] == [f"{NAME}-1"]


@pytest.mark.parametrize(
    "row",
    [
        f'"{NAME}-1": [PLATFORM, "{LIST}", 1, 1, 4],',
        f'"{NAME}-1": ["auto:${{site}}", "{LIST}", 1, 1, 4, 1, true, retries],',
        f'c += pipeline.buildStageConfigs(\n"{NAME}",\n"gb300",\n"{LIST}",\n1,\n4,\n1\n)',
    ],
)
def test_a_variable_that_decides_nothing_here_is_no_error(folder, row):
    assert catalogue_with_row(folder, row).problems == []
    assert [stage.name for stage in folder.select(pre_merge=True).stages] == [f"{NAME}-1"]

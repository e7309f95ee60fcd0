"""Native stage files: what they build, and each mistake that `validate` finds."""

import json

import pytest

from orchestrator.definitions.native.stages import build_rules, build_stage
from orchestrator.errors import UserError
from orchestrator.model.placement import nodes_allocated
from orchestrator.model.stage import Gate, Rule

RULE = "evidence:\n  - name: seen\n    role: gen\n    log: 'v(?P<version>\\d+)'\n"


def test_the_topology_follows_from_the_parallel_sizes(folder):
    stage = folder.one(folder.stage())
    (case,) = stage.cases
    assert {name: (role.workers, role.gpus) for name, role in case.roles.items()} == {
        "ctx": (1, 4),
        "gen": (1, 8),
    }
    assert (nodes_allocated(stage), case.selector, case.loads[0].requests) == (3, "small", 32)
    assert case.gates == (Gate("output_tokens_per_s"),)


@pytest.mark.parametrize(
    ("engine", "config", "gpus"),
    [
        ("trtllm", "{tensor_parallel_size: 2, context_parallel_size: 2, moe_expert_parallel_size: 4}", 4),
        ("trtllm", "{world_size: 4}", 4),
        ("sglang", "{tp-size: 2, dp-size: 2}", 4),
        ("sglang", "{tp-size: 2, dp-size: 2, enable-dp-attention: true}", 2),
        ("vllm", "{tensor-parallel-size: 2, data-parallel-size: 4}", 8),
    ],
)
def test_each_engine_has_its_own_arithmetic(folder, engine, config, gpus):
    sets = [f"engine={engine}", "ctx=null", "gen=null", f"agg.config={config}"]
    assert folder.one(folder.stage(), sets=sets).cases[0].roles["agg"].gpus == gpus


def test_a_command_may_run_without_gpus(folder):
    sets = ["hardware={gpu: none, gpus_per_node: 0}", "ctx=null", "gen=null", "agg.command=serve"]
    stage = folder.one(folder.stage(), sets=[*sets, "engine=command"])
    assert (stage.cases[0].roles["agg"].gpus, nodes_allocated(stage)) == (0, 1)
    with pytest.raises(UserError, match="need GPUs"):
        folder.select("small", sets=sets)


def test_modes_are_normalised(folder):
    def case(mode):
        sets = [f"benchmark.mode={mode}", "benchmark.concurrency=[8, 16]", "benchmark.dataset=data.json"]
        return folder.one(
            folder.stage(), sets=[*sets, "ctx.config.cache_transceiver_config.backend=NIXL"]
        ).cases[0]

    assert [load.concurrency for load in case("e2e").loads] == [8, 16]
    assert [(load.concurrency, load.rounds, load.warmup) for load in case("gen_only").loads] == [(8, 1, 0)]
    assert case("gen_only").gates == (Gate("mean_device_step_ms"),)
    assert list(case("gen_only_no_context").roles) == ["gen"]
    prefill = case("ctx_only")
    assert {name: role.config for name, role in prefill.roles.items()} == {
        "agg": {"pipeline_parallel_size": 4}
    }
    assert {(load.output_tokens, load.dataset) for load in prefill.loads} == {(1, None)}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5s", 0.5), ("10m", 600), ("1h30m", 5400), ("2 hours", 7200), ("1-01:00:00", 90000)],
)
def test_durations(folder, text, seconds):
    assert folder.one(folder.stage(f"limits: {{total: {text}}}")).limits.total == seconds


@pytest.mark.parametrize(
    ("change", "more", "line", "words"),
    [
        (("rounds", "round"), "", 14, ["'round'", "did you mean 'rounds'"]),
        (("hardware", "hardwear"), "", 3, ["did you mean 'hardware'"]),
        (("tensor_parallel", "tensor_paralel"), "", 12, ["did you mean 'tensor_parallel_size'"]),
        (None, "model: other\n", 15, ["duplicate key 'model'", "line 5"]),
        (("model: a_model\n", ""), "", 1, ["lacks 'model'"]),
        (("version: 1", "version: 2"), "", 1, ["version cannot be 2"]),
        (("trtllm", "trtlm"), "", 4, ["did you mean 'trtllm'"]),
        (("size: 8", "size: 0"), "", 12, ["at least 1"]),
        (("size: 8", "size: eight"), "", 12, ["whole number"]),
        (("size: 8", "size: 7"), "", 12, ["7 ranks", "2 nodes of 4", "4 or 8"]),
        (
            ("max_batch_size: 32", "moe_expert_parallel_size: 3"),
            "",
            13,
            ["3 does not divide tensor_parallel_size 8"],
        ),
        (("gen:\n", "gen:\n  gpus: 4\n"), "", 13, ["4 GPUs", "uses 8"]),
        (("node: 4", "node: 4, nodes: 2"), "", 3, ["need 3 nodes"]),
        (("small", "X-8_GPUs"), "", 2, ["says 8 GPUs", "has 12 (3 nodes x 4)"]),
        (
            ("small", "X-CTX1-NODE1-GPU4-GEN1-NODE2-GPU4"),
            "",
            2,
            ["says 4 GPUs for each gen", "tensor_parallel_size 8"],
        ),
        (None, "agg: {workers: 1}\n", 15, ["has both"]),
        (("gen:\n  workers: 1", "gen:\n  workers: 0"), "", 6, ["only ctx"]),
        (None, "env: {MY-VAR: x}\n", 15, ["MY-VAR", "letters, digits"]),
        (None, RULE.replace("+)", "+"), 18, ["not a regular expression"]),
        (None, RULE + "    expect: {versoin: 1}\n", 19, ["no group", "did you mean 'version'"]),
        (None, RULE + "    ranks: [8]\n", 19, ["rank 8", "0 to 7"]),
        (None, RULE.replace("gen", "agg"), 17, ["agg, which has no workers"]),
        (None, "gate: {metric: output_token_per_s}\n", 15, ["did you mean 'output_tokens_per_s'"]),
        (None, "frontend: {config: {replicas: many}}\n", 15, ["replicas must be a whole number"]),
        (None, "gate: {concurrency: 4}\n", 15, ["concurrency 4", "[16]"]),
        (None, "cases: [{selector: a}, {selector: a}]\n", 15, ["duplicate selector"]),
        (None, "cases: [{hardware: {nodes: 9}}]\n", 15, ["belongs to the stage"]),
    ],
)
def test_an_error_gives_file_line_cause_and_fix(folder, change, more, line, words):
    file = folder.stage(more, **({"change": change} if change else {}))
    (error,) = [problem for problem in folder.problems(file) if problem.severity == "error"]
    assert (error.file, error.line) == (str(file), line)
    assert error.fix
    assert [word for word in words if word not in str(error)] == []


def test_every_error_of_a_file_is_reported(folder):
    file = folder.stage("model: b\nevidnce: []\n", name="X-2_Nodes", typo=("rounds", "round"))
    assert [problem.line for problem in folder.problems(file)] == [2, 14, 15, 16]


def test_duplicate_names_and_selectors_across_files(folder):
    folder.stage("selector: same", name="a")
    folder.stage("selector: same", name="b")
    folder.stage("selector: other", name="a", file="c.yaml")
    first, second = folder.problems()
    assert (first.line, second.line) == (15, 2)
    assert "duplicate selector 'same'" in first.message
    assert f"duplicate name 'a': {folder.path / 'a.yaml'}:2" in second.message


def test_idle_gpus_are_a_warning(folder):
    file = folder.stage(small=("size: 4", "size: 1"), smaller=("size: 8", "size: 2"))
    (warning,) = folder.problems(file)
    assert warning.severity == "warning"
    assert "5 of 8 GPUs idle" in warning.message
    assert "placement: pack" in warning.fix
    assert folder.problems(file, sets=["placement=pack", "ctx.workers=2"]) == []


def test_a_name_for_another_gpu_is_a_warning(folder):
    (warning,) = folder.problems(folder.stage(name="DGX_B300-Nightly"))
    assert (warning.severity, warning.message) == ("warning", "the name says B300, but hardware.gpu is GB300")


def test_a_gen_only_fill_that_gen_cannot_hold_is_a_warning(folder):
    file = folder.stage()
    sets = ["benchmark.mode=gen_only", "benchmark.concurrency=64", "gen.config.print_iter_log=true"]
    (warning,) = folder.problems(file, sets=sets)
    assert warning.severity == "warning"
    assert "64 requests" in warning.message
    assert "at most 32, so gen_only times a batch of 32" in warning.message
    assert folder.problems(file, sets=[*sets, "gen.config.enable_attention_dp=true"]) == []
    assert folder.problems(file, sets=[*sets, "gen.workers=2"]) == []


def test_extends_merges_and_keeps_each_file_s_paths_and_lines(folder):
    base = folder.stage("selector: base\nimage: ./base.sqsh\n" + RULE, file="shared/_base.yaml")
    child = "extends: shared/_base.yaml\nname: child\nmodel: ./model\nevidence: null\n"
    folder.write("child.yaml", child + "gen: {config: {cuda_graph_config: null}}\n")
    (case,) = folder.one("*").cases
    assert (case.selector, case.evidence) == ("child", ())
    assert (case.model, case.image) == (str(folder.path / "model"), str(base.with_name("base.sqsh")))
    assert case.roles["gen"].config == {
        "tensor_parallel_size": 8,
        "max_batch_size": 32,
        "cuda_graph_config": None,
    }
    base.write_text(base.read_text().replace("rounds", "round"))
    assert [(problem.file, problem.line) for problem in folder.problems()] == [(str(base), 14)]


def test_another_model_does_not_inherit_the_folder_of_the_first(folder):
    file = folder.stage("model_dirs: {a_model: small/A}")
    assert folder.one(file).cases[0].model_dir == "small/A"
    assert folder.one(file, sets=["model=b_model"]).cases[0].model_dir is None


def test_a_base_without_a_name_is_no_stage(folder):
    folder.stage(file="base.yaml", nameless=("name: small\n", ""))
    folder.write("child.yaml", "extends: base.yaml\nname: child\n")
    assert (folder.names("*"), folder.problems()) == (["child"], [])


def test_extends_meets_its_limits(folder):
    for number in range(30):
        folder.write(f"{number}.yaml", f"extends: {number + 1}.yaml\n")
    folder.write("a.yaml", "extends: b.yaml\n")
    folder.write("b.yaml", "extends: a.yaml\n")
    for name, cause in (("a", "cycle: a.yaml -> b.yaml -> a.yaml"), ("0", "limit of 20"), ("29", "no file")):
        (problem,) = folder.problems(folder.path / f"{name}.yaml")
        assert cause in problem.message


def test_a_matrix_gives_a_stage_for_each_combination(folder):
    matrix = (
        "matrix:\n  gen.workers: [1, 2]\n  batch: {big: {gen: {config: {max_batch_size: 64}}}, usual: {}}\n"
    )
    stages = folder.select(folder.stage(matrix, name="sweep-{batch}")).stages
    gens = {stage.name: stage.cases[0].roles["gen"] for stage in stages}
    assert {name: (gen.workers, gen.config["max_batch_size"]) for name, gen in gens.items()} == {
        "sweep-big-workers1": (1, 64),
        "sweep-usual-workers1": (1, 32),
        "sweep-big-workers2": (2, 64),
        "sweep-usual-workers2": (2, 32),
    }


def test_a_runaway_matrix_is_refused(folder):
    axes = "".join(f"  env.V{n}: {list(range(10))}\n" for n in range(9))
    (problem,) = folder.problems(folder.stage(f"matrix:\n{axes}"))
    assert "1,000,000,000 stages" in problem.message
    (problem,) = folder.problems(
        folder.stage(f"matrix: {{env.A: {list(range(999))}}}\nsetup: {'x' * 30_000}")
    )
    assert (problem.line, "limit of 20 MiB" in problem.message) == (15, True)


def test_set_reaches_lists_rules_and_text(folder):
    command = "pip install 'a: b' # and more"
    sets = [
        "gate.tolerance=5%",
        "gate.0.reference=1e3",
        "evidence.0.ranks=[0, 1]",
        "evidence.seen.during=startup",
    ]
    sets += [f"setup={command}", "env.A=1.10", "env.B=", "gen.args.0=--x", "gen.config.a.b=true"]
    (case,) = folder.one(folder.stage(RULE), sets=sets).cases
    assert case.gates == (Gate("output_tokens_per_s", 1000, 0.05),)
    assert (case.evidence[0].ranks, case.evidence[0].during) == ((0, 1), "startup")
    assert (case.setup, case.env) == (command, {"A": "1.10", "B": ""})
    assert (case.roles["gen"].args, case.roles["gen"].config["a"]) == (("--x",), {"b": True})


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("gen.wokers=2", "did you mean 'workers'"),
        ("gen", "not KEY=VALUE"),
        ("evidence.5.role=ctx", "no item 5"),
    ],
)
def test_a_wrong_set_is_an_error(folder, setting, words):
    with pytest.raises(UserError, match=words):
        folder.select(folder.stage(RULE), sets=[setting])


def test_cases_share_the_top_level_and_the_document_rebuilds_the_stage(folder):
    cases = "env: {A: on}\ncases:\n  - {selector: one}\n  - {selector: two, benchmark: {mode: ctx_only}}\n"
    stage = folder.one(folder.stage(cases), sets=["benchmark.rounds=5", "cases.0.model=b"])
    assert [(c.model, c.mode, c.loads[0].rounds) for c in stage.cases] == [
        ("b", "e2e", 5),
        ("a_model", "ctx_only", 5),
    ]
    document = json.loads(json.dumps(stage.document))
    assert build_stage(document, file=stage.file) == stage
    assert [case.env for case in build_stage(document, ["env.A=off"]).cases] == [{"A": "off"}] * 2


def test_an_overlay_adds_to_the_stages_that_it_matches(folder, tmp_path):
    folder.stage(RULE + "gate: {reference: 5}\nlimits: {stall: 1m}\n", name="a")
    folder.stage(name="b")
    overlay = folder.write(
        "overlay.yaml",
        """\
        version: 1
        overlays:
          - match: a
            build: make
            gate: {tolerance: 2%}
            limits: {total: 1h}
          - match: '*'
            evidence:
              - {name: prefill, role: ctx, log: x}
              - {name: both, role: agg, log: x}
        """,
    )
    a, b = folder.select("*", overlay=overlay).stages
    assert (a.cases[0].build, a.limits.total, a.limits.stall) == ("make", 3600, 60)
    assert a.cases[0].gates == (Gate("output_tokens_per_s", tolerance=0.02),)
    assert [[rule.name for rule in s.cases[0].evidence] for s in (a, b)] == [["seen", "prefill"], ["prefill"]]
    assert b.cases[0].build is None
    assert folder.problems(overlay=overlay) == []


def test_rules_outside_a_stage():
    rule = {"name": "a", "role": "gen", "log": "(?P<n>.)", "expect": {"n": 1}}
    assert build_rules([rule]) == (Rule("a", "gen", "(?P<n>.)", expect={"n": "1"}),)
    with pytest.raises(UserError, match="no group"):
        build_rules([{**rule, "agree": ["m"]}])


@pytest.mark.parametrize("engine", ["trtllm", "mocker", "vllm"])
def test_a_ctx_worker_that_runs_alone_has_no_transceiver(folder, engine):
    sets = [f"engine={engine}", "benchmark.mode=ctx_only", "ctx.config.cache_transceiver_config.backend=UCX"]
    (case,) = folder.one(folder.stage(), sets=sets).cases
    assert case.roles["agg"].config == {"pipeline_parallel_size": 4}

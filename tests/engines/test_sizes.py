"""A parallel size counts however it is spelt, in `args` as in `config`."""

import pytest

from orchestrator.errors import UserError
from orchestrator.service.catalogue import validate
from tests.engines import stages

EIGHT = {"gpu": "GB300", "gpus_per_node": 8}


@pytest.mark.parametrize(
    ("engine", "config", "args", "gpus"),
    [
        ("sglang", {}, "--tp-size 4", 4),
        ("sglang", {}, "--tp=4 --pp 2", 8),
        ("sglang", {}, "--tensor-parallel 4 --trust-remote-code", 4),
        ("sglang", {"tensor-parallel": 4}, "", 4),
        ("sglang", {"tp-size": 2}, "--dp-size 2", 4),
        ("sglang", {"tp-size": 2, "dp-size": 2}, "--enable-dp-attention", 2),
        ("sglang", {"tp_size": 4}, "--tp 4 --ep-size 4", 4),
        ("sglang", {}, "--chunked-prefill-size -1 --page-size 4 --port 4", 1),
        ("vllm", {}, "--tensor_parallel_size 2 --data-parallel-size=2", 4),
        ("vllm", {}, "--enforce-eager -tp 2 -pp=2 -dp 2", 8),
        ("vllm", {}, "-pcp 2 --decode-context-parallel-size 2 --data-parallel-size-local 4 -ep", 2),
        ("trtllm", {}, "--tp_size 4 --ep_size 4", 4),
        ("trtllm", {"tensor_parallel_size": 2}, "--pipeline_parallel_size=2 --cp_size 2", 8),
        ("trtllm", {}, "--tensor-parallel-size 2", 2),
        ("mocker", {}, "--tp-size 4", 1),
    ],
)
def test_a_worker_gets_the_gpus_that_its_sizes_take(plan, engine, config, args, gpus):
    [case] = plan(engine, hardware=EIGHT, agg={"config": config, "args": args.split()}).cases
    assert [len(step.gpus) for step in case.servers if step.role == "agg"] == [gpus]


@pytest.mark.parametrize(
    ("engine", "role", "said"),
    [
        (
            "sglang",
            {"config": {"tp-size": 2}, "args": ["--tp", "4"]},
            "tp-size 2 and --tp 4 give one size two",
        ),
        ("sglang", {"config": {"tp-size": 2, "tp_size": 4}}, "tp-size 2 and tp_size 4"),
        ("vllm", {"args": ["-tp", "2", "--tensor-parallel-size=4"]}, "-tp 2 and --tensor-parallel-size 4"),
        ("vllm", {"args": ["-tp", "0"]}, "at least 1"),
        ("vllm", {"args": ["--tensor-paralel-size", "4"]}, "did you mean --tensor-parallel-size?"),
        ("trtllm", {"args": ["--tp_size", "4", "--ep_size", "3"]}, "--ep_size 3 does not divide --tp_size 4"),
        ("trtllm", {"gpus": 2, "args": ["--tp_size", "4"]}, "(--tp_size 4)"),
        ("trtllm", {"args": ["--tp_size", "9" * 12]}, "pass the limit"),
    ],
)
def test_sizes_that_cannot_work_are_errors(plan, engine, role, said):
    with pytest.raises(UserError) as refusal:
        plan(engine, hardware=EIGHT, agg=role)
    assert said in str(refusal.value)


@pytest.mark.parametrize(("gpus", "warned"), [({}, True), ({"gpus": 8}, False)])
def test_a_size_that_only_the_job_knows_needs_gpus(tmp_path, gpus, warned):
    stage = stages.write(tmp_path, "vllm", hardware=EIGHT, agg={"args": ["-tp", "${env.TP}"], **gpus})
    problems = validate([str(stage)]).problems
    assert any("-tp is not given a number" in problem.message for problem in problems) == warned


@pytest.mark.parametrize(
    ("engine", "frontend"), [("sglang", "engine"), ("vllm", "engine"), ("vllm", "dynamo")]
)
def test_sizes_in_args_start_and_watch_a_worker_as_those_in_config_do(plan, engine, frontend):
    def programs(role):
        [case] = plan(engine, frontend, hardware=EIGHT, agg=role).cases
        return [
            (step.nodes, step.program.ready, step.program.shutdown_log, sorted(command))
            for step in case.servers
            for command in (step.program.command, *step.program.rank_commands)
        ]

    in_config = {"config": {"tensor-parallel-size": 4, "data-parallel-size": 4}}
    in_args = {"args": ["--tensor-parallel-size", "4", "--data-parallel-size", "4"]}
    assert programs(in_args) == programs(in_config)

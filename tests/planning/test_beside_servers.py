"""The plans of `precheck` and `sidecars`."""

import pytest

from orchestrator.definitions.native.stages import build_stage
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster, Container
from orchestrator.planning import planner
from orchestrator.planning.host import Host

STAGE = {
    "version": 1,
    "name": "a",
    "hardware": {"gpu": "GB300", "gpus_per_node": 4},
    "engine": "trtllm",
    "model": "org/model",
    "ctx": {"gpus": 4, "config": {"tensor_parallel_size": 4}},
    "gen": {"gpus": 8, "config": {"tensor_parallel_size": 8}, "env": {"UCX_TLS": "rc"}},
    "benchmark": {"concurrency": 4, "input_tokens": 8, "output_tokens": 8},
}
SITE = Cluster("site", container=Container(image="/images/engine.sqsh"), network_interface="ib0")


def planned(file=None, **changes):
    return planner.plan(build_stage(STAGE | changes, file=file), SITE, Host.here()).cases[0]


def sidecar(**keys):
    return [{"name": "dmon", "command": "nvidia-smi dmon", **keys}]


@pytest.mark.parametrize("frontend", ["engine", "dynamo"])
@pytest.mark.parametrize("engine", ["trtllm", "sglang"])
def test_a_precheck_is_launched_as_its_worker_is(engine, frontend):
    case = planned(engine=engine, frontend={"kind": frontend}, precheck="true")
    workers = [step for step in case.servers if step.gpus]
    assert len(workers) == 2
    for worker, precheck in zip(workers, case.prechecks, strict=True):
        assert precheck.srun == (f"--job-name=precheck-{worker.name}", *worker.srun[1:])
        assert (precheck.gpus, precheck.program.prelude) == (worker.gpus, worker.program.prelude)
        assert worker.program.env.items() <= precheck.program.env.items()


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [(None, (0,)), ("all", (0, 1, 2, 3)), ("gen", (0, 1)), ("ctx", (2,)), (["ctx", "first"], (0, 2))],
)
def test_a_sidecar_has_one_task_on_each_of_its_nodes(nodes, expected):
    case = planned(sidecars=sidecar(nodes=nodes), hardware=STAGE["hardware"] | {"nodes": 4})
    [step] = case.sidecars
    assert (step.nodes, step.tasks) == (expected, len(expected))
    assert "--kill-on-bad-exit=0" in step.srun
    assert set(step.nodes) <= set(case.setup[0].nodes)


@pytest.mark.parametrize(("mode", "nodes"), [("ctx_only", [(0,)]), ("gen_only_no_context", [])])
def test_a_sidecar_follows_its_role_through_the_modes(mode, nodes):
    case = planned(sidecars=sidecar(nodes="ctx"), benchmark=STAGE["benchmark"] | {"mode": mode})
    assert [step.nodes for step in case.sidecars] == nodes


def test_a_sidecars_own_image_is_one_of_the_cases():
    case = planned(sidecars=sidecar(image="/images/dcgm.sqsh"))
    assert case.sidecars[0].container.image == case.other_images[0].name == "/images/dcgm.sqsh"


def test_neither_starts_a_new_series():
    assert planned(precheck="true", sidecars=sidecar()).loads[0].fingerprint == planned().loads[0].fingerprint


def test_a_sidecar_in_an_image_of_its_own_finds_its_script(tmp_path):
    (tmp_path / "sample.sh").write_text("true\n")
    own = sidecar(command="./sample.sh", image="/images/dcgm.sqsh")
    case = planned(str(tmp_path / "a.yaml"), sidecars=own)
    assert list(case.files.values()) == ["true\n"] and not case.inputs
    assert case.sidecars[0].program.env["STAGECTL_FILES"] == "${case.dir}/config/files"


@pytest.mark.parametrize(
    ("sidecars", "message"),
    [
        (sidecar() * 2, "duplicate sidecar"),
        (sidecar(nodes="agg"), "has no workers"),
        (sidecar(nodes="every"), "all"),
        (sidecar(name="a; b"), "letters"),
        (sidecar(name="a\n"), "letters"),
    ],
)
def test_mistakes_in_sidecars_are_errors(sidecars, message):
    with pytest.raises(UserError, match=message):
        planned(sidecars=sidecars)

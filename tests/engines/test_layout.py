"""The keys of a stage that say where its programs run and listen."""

import subprocess

import pytest

from orchestrator.engines.api import Address
from orchestrator.engines.frontends.dynamo import services
from orchestrator.errors import UserError
from orchestrator.supervisor import scripts


def servers(plan):
    return {step.name: step for step in plan.cases[0].servers}


def test_a_layout_names_no_node_that_the_stage_lacks(plan):
    with pytest.raises(UserError, match=r"layout\.client takes 2 more\s+fix: set hardware\.nodes to 4"):
        plan("sglang", layout={"client": "spare-2"})
    with pytest.raises(UserError, match=r"layout\.frontend is last-gen, and no gen worker runs"):
        plan("sglang", layout={"frontend": "last-gen"}, agg={})


@pytest.mark.parametrize(
    ("engine", "frontend", "layout", "setting"),
    [
        ("vllm", "engine", {"frontend": "first"}, "layout.frontend"),
        ("sglang", "engine", {"services": "first"}, "layout.services"),
        ("sglang", "dynamo", {"start_at_once": 1}, "layout.start_at_once"),
        ("mocker", "none", {}, "frontend.kind: none"),
    ],
)
def test_a_setting_without_effect_is_refused(plan, engine, frontend, layout, setting):
    [refused] = plan(engine, frontend, layout=layout, agg={}).unsupported
    assert refused.startswith(f"{setting} (")


@pytest.mark.parametrize(
    ("engine", "frontend", "roles", "public"),
    [
        ("trtllm", {}, {}, "frontend"),
        ("trtllm", {}, {"agg": {}}, "agg0"),
        ("vllm", {}, {"agg": {}}, "agg0"),
        ("command", {}, {"agg": {"command": "serve"}}, "agg0"),
        ("sglang", {"kind": "none"}, {"agg": {}}, "agg0"),
        ("sglang", {}, {}, "frontend"),
        ("sglang", {"kind": "dynamo"}, {}, "frontend"),
        ("sglang", {"kind": "dynamo", "config": {"replicas": 2}}, {}, "nginx"),
    ],
)
def test_only_what_the_client_talks_to_has_the_fixed_port_and_every_interface(
    plan, engine, frontend, roles, public
):
    planned = plan(engine, {**frontend, "port": 8123}, **roles)
    for wanted in ("8123", "0.0.0.0"):
        assert [name for name, step in servers(planned).items() if wanted in str(step.program)] == [public]
    assert planned.cases[0].loads[0].port == "8123"


@pytest.mark.parametrize(("simulator", "found"), [("", "own"), ("{}", "usual")])
def test_a_service_is_looked_for_in_its_folders_first_unless_it_is_simulated(tmp_path, simulator, found):
    for name in ("own", "usual"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "etcd").write_text(f"#!/bin/sh\necho {name}")
        (tmp_path / name / "etcd").chmod(0o755)
    program = services.found_in(str(tmp_path / "own"), services.etcd(Address(0, "etcd")))
    env = {
        "PATH": f"{tmp_path}/usual:/usr/bin:/bin",
        "STAGECTL_SIMULATOR": simulator,
        "TMPDIR": str(tmp_path),
    }
    assert subprocess.check_output([*program.launcher, "etcd"], env=env, text=True) == f"{found}\n"


def test_each_rank_gets_the_names_of_its_own_node(plan, tmp_path):
    gen = {"gpus": 2, "env": {"WHERE": "${own.index} ${own.node} ${own.ip} $HOME"}}
    step = servers(plan("sglang", ctx={}, gen=gen))["gen0"]
    names = {"node.0": "a", "node.1": "b", "ip.0": "10.0.0.1", "ip.1": "10.0.0.2", "case.dir": str(tmp_path)}
    scripts.write(step, scripts.Placeholders(names, {0: ["0"], 1: ["0"]}), tmp_path)
    exports = (tmp_path / "steps" / "gen0.sh").read_text().partition("set -- ")[0]
    seen = [
        subprocess.check_output(
            ["sh", "-c", exports + 'echo "$WHERE"'], env={"SLURM_PROCID": rank}, text=True
        )
        for rank in "01"
    ]
    assert seen == ["0 a 10.0.0.1 $HOME\n", "1 b 10.0.0.2 $HOME\n"]

"""A pull request's own stage gets no path, image or hardware beyond the target's stages and the profile."""

import copy
from dataclasses import replace

import pytest

from orchestrator.ci.reach import CheckReach
from orchestrator.definitions.native.stages import build_stage
from orchestrator.definitions.native.tree import merge
from orchestrator.model.cluster import Budget, Cluster, Container
from orchestrator.service.request import Caller
from tests.ci.product import SMALL

TARGETS = {"image": "/images/engine.sqsh", "mounts": ["/scratch", "/data:/data:ro"], "model": "/weights/tiny"}
SA_BENCH = {"client": "sa-bench"}


@pytest.fixture
def models(tmp_path):
    """The profile's models_root, with a link that stays in it and one that leads out."""
    root = tmp_path / "models"
    (root / "tiny").mkdir(parents=True)
    (tmp_path / "models-private").mkdir()
    (root / "alias").symlink_to("tiny")
    (root / "link").symlink_to(tmp_path / "models-private")
    return root


@pytest.fixture
def refusal(models):
    def of(changes, name="A+edited", **profile):
        container = Container(images={"client": "/images/client.sqsh"}, mounts=("/site:/opt/site:ro",))
        cluster = Cluster("site", container=container, models_root=str(models), models={"big": "/far/big"})
        target = copy.deepcopy(SMALL) | TARGETS | {"name": "A"}
        bare = build_stage(SMALL | {"name": "Bare", "hardware": SMALL["hardware"] | {"nodes": 2}})
        proposed = build_stage(merge(target, changes | {"name": name}))
        check = CheckReach(replace(cluster, **profile), (proposed,), (build_stage(target), bare))
        return check.perform(Caller(print)).get(name, "")

    return of


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model": "tiny"},
        {"model": "alias"},
        {"model": "big"},
        {"model": "org/from-the-hub"},
        {"model": "/site/model"},
        {"model": "/scratch/model"},
        {"mounts": ["/scratch:/elsewhere:ro"]},
        {"benchmark": {"dataset": "tiny/prompts.json", "tokenizer": "/weights/tiny/tokenizer"}},
        {"benchmark": {"image": "client"}},
        {"benchmark": {"concurrency": [4, 8, 16]}},
        {"agg": {"workers": 2}},
    ],
    ids=str,
)
def test_what_the_target_or_the_profile_allows_may_be_used(refusal, changes):
    assert refusal(changes) == ""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model": "/home/ci"}, "read /home/ci"),
        ({"model": "/weights/tiny-private"}, "read /weights/tiny-private"),
        ({"model": "/weights"}, "read /weights"),
        ({"model": "."}, "models-private"),
        ({"model": "link"}, "models/link"),
        ({"model": "m", "model_dirs": {"m": "tiny/../../models-private"}}, "models-private"),
        ({"benchmark": {"dataset": "/etc/shadow"}}, "read /etc/shadow"),
        ({"benchmark": {"dataset": "x/../../models-private"}}, "models-private"),
        ({"benchmark": {"tokenizer": "/root"}}, "read /root"),
        ({"benchmark": SA_BENCH | {"env": {"SA_BENCH_DIR": "/root"}}}, "read /root"),
        ({"benchmark": SA_BENCH, "env": {"SA_BENCH_DIR": "/weights/tiny/../.."}}, "read /"),
        ({"agg": {"config": {"draft": {"dir": "${models_root}/../models-private"}}}}, "models-private"),
        ({"agg": {"env": {"TABLE": "${models_root}/link"}}}, "models/link"),
        ({"mounts": ["/:/host"]}, "write /"),
        ({"mounts": ["/scratch:/scratch:ro"], "model": "/scratch"}, "read /scratch"),
        ({"mounts": ["/data"]}, "write /data"),
        ({"mounts": ["/scratch/made-by-a-job:/x:ro"]}, "read /scratch/made-by-a-job"),
        ({"mounts": ["${run.dir}:/run-folder"]}, "write ${run.dir}"),
        ({"mounts": ["/data/${env.ANY}:/x:ro"]}, "read /data/${env.ANY}"),
        ({"image": None}, "outside a container"),
        ({"image": "/scratch/own.sqsh"}, "the image /scratch/own.sqsh"),
        ({"benchmark": {"image": "/scratch/own.sqsh"}}, "the image /scratch/own.sqsh"),
        (
            {"frontend": {"kind": "dynamo", "config": {"replicas": 2, "nginx-image": "/scratch/own.sqsh"}}},
            "the image /scratch/own.sqsh",
        ),
        ({"sidecars": [{"name": "a", "command": "true", "image": "/own.sqsh"}]}, "the image /own.sqsh"),
        ({"agg": {"workers": 64}}, "64 nodes"),
        ({"hardware": {"nodes": 500}}, "500 nodes"),
        ({"hardware": {"gpus_per_node": 16}}, "16 GPUs"),
        ({"hardware": {"cpus_per_gpu": 64}}, "64 CPUs"),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["A+edited", "New"])
def test_nothing_else_is(refusal, name, changes, expected):
    assert expected in refusal(changes, name)


def test_the_profiles_budget_allows_more_hardware(refusal):
    assert refusal({"agg": {"workers": 8}}, limits=Budget(gpus=32)) == ""
    assert "9 nodes" in refusal({"agg": {"workers": 9}}, limits=Budget(gpus=32))


def test_a_stage_that_has_no_container_needs_none(refusal):
    assert refusal({"image": None}, "Bare+edited") == ""
    assert refusal({"model": "/anywhere"}, "New", scheduler="local") == ""


def test_slurms_flags_go_no_further_than_the_target_or_the_profile(refusal):
    assert "gives sbatch this --mem" in refusal({"sbatch": {"mem": 0}})
    assert refusal({"sbatch": {"mem": 0}}, sbatch={"mem": "9G"}) == ""  # the profile's counts
    assert refusal({"sbatch": {"constraint": "fast"}}, allowed_flags=("constraint",)) == ""


def test_root_needs_the_profiles_leave_even_where_the_target_has_it():
    stage = build_stage(SMALL | TARGETS | {"name": "A", "srun": {"container-remap-root": True, "mem": "9G"}})
    for allowed, expected in (((), {stage.name}), (("container-remap-root",), set())):
        check = CheckReach(Cluster("site", allowed_flags=allowed), (stage,), (stage,))
        assert check.perform(Caller(print)).keys() == expected


def test_a_dependency_comes_only_from_a_repository_that_the_target_uses():
    def with_dependency(url, rev):
        dependency = {"name": "library", "git": url, "rev": rev, "build": "make", "setup": "true"}
        return build_stage(SMALL | TARGETS | {"name": rev, "dependencies": [dependency]})

    target = with_dependency("https://example.com/a.git", "v1")
    proposed = (with_dependency("https://example.com/a.git", "v2"), with_dependency("/home/ci/private", "v3"))
    assert CheckReach(Cluster("site"), proposed, (target,)).perform(Caller(print)).keys() == {"v3"}

"""A build's key holds what the build can see, and nothing that would only keep it from being shared."""

from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.stage import Case, Source
from orchestrator.planning import build_key
from orchestrator.planning.host import Host

SOURCE = Source(commit="c1", tree="t1", image_id="sha256:1")
CASE = Case("case", "trtllm", "model", {}, (), build="make", image="engine:nightly", source=SOURCE)
CLUSTER = Cluster("c", pass_env=("OPT", "HF_*"))
HOST = Host(Path("/"), Path("/state"), "x86_64", "python", frozenset())


def key(case=None, source=None, cluster=None, environ=None, simulate=False):
    case = replace(CASE, **(case or {}), source=replace(SOURCE, **(source or {})))
    host = replace(HOST, environ=environ or {})
    return build_key.key(case, replace(CLUSTER, **(cluster or {})), host, simulate=simulate)


@pytest.mark.parametrize(
    "change",
    [
        {"source": {"tree": "t2"}},
        {"source": {"image_id": "sha256:2"}},
        {"case": {"build": "make all"}},
        {"case": {"setup": "pip install"}},
        {"case": {"mounts": ("/toolchain",)}},
        {"cluster": {"container": Container(mounts=("/toolchain",))}},
        {"cluster": {"arch": "aarch64"}},
        {"cluster": {"env": {"CFLAGS": "-O3"}}},
        {"environ": {"OPT": "-O3"}},
        {"simulate": True},
    ],
    ids=str,
)
def test_what_reaches_a_build_is_in_its_key(change):
    assert key(**change) != key()


@pytest.mark.parametrize(
    "change",
    [
        {"source": {"commit": "c2"}},
        {"case": {"image": "engine:latest", "model": "other", "env": {"A": "1"}}},
        {"environ": {"HF_TOKEN": "hf_0123456789abcdef", "UNPASSED": "1", "HOME": "/h", "PATH": "/p"}},
    ],
    ids=str,
)
def test_nothing_else_is(change):
    assert key(**change) == key()


def test_without_a_container_the_path_picks_the_compiler():
    assert key({"image": None}, environ={"PATH": "/gcc-13"}) != key(
        {"image": None}, environ={"PATH": "/gcc-14"}
    )


@pytest.mark.parametrize("build", ["./build.sh $STAGECTL_COMMIT", "git describe >version"])
def test_a_build_that_asks_for_its_commit_is_not_shared(build):
    assert key({"build": build}, {"commit": "c2"}) != key({"build": build})

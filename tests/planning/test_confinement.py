"""What each step can write, going by the mounts that srun is given."""

import dataclasses
import os

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.stage import Source, with_source
from orchestrator.planning import planner
from tests.engines import stages
from tests.model.test_mounts import writes

RUN = "/disk/work/runs/1"
ATTEMPT = f"{RUN}/stages/small/attempt-1"
SITE = Cluster(
    "site",
    workdir="/disk/work",
    models_root="/disk/models",
    container=Container("/disk/engine.sqsh", {"client": "/images/client.sqsh"}, ("/disk", "/disk:/also")),
)
JUDGES = [
    *(f"{RUN}/{name}" for name in (".runtime/orchestrator/supervisor/agent.py", "stages/other/plan.json")),
    *(f"{ATTEMPT}/{name}" for name in ("events.jsonl", "end.json", "submitit/1.pkl")),
    *(f"{RUN}/stages/small/{name}" for name in ("plan.json", "stage.json", "attempt-2/case-1/x")),
    *(f"{ATTEMPT}/case-1/{name}" for name in ("steps/agent.json", "steps/gen0.sh", "config/gen.yaml")),
    f"{ATTEMPT}/case-2/client-1/result.json",
    "/disk/work/builds/other/artifact/x",
    "/disk/work/images/x.sqsh",
    "/disk/engine.sqsh",
    "/disk/models/other/config.json",
    "/disk/data/prompts.json",
]
SOURCE = Source(commit="c" * 40, tree="d" * 40, image_id="sha256:1")


def planned(folder, cluster=SITE, source=SOURCE, host=stages.HOST, **keys):
    (stage,) = select(Selection((str(stages.write(folder, "trtllm", build="make", **keys)),))).stages
    return planner.plan(with_source(stage, source), cluster, host)


def flags(step):
    return dict(flag.partition("=")[::2] for flag in step.srun)


def can_write(step, path):
    listed = flags(step)["--container-mounts"].replace("${case.dir}", f"{ATTEMPT}/case-1")
    return writes(listed.replace("${run.dir}", RUN).split(","), path)


def test_no_step_writes_what_judges_it_or_another_steps_result(tmp_path):
    loads = [{"dataset": "/disk/data/prompts.json"}, {"concurrency": 3, "image": "client"}]
    case = planned(tmp_path, setup="./install.sh", benchmark=loads).cases[0]
    for step in (*case.steps, *case.build.job.cases[0].steps):
        assert [path for path in JUDGES if can_write(step, path)] == []
        assert can_write(step, "/disk/cache/x") == (step.name != "unpack-1")
        assert can_write(step, f"{case.artifact}/x") == (step.name == "build")
        assert not can_write(step, f"{case.build.folder}/job-0001/run.json")
    for client in ("client-1", "client-2"):
        result = f"{ATTEMPT}/case-1/{client}/result.json"
        expected = {client, "unpack-1"} if client == "client-2" else {client}
        assert {step.name for step in case.steps if can_write(step, result)} == expected


@pytest.mark.parametrize(
    ("name", "path", "is_writable"),
    [
        ("HF_HOME", "/disk/models/hf", True),
        ("TRITON_CACHE_DIR", "/also/work/triton/", True),
        ("LLM_MODELS", "/disk/models/other", False),
        ("HF_HOME", "/disk/work", False),
        ("HF_HOME", "/disk/work/runs", False),
        ("HF_HOME", "/disk/models/hf/..", False),
    ],
)
def test_a_cache_in_a_protected_folder_stays_as_writable_as_its_mount(tmp_path, name, path, is_writable):
    file = os.path.normpath(path.replace("/also", "/disk") + "/x")
    of_profile = dataclasses.replace(SITE, env={name: path})
    for plan in (planned(tmp_path, of_profile), planned(tmp_path, env={name: path})):
        for step in plan.cases[0].steps:
            assert can_write(step, file) == is_writable
            assert not any(can_write(step, judge) for judge in JUDGES[:-1])
    read_only = dataclasses.replace(SITE.container, mounts=("/disk:/disk:ro", "/disk:/also:ro"))
    case = planned(tmp_path, dataclasses.replace(of_profile, container=read_only)).cases[0]
    assert not can_write(case.servers[0], file)


def test_only_the_profile_can_make_the_models_root_a_cache(tmp_path):
    env = {"HF_HUB_CACHE": "/disk/models"}
    server = planned(tmp_path, dataclasses.replace(SITE, env=env), model="own").cases[0].servers[0]
    assert can_write(server, "/disk/models/.locks/x") and not can_write(server, "/disk/models/own/x")
    assert not can_write(planned(tmp_path, env=env).cases[0].servers[0], "/disk/models/.locks/x")


def test_a_clients_own_container_has_nothing_of_the_product(tmp_path):
    cluster = dataclasses.replace(
        SITE, container=dataclasses.replace(SITE.container, mounts=(), mount_home=True)
    )
    case = planned(tmp_path, cluster, setup="./install.sh", benchmark={"image": "client"}).cases[0]
    client = case.loads[0].step
    sharing = {step.name for step in case.steps if step.container.name == client.container.name}
    assert sharing == {"client-1", "unpack-1"}
    assert flags(client)["--container-image"] == "/images/client.sqsh"
    assert flags(client)["--container-workdir"] == "${case.dir}/client-1"
    assert case.artifact not in str(client) and "${user.home}" not in str(client)
    assert "--no-container-mount-home" in client.srun and "--container-mount-home" in case.servers[0].srun


def test_a_clients_image_is_a_new_series_and_starts_by_its_content(tmp_path):
    def case_with(**benchmark):
        source = dataclasses.replace(SOURCE, other_image_ids={"example.com#client:1": "sha256:2"})
        return planned(tmp_path, source=source, benchmark=benchmark).cases[0]

    own = case_with(image="example.com/client:1")
    assert case_with().loads[0].fingerprint == case_with(image=None).loads[0].fingerprint
    assert "image" not in case_with().loads[0].settings["load"]
    assert own.loads[0].fingerprint != case_with().loads[0].fingerprint
    assert flags(own.loads[0].step)["--container-image"] == "example.com#client:sha256:2"


def test_root_is_only_the_first_step_of_a_container(tmp_path):
    plan = planned(tmp_path, setup="./install.sh", cases=[{"selector": "a"}, {"selector": "b"}])
    for job in (plan, plan.cases[0].build.job):
        used = set()
        for step in (step for case in job.cases for step in case.steps):
            is_root = "--container-remap-root" in step.srun
            assert is_root == (step.name in ("setup", "build"))
            assert is_root != ("--no-container-remap-root" in step.srun)
            assert not (is_root and step.container.name in used)
            used.add(step.container.name)


@pytest.mark.parametrize(("loads", "is_refused"), [(200, False), (201, True)])
def test_a_case_with_more_loads_than_mounts_can_keep_apart_is_refused(tmp_path, loads, is_refused):
    plan = planned(tmp_path, benchmark={"concurrency": list(range(1, loads + 1))})
    assert bool(plan.unsupported) == is_refused


def test_nginx_starts_from_its_cached_image_and_writes_no_result(tmp_path):
    source = dataclasses.replace(SOURCE, other_image_ids={"nginx:1": "sha256:2"})
    frontend = {"kind": "dynamo", "config": {"replicas": 2, "nginx-image": "nginx:1"}}
    host = dataclasses.replace(stages.HOST, image_tools=frozenset({"enroot"}))
    case = planned(tmp_path, source=source, host=host, frontend=frontend).cases[0]
    [image] = case.other_images
    [nginx] = [step for step in case.servers if step.name == "nginx"]
    assert image.file.startswith("/disk/work/images/") and flags(nginx)["--container-image"] == image.file
    assert not any(can_write(nginx, path) for path in (*JUDGES, f"{ATTEMPT}/case-1/client-1/result.json"))

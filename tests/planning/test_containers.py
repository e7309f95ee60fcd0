"""The container runtimes: pyxis, and one that a test adds."""

import base64
import json
import os
import re
import shutil

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.model.cluster import Cluster, Container
from orchestrator.planning import containers, planner
from orchestrator.planning.host import Host
from tests.engines import stages
from tests.planning.test_plan import steps
from tests.support.registry import UNREACHABLE

TOY = "tests.planning.toy_runtime:RUNTIME"
REGISTER_TOY = f"from orchestrator.planning.containers import RUNTIMES; RUNTIMES.paths['toy'] = {TOY!r}"


def install(folder, monkeypatch, **programs):
    (folder / "bin").mkdir()
    for name, text in programs.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def test_each_step_starts_the_container_itself_with_the_devices_that_the_profile_names(stagectl, standins):
    env = {"NVIDIA_IMEX_CHANNELS": "0", "MELLANOX_VISIBLE_DEVICES": "0,1", "NCCL_DEBUG": "INFO"}
    profile = standins.profile(env=env, container={"image": "/images/engine.sqsh"})
    stage = standins.stage(env={"ENROOT_MOUNT_HOME": "y"})
    (plan,) = stagectl.json("plan", stage, "--cluster", profile)["stages"]
    for step in steps(plan).values():
        flags = dict(flag.partition("=")[::2] for flag in step["srun"])
        assert flags["--export"] == "ALL,NVIDIA_IMEX_CHANNELS=0"
        assert flags["--container-name"].endswith(":no_exec")


@pytest.mark.parametrize("path", ["/my models", "/a,b", "/a:b", "/$(id)", '/a"b', "/`id`", "/a\\b", "/a\nb"])
def test_what_pyxis_cannot_mount_is_refused(standins, path):
    def refused(cluster, **changes):
        (stage,) = select(Selection((str(standins.stage(**changes)),))).stages
        return "".join(planner.plan(stage, cluster, Host.here()).unsupported)

    pyxis = Cluster("site", container=Container("/engine.sqsh", mounts=("/shared", "/a:/b:ro+rprivate")))
    assert "pyxis cannot mount" in refused(pyxis, model=path)
    assert not refused(pyxis, model=f"/shared{path}")
    assert not refused(Cluster("bare"), model=path)


def without_image_keys(plan):
    """A plan less the two names that come from the image's content, which `plan` does not resolve."""
    return json.loads(re.sub(r'/images/[^/"]+\.sqsh|(?<=-|")[0-9a-f]{8}(?=:no_exec|")', "", json.dumps(plan)))


@pytest.mark.parametrize("has_enroot", [True, False])
def test_plan_shows_what_run_submits(stagectl, standins, tmp_path, monkeypatch, has_enroot):
    if not has_enroot and shutil.which("enroot"):
        pytest.skip("needs a machine without enroot")
    slurm = {
        "sbatch": "echo 'sbatch: error: Invalid account' >&2; exit 1",
        "srun": "",
        "squeue": "",
        "sacct": "",
        "scancel": "",
    }
    enroot = {"enroot": 'echo image >"$5"'} if has_enroot else {}
    install(tmp_path, monkeypatch, **slurm, **enroot)
    request = (
        standins.stage(),
        "--cluster",
        standins.profile(container={"image": f"{UNREACHABLE}/team/a:1"}),
    )
    [shown] = stagectl.json("plan", *request)["stages"]
    stagectl("run", *request, "--out", "run", code=None)
    [stored] = (tmp_path / "run").glob("stages/*/plan.json")
    submitted = json.loads(stored.read_text())
    assert submitted["cases"][0]["source"].pop("image_id").startswith("import:")
    assert without_image_keys(submitted) == without_image_keys({"version": 1, **shown})
    assert ("@<digest>.sqsh" in json.dumps(shown)) == has_enroot
    assert ("image_file" in shown["cases"][0]) == has_enroot
    assert any("pulled while GPUs are held" in notice for notice in shown["notices"]) != has_enroot


@pytest.mark.parametrize("name", ["example.com:5000/team/a:1", "docker://example.com:5000#team/a:1"])
def test_apptainer_resolves_a_tag_with_its_own_login_and_pulls_the_digest(name, tmp_path, monkeypatch):
    runtime = containers.RUNTIMES["apptainer"]
    login = {"auth": base64.b64encode(b"me:a:b").decode()}
    (tmp_path / "docker-config.json").write_text(json.dumps({"auths": {"example.com:5000": login}}))
    monkeypatch.setenv("APPTAINER_CONFIGDIR", str(tmp_path))
    reference = runtime.reference(name)
    image = runtime.digests.locate(reference)
    assert (image.registry, image.repository, image.version) == ("example.com:5000", "team/a", "1")
    credentials_for = runtime.digests.access(image).credentials_for
    assert (credentials_for("example.com"), credentials_for("other.example.com")) == (("me", "a:b"), None)
    command = runtime.fetch_command(runtime.exact_reference(reference, "sha256:1"), "aarch64", "file")
    assert command[2:] == ["--arch=arm64", "--", "file", "docker://example.com:5000/team/a@sha256:1"]


def test_an_unknown_runtime_is_refused_with_the_choices(stagectl, standins):
    profile = standins.profile(container={"runtime": "docker"})
    assert (
        "set container.runtime to pyxis or apptainer"
        in stagectl("plan", standins.stage(), "--cluster", profile, code=2).stderr
    )
    [error] = stagectl.json("validate", profile, code=2)["errors"]
    assert (error["file"], error["line"]) == (str(profile), 2)


def test_a_new_runtime_plans_without_anything_of_pyxis(tmp_path, monkeypatch):
    monkeypatch.setitem(containers.RUNTIMES.paths, "toy", TOY)
    cluster = Cluster("site", container=Container("images/engine.toy", mounts=("/my data",), runtime="toy"))
    plan = stages.planned(stages.write(tmp_path, "trtllm", mounts=["/a+b"]), cluster)
    for step in plan.cases[0].steps:
        assert step.prefix[:3] == ("toybox", "exec", "/cwd/images/engine.toy")
        assert "/my data:/my data" in step.prefix[3] and "container" not in " ".join(step.srun)
    assert plan.agent.prefix == ()
    assert plan.unsupported == ("the mount '/a+b:/a+b' (toybox splits at +; correct it, or rename the path)",)


@pytest.mark.parametrize("scheduler", ["local", "slurm"])
def test_a_new_runtime_fetches_its_image_and_runs_every_step(tmp_path, monkeypatch, request, scheduler):
    if scheduler == "slurm":
        request.getfixturevalue("slurm")
    toybox = """
case $1 in
pull) echo "$2" >"$3" ;;
exec) run=$(echo "$3" | grep -o '/[^,]*/run:ro')
    echo "$(cat "$2") $run ${7##*/}" >>"$4/inside.txt"; shift 4; exec "$@" ;;
esac"""
    install(tmp_path, monkeypatch, toybox=toybox)
    container = {"runtime": "toy", "image": "engine:1"}
    (tmp_path / "site.yaml").write_text(
        json.dumps({"version": 1, "scheduler": scheduler, "name": "site", "container": container})
    )
    stage = stages.write(tmp_path, "trtllm", agg={}, simulator={"load_s": 0, "speedup": 1_000_000})
    words = ("run", stage, "--simulate", "--cluster", "site.yaml", "--out", "run")
    assert stages.stagectl_with(REGISTER_TOY, tmp_path, *words)["outcome"] == "passed"
    [inside] = tmp_path.rglob("inside.txt")
    run = tmp_path / "run"
    expected = [f"engine:1 {run}:{run}:ro {name}.sh" for name in ("agg0", "client-1", "setup", "version")]
    assert sorted(inside.read_text().splitlines()) == expected

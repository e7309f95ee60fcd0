"""What the cluster profile and the stage's environment do to a real job."""

import os
import shlex

import pytest

from tests.support.command import until
from tests.support.registry import UNREACHABLE

AWKWARD = "a b 'c' \"d\" $HOME $(touch gotcha) `x` %j \\ ; #\nzwölf 十二"


def on_path(tmp_path, monkeypatch, name, script):
    (folder := tmp_path / "bin").mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.soak
def test_every_step_shares_one_writable_container_with_the_inputs_mounted(
    stagectl, slurm, standins, tmp_path
):
    (image := tmp_path / "engine.sqsh").write_text("squashfs")
    (artifact := tmp_path / "wheels").mkdir()
    (tmp_path / "scratch").mkdir()
    profile = standins.profile(container={"image": str(image), "mounts": [f"{tmp_path}/scratch:/scratch"]})
    setup = f'echo "$SANDBOX_CONTAINER_NAME $STAGECTL_ARTIFACT" >> {tmp_path}/setup.$SLURMD_NODENAME'
    stagectl("run", standins.stage(setup=setup), "--cluster", profile, "--artifact", artifact, "--out", "out")
    envs = [standins.seen(name)["env"] for name in ("ctx0.1", "gen0.0", "frontend.server", "client-1")]
    (name,) = {env["SANDBOX_CONTAINER_NAME"] for env in envs}
    assert [path.read_text() for path in tmp_path.glob("setup.node*")] == [f"{name} {artifact}\n"] * 2
    for env in envs:
        assert env["SANDBOX_CONTAINER_IMAGE"] == str(image)
        assert env["SANDBOX_CONTAINER_WRITABLE"] == env["SANDBOX_NO_CONTAINER_MOUNT_HOME"] == "1"
        assert env["STAGECTL_ARTIFACT"] == str(artifact)
        mounts = env["SANDBOX_CONTAINER_MOUNTS"].split(",")
        outer = {mount for mount in mounts if "/case-1" not in mount and ":/dev/shm" not in mount}
        read = {f"{path}:{path}:ro" for path in (tmp_path / "out", standins.model, artifact)}
        assert outer == {f"{tmp_path}/scratch:/scratch", *read}


@pytest.mark.soak
def test_a_registry_image_is_imported_once_and_before_the_job(
    stagectl, slurm, standins, tmp_path, monkeypatch
):
    calls = tmp_path / "calls"
    image = f"{UNREACHABLE}#llm/engine:sha256:{'a' * 64}"
    on_path(
        tmp_path, monkeypatch, "enroot", f'echo "$* jobs=$(squeue -h | wc -l)" >> {calls}; echo image > "$5"'
    )
    profile = standins.profile(container={"image": image}, arch="aarch64")
    for _ in range(2):
        stagectl("run", standins.stage(), "--cluster", profile)
    (call,) = [line for line in calls.read_text().splitlines() if not line.startswith("remove ")]
    assert call.startswith("import --arch aarch64 ")
    assert call.endswith(f"docker://{image} jobs=0")
    assert standins.seen("gen0.0")["env"]["SANDBOX_CONTAINER_IMAGE"].endswith(".sqsh")


def test_an_image_that_is_not_authorised_holds_no_gpu_and_is_not_retried(
    stagectl, slurm, standins, tmp_path, monkeypatch
):
    refusal = (
        "[ERROR] URL https://registry.example.com/v2/llm/manifests/1 returned error code: 401 Unauthorized"
    )
    on_path(tmp_path, monkeypatch, "enroot", f"echo >> {tmp_path}/calls; echo '{refusal}' >&2; exit 1")
    profile = standins.profile(container={"image": f"{UNREACHABLE}/llm:1"})
    (stage,) = stagectl.json("run", standins.stage(), "--cluster", profile, code=3)["stages"]
    assert (stage["attempts"], stage["reasons"][0]["code"]) == (0, "setup_failed")
    assert refusal in stage["reasons"][0]["excerpt"]
    assert (tmp_path / "calls").read_text() == "\n"


@pytest.mark.soak
def test_packed_workers_get_their_own_gpus_of_one_node(stagectl, slurm, standins):
    stage = standins.stage(hardware={"gpu": "GB300", "gpus_per_node": 4}, placement="pack")
    stagectl("run", stage, "--cluster", standins.profile(gpu_request="gres"))
    ranks = [standins.seen(name) for name in ("ctx0.0", "ctx0.1", "gen0.0", "gen0.1")]
    assert len({rank["host"] for rank in ranks}) == 1
    assert [rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in ranks] == ["2,3", "2,3", "0,1", "0,1"]


@pytest.mark.soak
def test_jobs_that_share_a_node_share_no_port_and_no_gpu(stagectl, slurm, standins, tmp_path):
    (hold := tmp_path / "hold").touch()
    profile, runs, views = standins.profile(sbatch={"nodelist": "node[1-2]"}), [], []
    for name in "ab":
        (records := tmp_path / name).mkdir()
        stage = standins.stage(name, env={"STANDIN_RECORDS": str(records), "STANDIN_HOLD": str(hold)})
        runs.append(stagectl.start("run", stage, "--cluster", profile))
    for name in "ab":
        standins.records = tmp_path / name
        until(lambda: standins.seen("client-1"))
        views += [standins.seen(f"{step}.server") for step in ("ctx0", "gen0", "frontend")]
    hold.unlink()
    assert [run.wait(60) for run in runs] == [0, 0]
    assert len({view["port"] for view in views}) == 6
    assert {views[1]["env"]["CUDA_VISIBLE_DEVICES"], views[4]["env"]["CUDA_VISIBLE_DEVICES"]} == {
        "0,1",
        "2,3",
    }


def test_a_sweep_runs_each_concurrency_on_the_same_servers(stagectl, standins):
    benchmark = {"concurrency": [1, 8], "rounds": 2, "input_tokens": 128, "output_tokens": 16}
    (stage,) = stagectl.json("run", standins.stage(benchmark=benchmark), "--cluster", "local")["stages"]
    assert [(m["concurrency"], m["requests"]["succeeded"]) for m in stage["measurements"]] == [
        (1, 2),
        (8, 16),
    ]
    assert [span["phase"] for span in stage["timeline"]].count("startup") == 1


@pytest.mark.parametrize("cluster", ["local", "slurm"])
def test_awkward_paths_and_values_stay_text(stagectl, standins, tmp_path, request, cluster):
    if cluster == "slurm":
        request.getfixturevalue("slurm")
    (model := tmp_path / "my 'model' $x").mkdir()
    ctx = {"workers": 1, "config": {"pipeline_parallel_size": 2, "note": AWKWARD, "tiny": 1e-05}}
    stage = standins.stage(model=str(model), env={"NOTE": AWKWARD}, ctx=ctx)
    stagectl("run", stage, "--cluster", cluster, "--out", '50% of "it\'s" $HOME é')
    server = standins.seen("ctx0.server")
    assert (server["argv"][0], server["env"]["NOTE"]) == (str(model), AWKWARD)
    assert (server["config"]["note"], server["config"]["tiny"]) == (AWKWARD, 1e-05)
    assert not list(tmp_path.rglob("gotcha"))


def test_a_secret_reaches_the_server_and_no_file_of_the_run(stagectl, slurm, standins, tmp_path, monkeypatch):
    secret = "hf_" + "s3cr3t" * 4
    monkeypatch.setenv("SITE_TOKEN", secret)
    stage = standins.stage(env={"HF_TOKEN": "${env.SITE_TOKEN}"})
    said = [stagectl("plan", stage), stagectl("run", stage, "--out", "out")]
    assert standins.seen("gen0.server")["env"]["HF_TOKEN"] == secret
    assert not any(secret in done.stdout + done.stderr for done in said)
    assert not [p for p in (tmp_path / "out").rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]


def test_a_secret_that_a_program_prints_reaches_no_report(stagectl, standins, tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "s3cr3t" * 4)
    done = stagectl(
        "run",
        standins.stage(setup="echo token $SITE_TOKEN; false"),
        "--cluster",
        "local",
        "--out",
        "out",
        code=3,
    )
    reports = [path.read_text() for path in (tmp_path / "out").iterdir() if path.is_file()]
    assert "token ***" in done.stdout
    assert not any("s3cr3t" in text for text in (done.stdout, *reports))


def test_a_clean_environment_holds_only_what_the_profile_passes(stagectl, slurm, standins, monkeypatch):
    monkeypatch.setenv("JENKINS_API_TOKEN", "not for the job")
    stagectl("run", standins.stage(), "--cluster", standins.profile(pass_env=["STANDIN_*"]), "--clean-env")
    assert "JENKINS_API_TOKEN" not in standins.seen("gen0.0")["env"]


@pytest.mark.parametrize("setting", ["model", "benchmark.dataset", "image"])
def test_a_missing_input_is_refused_before_any_job(stagectl, slurm, standins, tmp_path, setting):
    before = slurm.jobs("all")
    done = stagectl("run", standins.stage(), "--set", f"{setting}={tmp_path}/absent", "--out", "out", code=2)
    assert f"{tmp_path}/absent does not exist" in done.stderr
    assert set(slurm.jobs("all")) <= set(before)
    assert not (tmp_path / "out").exists()


def test_a_model_that_is_only_an_lfs_pointer_is_refused(stagectl, standins):
    (standins.model / "weights.safetensors").write_text(
        "version https://git-lfs.github.com/spec/v1\nsize 9\n"
    )
    assert "LFS pointer" in stagectl("run", standins.stage(), "--cluster", "local", code=2).stderr


@pytest.mark.soak
def test_the_command_that_repeats_a_stage_does(stagectl, standins):
    options = ("--cluster", "local", "--set", "benchmark.rounds=3")
    (first,) = stagectl.json("run", standins.stage(), *options)["stages"]
    (second,) = stagectl.json(*shlex.split(first["repeat"])[1:])["stages"]
    assert first["measurements"][0]["fingerprint"] == second["measurements"][0]["fingerprint"]
    assert second["measurements"][0]["requests"]["planned"] == 12


@pytest.mark.soak
def test_the_interface_and_the_ranks_settings_reach_the_result_and_compare(
    stagectl, slurm, standins, monkeypatch
):
    monkeypatch.setenv("NCCL_DEBUG", "WARN")
    monkeypatch.setenv("NCCL_PLUGIN_TOKEN", "s3cr3t")
    stage = standins.stage(hardware={"gpu": "GB300", "gpus_per_node": 4}, placement="pack")
    stagectl("run", stage, "--out", "a")
    profile = standins.profile(network_interface="lo")
    (result,) = stagectl.json("run", stage, "--cluster", profile, "--out", "b")["stages"]
    argv = standins.seen("gen0.server")["argv"]
    assert argv[argv.index("--host") + 1] == "127.0.0.1"
    environment = result["cases"][0]["environment"]
    assert environment["NCCL_DEBUG"] == "WARN" and "NCCL_PLUGIN_TOKEN" not in environment
    (pair,) = stagectl.json("compare", "a", "b")["pairs"]
    differing = {
        one["key"]: one["b"] for one in pair["provenance"] if one["key"].isupper() or "MCA" in one["key"]
    }
    assert differing == {"NCCL_SOCKET_IFNAME": "lo"}


def test_nodes_with_one_address_stop_at_once(stagectl, slurm, standins):
    profile = standins.profile(network_interface="lo")
    (stage,) = stagectl.json("run", standins.stage(), "--cluster", profile, code=3)["stages"]
    (reason,) = stage["reasons"]
    assert (
        "both have the address 127.0.0.1" in reason["message"] and "`network_interface`" in reason["advice"]
    )
    assert (stage["attempts"], standins.seen("gen0.0")) == (1, None)

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.model.cluster import Cluster, Container
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from tests.support.command import REFERENCE


def steps(plan):
    case = plan["cases"][0]
    return {
        step["name"]: step for step in (*case["setup"], *case["servers"], *(x["step"] for x in case["loads"]))
    }


def test_the_reference_stage(stagectl):
    (plan,) = stagectl.json("plan", REFERENCE)["stages"]
    assert (plan["nodes"], plan["tasks"], plan["gpus_per_node"]) == (3, 12, 4)
    assert (plan["workers"], plan["gpu_hours"]) == ({"ctx": 1, "gen": 1, "agg": 0}, 36)
    assert [(steps(plan)[name]["nodes"], steps(plan)[name]["tasks"]) for name in ("gen0", "ctx0")] == [
        ([0, 1], 8),
        ([2], 4),
    ]
    text = stagectl("plan", REFERENCE).stdout
    for part in (
        "--nodes=3 --ntasks=12 --ntasks-per-node=4 --gpus-per-node=4",
        "trtllm-llmapi-launch numactl -m 0,1 trtllm-serve",
        "trtllm-serve disaggregated -c",
        "--num-prompts 512 --max-concurrency 256",
        "TLLM_LOG_LEVEL=INFO",
        '"pipeline_parallel_size": 4',
        "at most 36 GPU-hours",
    ):
        assert part in text
    assert "--container" not in text


def test_the_profile_decides_what_differs_between_sites(stagectl, standins):
    profile = standins.profile(
        partition="gb300",
        account="perf",
        segment=True,
        gpu_request="gres",
        gpu_type="gb300",
        mpi="pmi2",
        sbatch={"exclusive": True},
        env={"UCX_TLS": "cuda_ipc,tcp", "TLLM_LOG_LEVEL": "ERROR"},
        models_root="/data",
        models={"deepseek_r1_0528_fp4_v2": "/scratch/r1"},
        container={"image": "/images/engine.sqsh", "mounts": ["/lustre:/scratch:ro"]},
    )
    (plan,) = stagectl.json("plan", REFERENCE, "--cluster", profile)["stages"]
    wanted = {"partition": "gb300", "account": "perf", "segment": 3, "gres": "gpu:gb300:4", "exclusive": True}
    assert plan["sbatch"].items() >= wanted.items() and "gpus-per-node" not in plan["sbatch"]
    gen = steps(plan)["gen0"]
    assert {"--mpi=pmi2", "--no-container-mount-home", "--container-writable"} <= set(gen["srun"])
    assert gen["program"]["env"].items() >= {"UCX_TLS": "cuda_ipc,tcp", "TLLM_LOG_LEVEL": "INFO"}.items()
    assert "/scratch/r1" in gen["program"]["command"]
    model, dataset = (item["path"] for item in plan["cases"][0]["inputs"])
    assert model == "/lustre/r1" and dataset.startswith("/data/datasets/")


def test_each_step_starts_the_container_itself_with_the_devices_that_the_profile_names(stagectl, standins):
    env = {"NVIDIA_IMEX_CHANNELS": "0", "MELLANOX_VISIBLE_DEVICES": "0,1", "NCCL_DEBUG": "INFO"}
    profile = standins.profile(env=env, container={"image": "/images/engine.sqsh"})
    stage = standins.stage(env={"ENROOT_MOUNT_HOME": "y"})
    (plan,) = stagectl.json("plan", stage, "--cluster", profile)["stages"]
    for step in steps(plan).values():
        flags = dict(flag.partition("=")[::2] for flag in step["srun"])
        assert flags["--export"] == "ALL,NVIDIA_IMEX_CHANNELS=0"
        assert flags["--container-name"].endswith(":no_exec")


@pytest.mark.parametrize(
    ("model", "passed"), [("org/name", "org/name"), ("hf:gpt2", "gpt2"), ("r1", "/data/r1")]
)
def test_a_model_is_a_hub_id_or_a_path(stagectl, standins, model, passed):
    profile = standins.profile(models_root="/data")
    (plan,) = stagectl.json("plan", standins.stage(model=model), "--cluster", profile)["stages"]
    assert steps(plan)["gen0"]["program"]["command"][1] == passed


@pytest.mark.parametrize("path", ["/my models", "/a,b", "/a:b", "/$(id)", '/a"b', "/`id`", "/a\\b", "/a\nb"])
def test_what_pyxis_cannot_mount_is_refused(standins, path):
    def refused(cluster, **changes):
        (stage,) = select(Selection((str(standins.stage(**changes)),))).stages
        return "".join(planner.plan(stage, cluster, Host.here()).unsupported)

    pyxis = Cluster("site", container=Container("/engine.sqsh", mounts=("/shared", "/a:/b:ro+rprivate")))
    assert "pyxis cannot mount" in refused(pyxis, model=path)
    assert not refused(pyxis, model=f"/shared{path}")
    assert not refused(Cluster("bare"), model=path)


def test_it_says_when_a_deadlock_could_not_be_seen(stagectl, standins):
    assert "deadlock detection is off" in stagectl("plan", standins.stage()).stdout
    assert "deadlock detection is off" not in stagectl("plan", standins.stage(limits={"stall": "5m"})).stdout


def test_a_series_follows_the_workload_and_not_the_rules(stagectl, standins):
    def fingerprint(*settings):
        options = [word for setting in settings for word in ("--set", setting)]
        (plan,) = stagectl.json("plan", standins.stage(), *options)["stages"]
        return plan["cases"][0]["loads"][0]["fingerprint"]

    assert fingerprint() == fingerprint("gate.tolerance=1%", "limits.total=1h", "selector=other")
    assert len({fingerprint(), fingerprint("gen.config.max_batch_size=2"), fingerprint("env.X=1")}) == 3

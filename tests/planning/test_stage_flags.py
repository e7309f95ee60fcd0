"""A stage's own sbatch and srun flags, and its dependencies, as they are planned."""

import dataclasses

import pytest

from orchestrator.definitions.native.stages import build_stage
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Source, with_source
from orchestrator.planning.host import Host
from orchestrator.planning.planner import plan
from orchestrator.runs.prepare import contents

STAGE = {
    "version": 1,
    "name": "small",
    "hardware": {"gpu": "GB300", "gpus_per_node": 4},
    "engine": "sglang",
    "model": "org/model",
    "image": "/images/engine.sqsh",
    "agg": {"gpus": 4},
    "benchmark": {"concurrency": 4, "input_tokens": 8, "output_tokens": 8},
}
ROOT = "container-remap-root"
LIBRARY = {
    "name": "library",
    "git": "https://example.com/a.git",
    "rev": "a" * 40,
    "build": "make",
    "setup": "put",
}


def planned(changes, source=None, **profile):
    stage = build_stage(STAGE | changes)
    return plan(with_source(stage, source) if source else stage, Cluster("site", **profile), Host.here())


def test_flags_that_only_size_the_job_need_no_setting():
    job = planned({"sbatch": {"mem": "0", "segment": 1}, "srun": {"mem-per-cpu": "2G"}}, segment=True)
    worker, client = job.cases[0].servers[0], job.cases[0].loads[0].step
    assert (job.unsupported, job.sbatch["mem"], job.sbatch["segment"]) == ((), "0", 1)
    for step in (worker, client):
        assert [word for word in step.srun if word.startswith("--mem")] == ["--mem-per-cpu=2G"]
    assert "--mem=0" in job.cases[0].setup[0].srun


@pytest.mark.parametrize(("changes", "tasks", "cpus"), [({}, 1, 144), ({"engine": "trtllm"}, 4, 144)])
@pytest.mark.parametrize("of_profile", [{}, {"cpus-per-task": 144}])
def test_cpus_are_for_the_tasks_of_the_servers(changes, tasks, cpus, of_profile):
    job = planned(changes | {"sbatch": {"cpus-per-task": 144}}, sbatch=of_profile)
    assert (job.sbatch["ntasks-per-node"], job.tasks, job.sbatch["cpus-per-task"]) == (tasks, tasks, cpus)


def test_the_profile_wins_where_it_names_a_flag_or_its_rival():
    asked = {"sbatch": {"mem": "9G", "qos": "high", "exclusive": True}}
    job = planned(asked, qos="low", sbatch={"mem-per-cpu": "1G", "exclusive": False})
    assert (job.unsupported, job.sbatch["qos"]) == ((), "low")
    assert not {"mem", "exclusive"} & job.sbatch.keys()
    assert "sbatch --qos=high is not used: the profile has `qos: low`" in job.notices


def test_any_other_flag_needs_the_profiles_leave():
    asked = {"sbatch": {"constraint": "fast"}, "srun": {"cpu-bind": "cores"}}
    refused, allowed = planned(asked), planned(asked, allowed_flags=("constraint", "cpu-bind"))
    assert ["to `allowed_flags`" in setting for setting in refused.unsupported] == [True, True]
    assert "constraint" not in refused.sbatch
    assert (allowed.unsupported, allowed.sbatch["constraint"]) == ((), "fast")
    assert "--cpu-bind=cores" in allowed.cases[0].servers[0].srun


@pytest.mark.parametrize("flag", ["nodes", "wrap", "container-mounts", "job_name"])
def test_what_stagectl_decides_is_never_allowed(flag):
    (setting,) = planned({"srun": {flag: "x"}}, allowed_flags=(flag,)).unsupported
    assert "stagectl decides it" in setting


def test_root_is_for_workers_and_clients_but_no_mpi_rank():
    for engine, worker_is_root in (("sglang", True), ("trtllm", False)):
        (case,) = planned({"engine": engine, "srun": {ROOT: True}}).cases
        steps = (case.servers[0], case.loads[0].step, case.version)
        assert [f"--{ROOT}" in step.srun for step in steps] == [worker_is_root, True, False]
        assert case.loads[0].step.container.as_root  # so it loses the right to mount


def test_code_under_test_is_the_runtimes_root_only_by_the_profiles_leave():
    asked, source = {"srun": {ROOT: True}}, Source(artifact="/builds/a")
    for allowed in ((), (ROOT,)):
        job = planned(asked, source, allowed_flags=allowed)
        worker = job.cases[0].servers[0]
        is_nested = "unshare" in " ".join(worker.prefix)
        assert (job.unsupported, f"--{ROOT}" in worker.srun, is_nested) == ((), bool(allowed), not allowed)


def test_only_flags_that_can_change_a_figure_start_a_series():
    def series(changes, **profile):
        return planned(changes, **profile).cases[0].loads[0].fingerprint

    sized = {"sbatch": {"mem": "9G"}}
    assert series({}) == series({"sbatch": {"comment": "hi"}}) == series(sized, sbatch={"mem": 0})
    assert series({}) != series(sized)


def build_of(changes):
    stages, cluster = [build_stage(STAGE | {"image": None} | changes)], Cluster("site")
    (stage,) = contents.pinned(stages, contents.resolve(stages, cluster), cluster)
    return plan(stage, cluster, Host.here()).cases[0].dependencies[0].build


def test_stages_share_the_build_of_one_commit_of_a_dependency():
    build = build_of({"dependencies": [LIBRARY]})
    assert build.job.gpus_per_node == 0
    others = {"model": "/other", "mounts": ["/data"], "env": {"A": "b"}, "setup": "more"}
    assert build_of({"dependencies": [LIBRARY], **others}).folder == build.folder
    for change in ({"rev": "b" * 40}, {"build": "make fast"}):
        assert build_of({"dependencies": [LIBRARY | change]}).folder != build.folder


def test_a_simulated_run_neither_looks_up_nor_installs_a_dependency(tmp_path):
    stage = build_stage(
        STAGE | {"dependencies": [LIBRARY | {"git": str(tmp_path / "absent"), "rev": "HEAD"}]}
    )
    local = dataclasses.replace(Cluster("local"), scheduler="local")
    assert contents.resolve([stage], local, simulate=True).commits == {}
    (case,) = plan(stage, local, Host.here(), simulate=True).cases
    assert (case.dependencies, case.setup) == ((), ())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"git": "--upload-pack=x"}, "git cannot be"),
        ({"git": "ext::sh -c x"}, "git cannot be"),
        ({"rev": "-x"}, "rev cannot be"),
        ({"build": None}, "has git, and lacks build"),
    ],
)
def test_a_wrong_dependency_is_an_error(change, said):
    with pytest.raises(UserError, match=said):
        build_stage(STAGE | {"dependencies": [LIBRARY | change]})

"""Sites whose sbatch is a wrapper, and whose GPUs belong to another cluster than the login node."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from tests.runs.scene import read
from tests.support.command import until

OTHER_JOB = '"$real" --hold --job-name=audit --output=/dev/null --wrap=true'
RENAME = '"$real" --job-name=renamed "$@"'
WRAPPERS = {
    "a prefix, amid banners": """name=$(sed -n 's/.*--job-name=//p' "$1"); echo 48211
        "$real" --job-name="research-$name" "$@"; echo '2027;maintenance'""",
    "another job after ours": f"{RENAME}; {OTHER_JOB}",
    "only the other job's line": f"{OTHER_JOB}; {RENAME} >/dev/null",
    "a failure after the submission": f"{RENAME}; echo 'sbatch: error: no quota report' >&2; exit 1",
    "a cut name and a piped script": '"$real" --parsable --clusters=sandbox --job-name=stagectl <"$1"',
    "another name and folder": '"$real" --job-name=renamed --chdir=/ "$@" | sed s/Submitted.batch/Your/',
}


def queue(slurm):
    """The ids of the live jobs, apart from the wrapper's own; and how many of those there are."""
    rows = [line.split() for line in slurm.ask("squeue", "-h", "-o", "%i %j").splitlines()]
    return [job for job, name in rows if name != "audit"], sum(name == "audit" for _, name in rows)


QUICK = ("a prefix, amid banners", "only the other job's line", "a cut name and a piped script")


@pytest.mark.parametrize(
    "wrapper",
    [
        pytest.param(text, id=name, marks=[] if name in QUICK else pytest.mark.soak)
        for name, text in WRAPPERS.items()
    ],
)
def test_one_job_is_followed_and_cancelled_and_no_other(scene, slurm, wrapper):
    scene.stage("a")
    scene.profile(sbatch={"hold": True})
    scene.wrap("sbatch", wrapper)
    watcher = scene.start()
    until(lambda: read(scene.attempt("a") / "job.json").get("detail") == "JobHeldUser")
    others = wrapper.count("audit")
    assert queue(slurm) == ([scene.job("a")], others)
    watcher.terminate()
    assert scene.finish(watcher, 130)["a"]["job_id"] == scene.job("a")
    assert (queue(slurm), scene.calls("sbatch")) == (([], others), 1)
    slurm.cancel_all()


def test_an_id_that_no_query_has_confirmed_cancels_no_other_job(scene, slurm):
    scene.stage("a")
    scene.profile(sbatch={"hold": True})
    scene.wrap("sbatch", WRAPPERS["only the other job's line"])
    scene.wrap("squeue", "exit 1")
    scene.wrap("scancel", f'"$real" "$@"; touch {scene.folder}/cancelled')
    watcher = scene.start()
    scene.job("a")
    watcher.terminate()
    until((scene.folder / "cancelled").exists)
    scene.wrap("squeue")
    scene.finish(watcher, 130)
    assert queue(slurm) == ([], 1)
    slurm.cancel_all()


def kill_before_the_record(scene, sbatch):
    """Leave a run whose job exists, and whose folder does not know its id."""
    scene.stage("a")
    scene.wrap("sbatch", f"{sbatch} >/dev/null; kill -KILL $PPID")
    scene.start().wait(60)
    assert not read(scene.attempt("a") / "job.json").get("id")


def release_and_finish(scene, slurm):
    watcher = scene.start()
    job = scene.job("a")
    assert queue(slurm)[0] == [job]
    slurm.ask("scontrol", "release", job)
    stage = scene.finish(watcher)["a"]
    assert (stage["outcome"], stage["job_id"], scene.calls("sbatch")) == ("passed", job, 1)


@pytest.mark.soak
def test_a_renamed_job_is_found_after_a_watcher_was_killed_before_its_record(scene, slurm):
    kill_before_the_record(scene, '"$real" --hold --job-name=renamed "$@"')
    release_and_finish(scene, slurm)


@pytest.fixture
def front(slurm, tmp_path_factory, monkeypatch):
    """A second controller, without nodes. Slurm's commands now talk to it, as those of a login node."""
    folder = tmp_path_factory.mktemp("front")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    own = {
        "ClusterName": "front",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
        "SlurmctldPort": port,
        "SlurmctldPidFile": folder / "pid",
        "SlurmctldLogFile": folder / "log",
        "StateSaveLocation": folder,
        "NodeName": "none NodeAddr=127.0.0.1 State=FUTURE",
        "PartitionName": "empty Default=YES",
    }
    shared = re.sub(rf"(?m)^({'|'.join(own)})=.*\n", "", Path(slurm.conf).read_text())
    (folder / "slurm.conf").write_text(shared + "".join(f"{key}={value}\n" for key, value in own.items()))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    env = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    with subprocess.Popen(["slurmctld", "-D"], env=env, stderr=subprocess.DEVNULL) as controller:
        try:
            until(lambda: subprocess.run(["squeue", "-M", "front"], capture_output=True).returncode == 0)
            yield
        finally:
            controller.terminate()
    slurm.ask("sacctmgr", "-i", "delete", "cluster", "front")


@pytest.mark.soak
@pytest.mark.parametrize(
    "named_by", ["profile", "SBATCH_CLUSTERS", "SLURM_CLUSTERS", "wrapper", "mute wrapper"]
)
def test_a_job_on_another_cluster_is_followed_there(scene, slurm, front, monkeypatch, named_by):
    scene.stage("a")
    scene.profile(sbatch={"hold": True, **({"clusters": "sandbox"} if named_by == "profile" else {})})
    if named_by.endswith("CLUSTERS"):
        monkeypatch.setenv(named_by, "sandbox")
    scripts = {
        "wrapper": '"$real" -M sandbox "$@"',
        "mute wrapper": '"$real" -M sandbox "$@" | cut -d" " -f1-4',
    }
    scene.wrap("sbatch", scripts.get(named_by, '"$real" "$@"'))
    first = scene.start()
    until(lambda: read(scene.attempt("a") / "job.json").get("detail") == "JobHeldUser")
    first.kill()
    assert read(scene.attempt("a") / "job.json")["cluster"] == "sandbox"
    monkeypatch.delenv(named_by, raising=False)
    release_and_finish(scene, slurm)


@pytest.mark.soak
@pytest.mark.parametrize("then", ["run", "cancel", "remove and cancel"])
def test_a_job_that_a_wrapper_sent_elsewhere_is_found_without_a_record(scene, slurm, front, then):
    kill_before_the_record(scene, '"$real" -M sandbox --hold --job-name=renamed "$@"')
    if then == "run":
        release_and_finish(scene, slurm)
        return
    if then == "remove and cancel":
        (scene.out / "run.json").unlink()
    scene.stagectl("cancel", scene.out)
    assert queue(slurm) == ([], 0)


@pytest.mark.soak
def test_doctor_examines_the_cluster_that_the_profile_names(scene, slurm, front):
    scene.profile(sbatch={"clusters": "sandbox"})
    checks = scene.stagectl.json("doctor", "--cluster", "cluster.yaml")["checks"]
    assert {check["name"]: check["status"] for check in checks}["network"] == "ok"

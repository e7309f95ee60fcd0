"""One damaged or unreadable file affects one run, and a lost folder keeps no job alive."""

import os
import shutil

import pytest

from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.cluster import Cluster, Login
from orchestrator.runs.folder import index
from orchestrator.runs.folder.run import Manifest, Settings
from orchestrator.service import cancelling, status
from orchestrator.service.request import Caller
from orchestrator.service.routing import ClusterChoice
from orchestrator.service.ssh import records
from tests.support.command import until

ANYWHERE = ClusterChoice()
OUTLINE = {"nodes": 1, "gpus_per_node": 1, "cases": []}


def finished_run(workdir, name):
    """The least that counts as a run that is over. Every run has the tag `nightly`."""
    folder = workdir / "runs" / name
    formats.RUN.save(folder, Manifest(name, 1.0, name, Settings(Cluster("c", scheduler="local")), ("a",)))
    formats.PLAN.save(folder / "stages/a", OUTLINE)
    formats.RUN_RESULT.save(folder, {"outcome": "passed", "stages": []})
    index.save(index.merged(index.IndexEntry(name, str(folder), ("nightly",))), str(workdir))
    return folder


def files_of_old_runs(home, workdir):
    """Every file about a run that a command about another run may come across."""
    old = finished_run(workdir, "old")
    far = records.prepare(Cluster("far", login=Login(("far.invalid",))), "far", workdir / "mirror")
    records.mark_mirror(far)
    records.save(far)
    index.save(index.merged(index.IndexEntry("far", far.mirror)))
    entry = f"{index.key_of(old)}.json"
    return {
        "index entry": home / "state/stagectl/index" / entry,
        "its copy": workdir / f".index-{os.getuid()}" / entry,
        "ssh record": next(home.glob("state/stagectl/remote/*.json")),
        "mirror mark": workdir / "mirror/.remote.json",
        "run.json": old / "run.json",
        "result.json": old / "result.json",
    }


def replace_by_folder(path):
    """Which not even root can read."""
    path.unlink()
    path.mkdir()


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "binary": lambda path: path.write_bytes(b"\xff\xfe\0\x80"),
    "list": lambda path: path.write_text("[]"),
    "wrong types": lambda path: path.write_text('{"version": 1, "id": 7, "outcome": 7}'),
    "newer": lambda path: path.write_text('{"version": 99}'),
    "unreadable": replace_by_folder,
}


@pytest.fixture
def said():
    return []


@pytest.fixture
def caller(said):
    return Caller(lambda event: said.append(event.text))


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "victim", ["index entry", "its copy", "ssh record", "mirror mark", "run.json", "result.json"]
)
def test_commands_about_other_runs_go_on(tmp_path, home, caller, said, victim, damage):
    workdir = tmp_path / "work"
    path = files_of_old_runs(home, workdir)[victim]
    DAMAGES[damage](path)
    index.adopt(Cluster("c", workdir=str(workdir)))
    finished_run(workdir, "good")

    assert status.show("good", ANYWHERE, caller).whole.outcome == "passed"
    assert status.show(None, ANYWHERE, caller).whole.id == "good"
    assert "good" in [run.id for run in status.list_runs(ANYWHERE, caller)]
    assert cancelling.cancel("good", ANYWHERE, caller) == ()
    assert cancelling.cancel_tagged("nightly", ANYWHERE, caller) == ()
    if victim in ("ssh record", "run.json", "result.json"):
        assert any(f"{path}: warning" in line for line in said)


def test_the_copy_in_the_workdir_mends_a_damaged_entry(tmp_path, home, caller):
    files_of_old_runs(home, tmp_path)["index entry"].write_text("")
    assert len(index.unreadable()) == 1
    index.adopt(Cluster("c", workdir=str(tmp_path)))
    assert index.unreadable() == []
    assert status.show("old", ANYWHERE, caller).whole.tags == ("nightly",)


def test_a_run_with_a_damaged_entry_is_still_found_by_its_id_and_its_folder(home, caller):
    folder = finished_run(home / "state/stagectl", "old")
    next(home.glob("state/stagectl/index/*.json")).write_text("")
    assert status.show("old", ANYWHERE, caller).whole.folder == str(folder)
    assert status.show(str(folder), ANYWHERE, caller).whole.id == "old"


def test_cancel_does_not_take_an_older_run_for_a_latest_that_it_cannot_read(tmp_path, home, caller):
    finished_run(tmp_path, "older")
    entry = home / "state/stagectl/index" / f"{index.key_of(finished_run(tmp_path, 'latest'))}.json"
    entry.write_text("")
    os.utime(entry, (index.find("older").started + 1,) * 2)
    with pytest.raises(UserError, match="name the run to cancel"):
        cancelling.cancel(None, ANYWHERE, caller)


def test_a_new_run_starts_beside_damaged_entries(here, home):
    here.profile(workdir=str(here.folder / "work"))
    for path in files_of_old_runs(home, here.folder / "work").values():
        path.write_text("")
    here.stage("a", waived="so that nothing has to run")
    here.stage("b")
    assert here.run()["b"]["outcome"] == "passed"


def damage_manifest(folder):
    (folder / "run.json").write_text("")


@pytest.mark.parametrize(
    ("harm", "words", "code"),
    [(shutil.rmtree, ["lost"], 0), (shutil.rmtree, ["--tag", "t"], 0), (damage_manifest, ["--tag", "t"], 2)],
)
def test_cancel_needs_no_folder(slurm, here, home, harm, words, code):
    """The job stays in the queue, so nothing but a cancel ends it."""
    here.scheduler = "slurm"
    here.profile(sbatch={"begin": "now+1hour"})
    here.stage("a")
    here.out = home / "state/stagectl/runs/lost"
    watcher = here.stagectl.start(
        "run", "a", "--simulate", "--cluster=cluster.yaml", "--run-id=lost", "--tag=t"
    )
    here.job("a")
    watcher.kill()
    watcher.wait()
    harm(here.out)
    done = here.stagectl("cancel", *words, code=code)
    assert ("cancelled lost" in done.stdout) if code == 0 else ("run.json" in done.stderr)
    until(lambda: not slurm.jobs("PENDING,RUNNING"), 15)

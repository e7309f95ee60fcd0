"""`clean` removes what stagectl can prove that it made, and nothing else."""

import dataclasses
import hashlib
import os
import shutil
import stat
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator import files, locks
from orchestrator.model.cluster import Cluster
from orchestrator.runs.folder import index
from orchestrator.runs.folder.run import Settings
from orchestrator.runs.prepare import create
from orchestrator.runs.schedulers import runtime
from orchestrator.service import cleaning
from orchestrator.sources import artifacts
from tests.runs.watcher.fakes import plan_of
from tests.studies.engine import history, write_stage

KEY = "0123456789abcdef01234567"
RELEASE = Path(__file__).parents[1] / "promises/releases/0.1.0"
DAY = 86400


class Workdir:
    def __init__(self, path):
        self.path = path
        self.cluster = Cluster("site", "local", workdir=str(path))

    def write(self, *names, text="mine"):
        for name in names:
            files.write_text(self.path / name, "" if name.endswith(".lock") else text)

    def run(self, name, *, run_id=None, over=True, **case):
        plan = plan_of("a", 1)
        plan = dataclasses.replace(plan, cases=(dataclasses.replace(plan.cases[0], **case),))
        run = create.from_plans(self.path / "runs" / name, [plan], Settings(self.cluster), run_id or name)
        self.write(f"runs/{name}/stages/a/attempt-1/job.log", f"runs/{name}/.runtime/boot.py")
        if over:
            self.write(f"runs/{name}/result.json", f"runs/{name}/report.html")
        return run.path

    def artifact(self, name="build.tar"):
        file = self.path.with_name(name)
        with tarfile.open(file, "w") as archive:
            archive.add(__file__, "lib/engine.so")
        return Path(artifacts.provide(str(file), self.cluster))

    def grow_old(self):
        for path in self.path.glob("*/*"):
            os.utime(path, (0, 0), follow_symlinks=False)

    def clean(self, **options):
        self.grow_old()
        return cleaning.clean(self.cluster, DAY, **options)

    def snapshot(self):
        paths = (
            Path(parent, name)
            for parent, folders, names in os.walk(self.path.parent)
            for name in folders + names
        )
        return sorted(paths)


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "install", lambda *args, **options: None)
    return Workdir(tmp_path / "scratch")


def fill_with_ours(workdir):
    workdir.write(f"builds/{KEY}/.lock", f"builds/{KEY}/source/main.c", f"builds/{KEY}/job-0001/job.log")
    workdir.write(f"images/{KEY}.lock", f"images/{KEY}.sqsh", f"images/{KEY}.0a1b2c3d.partial")
    workdir.write(f"repos/{KEY}/stagectl.lock", f"repos/{KEY}/HEAD")
    workdir.write(f"artifacts/.{KEY}.lock", f"artifacts/.{KEY}/half-uploaded", f"artifacts/{KEY}/uploaded")
    workdir.write("artifacts/.stagectl-draft-0123456789ab/half-unpacked")
    workdir.artifact()
    workdir.run("nightly")


def test_all_that_is_ours_goes_once_it_is_old_and_a_dry_run_only_names_it(workdir):
    fill_with_ours(workdir)
    assert cleaning.clean(workdir.cluster, DAY).removed == ()
    before = workdir.snapshot()
    named = workdir.clean(dry_run=True).removed
    assert workdir.snapshot() == before
    cleaned = workdir.clean()
    assert (cleaned.removed, cleaned.kept) == (named, ())
    assert not list(workdir.path.glob("*/*"))


@pytest.mark.parametrize(
    "theirs",
    [
        ["repos/my-thesis/work.txt", "builds/my-llvm/clang", "artifacts/results.tar", "images/engine.sqsh"],
        [f"repos/{KEY}/HEAD", f"builds/{KEY}/source/main.c", f"artifacts/{KEY}/data", f"images/{KEY}.sqsh"],
        ["repos/mine/stagectl.lock", "builds/mine/.lock", "images/mine.lock", "images/mine.sqsh"],
        ["artifacts/.mine.lock", "artifacts/mine/data", f"artifacts/{KEY}", f"artifacts/.{KEY}.lock"],
        [f"builds/{KEY}/.lock", f"builds/{KEY}/source/main.c", f"builds/{KEY}/notes.txt"],
        [f"images/{KEY}.lock", f"images/{KEY}.notes", f"images/{KEY}.sqsh.backup"],
        ["runs/train-7/result.json", "runs/loose-file", "runs/empty/.keep"],
        [
            "runs/train-7/run.json",
            "runs/train-7/result.json",
            "runs/sweep/design.json",
            "runs/sweep/result.json",
        ],
    ],
)
@pytest.mark.parametrize("text", ["mine", '{"version": 1, "id": "train-7"}'])
def test_the_users_files_stay_whatever_they_are_called(workdir, theirs, text):
    workdir.write(*theirs, text=text)
    before = workdir.snapshot()
    assert workdir.clean().removed == ()
    assert workdir.snapshot() == before


@pytest.mark.parametrize(
    "theirs",
    ["notes.txt", ".git/HEAD", "stages/notes.txt", "stages/a/plot.png", "builds/mine", "summary.md/x"],
)
def test_a_run_folder_with_a_file_of_the_users_is_kept_whole_and_the_file_is_named(workdir, theirs):
    run = workdir.run("nightly")
    workdir.write(f"runs/nightly/{theirs}")
    before = workdir.snapshot()
    (kept,) = workdir.clean().kept
    assert kept.path == str(run) and str(run / theirs.split("/")[0]) in kept.reason
    assert workdir.snapshot() == before


def test_a_folder_named_with_out_and_a_copy_by_hand_stay(workdir):
    workdir.run("named-with-out", run_id="20260101-000000-abcd")
    original = workdir.run("nightly")
    shutil.copytree(original, original.with_name("nightly-keep"))
    assert workdir.clean().removed == (str(original),)


def test_a_run_that_holds_the_out_folder_of_another_stays(workdir):
    inner = workdir.run("nightly") / "stages/a/attempt-1/again"
    inner.mkdir()
    index.save(index.IndexEntry("again", str(inner)))
    assert workdir.clean().removed == ()


def test_no_link_is_followed_or_removed(workdir, tmp_path):
    elsewhere = Workdir(tmp_path / "elsewhere")
    fill_with_ours(elsewhere)
    elsewhere.grow_old()
    for target in elsewhere.path.glob("*/*"):
        link = workdir.path / target.relative_to(elsewhere.path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    before = workdir.snapshot()
    run = workdir.run("with-link")
    (run / "stages/a/attempt-1/link").symlink_to(elsewhere.path)
    assert workdir.clean().removed == (str(run),)
    assert workdir.snapshot() == before


def test_what_the_first_release_left_goes_where_it_can_be_proved(workdir):
    run = shutil.copytree(
        RELEASE / "run", workdir.path / "runs" / files.read_json(RELEASE / "run/run.json")["id"]
    )
    hunt = shutil.copytree(RELEASE / "hunt", workdir.path / "runs/hunt")
    files.write_json(hunt / "result.json", files.read_json(hunt / "result.json") | {"folder": str(hunt)})
    shutil.copytree(hunt, hunt.with_name("hunt-keep"))
    copied = workdir.path / "artifacts" / hashlib.sha256(b"engine.whla wheel").hexdigest()[:24]
    copied.mkdir(parents=True)
    (copied / "engine.whl").write_text("a wheel")
    unpacked = workdir.artifact()
    artifacts.lock_of(unpacked).unlink()  # that release left none
    cleaned = workdir.clean()
    assert set(cleaned.removed) == {str(run), str(hunt), str(copied)}
    assert [kept.path for kept in cleaned.kept] == [str(unpacked), f"{hunt}-keep"]
    assert workdir.artifact() == unpacked  # using it again is proof
    assert workdir.clean().removed == (str(unpacked),)


def test_a_live_run_stays_with_all_that_it_uses(workdir):
    used, unused = workdir.artifact("used.tar"), workdir.artifact("unused.tar")
    workdir.write(f"images/{KEY}.lock", f"images/{KEY}.sqsh", f"repos/{KEY}/stagectl.lock")
    workdir.run(
        "live", over=False, artifact=str(used / "lib"), image_file=f"{workdir.path}/images/{KEY}.sqsh"
    )
    assert workdir.clean().removed == (str(unused),)


def test_what_is_being_made_just_now_stays(workdir):
    workdir.write(f"builds/{KEY}/source/main.c")
    with locks.holding(workdir.path / f"builds/{KEY}/.lock", wait=True):
        assert workdir.clean().removed == ()
    assert len(workdir.clean().removed) == 1


@pytest.mark.parametrize("damaged", ["run.json", "stages/a/plan.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"version": 99}'])
@pytest.mark.parametrize("over", [True, False])
def test_a_damaged_run_affects_no_other(workdir, damaged, content, over):
    (workdir.run("damaged", over=over) / damaged).write_text(content)
    sound = workdir.run("sound")
    assert str(sound) in workdir.clean().removed


def as_another_user(folder, work):
    """Run `work` in the folder, with a uid that its modes bind. Root gives its own up in a child."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
    succeeded = False
    try:
        if os.getuid() == 0:
            os.setuid(folder.stat().st_uid)
        succeeded = work()
    finally:
        os._exit(0 if succeeded else 1)


@pytest.fixture
def open_workdir(workdir, monkeypatch):
    """One that lies where a user without privileges can reach it, which a test's own folder does not."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XDG_STATE_HOME", folder)
        yield Workdir(Path(folder, "scratch"))


def test_a_closed_folder_affects_only_itself_and_a_read_only_one_of_ours_goes(open_workdir):
    closed, ours = open_workdir.run("closed"), open_workdir.run("ours")
    open_workdir.write(f"builds/{KEY}/.lock")
    open_workdir.grow_old()
    if os.getuid() == 0:
        for path in (open_workdir.path.parent, *open_workdir.snapshot()):
            os.chown(path, 65534, -1)
    for path in (closed, open_workdir.path / "builds" / KEY):
        path.chmod(0)
    (ours / "stages/a/attempt-1").chmod(stat.S_IRUSR | stat.S_IXUSR)
    assert as_another_user(ours, lambda: cleaning.clean(open_workdir.cluster, DAY).removed == (str(ours),))
    assert list(closed.parent.iterdir()) == [closed]


def test_several_cleans_at_once_each_remove_their_share(workdir):
    fill_with_ours(workdir)
    for number in range(30):
        workdir.run(f"old-{number}")
    everything = workdir.clean(dry_run=True).removed
    with ThreadPoolExecutor(4) as pool:
        cleans = list(pool.map(lambda _: cleaning.clean(workdir.cluster, DAY), range(4)))
    assert sorted(path for cleaned in cleans for path in cleaned.removed) == sorted(everything)
    assert [cleaned.kept for cleaned in cleans] == [()] * 4
    assert not [path for path in workdir.path.glob("*/*") if path.is_dir()]


def test_a_removal_that_is_killed_leaves_nothing_that_looks_whole_and_the_next_finishes_it(
    workdir, monkeypatch
):
    def killed(path):
        raise KeyboardInterrupt

    entry = workdir.artifact()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "delete", killed)
        workdir.clean()
    assert not entry.exists() and list(entry.parent.iterdir())
    cleaning.clean(workdir.cluster, DAY)
    assert not list(entry.parent.iterdir())


@pytest.mark.soak
def test_a_real_run_with_a_build_is_cleaned_to_the_last_file(stagectl, tmp_path):
    """So a new file in either folder must be made known to `clean`."""
    history(tmp_path / "repo", {}, 1)
    write_stage(tmp_path)
    files.write_json(
        tmp_path / "site.yaml",
        {"version": 1, "name": "site", "scheduler": "local", "workdir": str(tmp_path / "work")},
    )
    stagectl("run", "stage.yaml", "--simulate", "--repo=repo", "--commit=main", "--cluster=site.yaml")
    cleaned = stagectl.json("clean", "--older-than=0.001s", "--cluster=site.yaml")
    assert [Path(path).parent.name for path in cleaned["removed"]] == ["builds", "runs"]
    assert not list(tmp_path.glob("work/[!.]*/*"))

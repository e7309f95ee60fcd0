"""stagectl overwrites or deletes only what it can prove that it made."""

import json

import pytest

from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.cluster import Cluster
from orchestrator.runs.folder import mirror, work
from orchestrator.runs.folder.work import WorkFolder
from orchestrator.service.ssh import records
from tests.studies.engine import SLOW, code, history, write_stage

STAMPS = {work.RUN: {"id": "nightly", "identity": "same"}, work.STUDY: {"asked": "same"}}
kinds = pytest.mark.parametrize("kind", work.KINDS, ids=["run", "study"])


def made(path, kind, **changes):
    kind.manifest.save(path, STAMPS[kind] | changes)
    return WorkFolder(path, kind)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def leave_text(path):
    path.write_text("mine")


def leave_json(path):
    path.write_text('{"version": 1}')


def leave_dangling_link(path):
    path.symlink_to(path.parent / "not-yet-there")


@kinds
@pytest.mark.parametrize("leave", [leave_text, leave_json, leave_dangling_link])
def test_a_folder_with_any_of_our_names_is_refused_in_every_role(tmp_path, kind, leave):
    source = made(tmp_path / "source", kind)
    for number, name in enumerate(work.OUR_NAMES):
        out = tmp_path / str(number)
        out.mkdir()
        leave(out / name)
        before = snapshot(out)
        with pytest.raises(UserError, match=name):
            WorkFolder(out, kind).holds("same")
        with pytest.raises(UserError, match=name):
            mirror.copy(source, out, "nightly")
        with pytest.raises(UserError, match=name):
            records.prepare(Cluster("far"), "nightly", out)
        assert snapshot(out) == before


@kinds
def test_other_work_of_either_kind_is_refused(tmp_path, kind):
    source = made(tmp_path / "source", kind)
    (other_kind,) = set(work.KINDS) - {kind}
    for other in (made(tmp_path / "a", other_kind), made(tmp_path / "b", kind, identity="x", asked="x")):
        with pytest.raises(UserError, match="left as it is"):
            WorkFolder(other.path, kind).holds("same")
        with pytest.raises(UserError, match="left as it is"):
            mirror.check(other.path, source, "nightly", "same")
    assert source.holds("same")
    assert not WorkFolder(tmp_path / "new", kind).holds("same")


@kinds
def test_the_copy_of_an_equal_command_under_another_id_is_refused(tmp_path, kind):
    copy = made(tmp_path / "out", kind)
    with pytest.raises(UserError, match="left as it is"):
        mirror.check(copy.path, WorkFolder(tmp_path / "weekly", kind), "weekly", "same")


def test_a_mirror_gains_and_loses_only_the_names_of_its_kind(tmp_path):
    source, out = made(tmp_path / "source", work.RUN), tmp_path / "out"
    formats.OUTAGE.save(source.path, {})
    mirror.copy(source, out, "nightly")
    assert formats.OUTAGE.exists(out)
    formats.OUTAGE.remove(source.path)
    for name in ("notes.txt", "progress.json"):
        (out / name).write_text("mine")
        (source.path / name).write_text("from a job")
    (source.path / "summary.md").write_text("the verdict")
    (out / "summary.md").symlink_to("notes.txt")
    mirror.copy(source, out, "nightly")
    assert not formats.OUTAGE.exists(out)
    assert (out / "notes.txt").read_text() == (out / "progress.json").read_text() == "mine"
    assert (out / "summary.md").read_text() == "the verdict"


@pytest.mark.soak
def test_a_hunt_writes_no_name_that_is_not_listed_and_keeps_the_users_files(stagectl, tmp_path):
    write_stage(tmp_path)
    _, commits = history(tmp_path / "repo", {1: {"src/loss": code(SLOW)}}, 2)
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    (out / "progress.json").write_text("mine")
    ends = ("--good", commits[0], "--bad", "main", "--max-runs", 2)
    command = ("bisect", "stage.yaml", "--repo", "repo", "--simulate", *ends, "--run-id", "h", "--out", out)
    assert "progress.json" in stagectl(*command, code=2).stderr
    assert stagectl.json("status", "--all")["runs"] == []
    (out / "progress.json").unlink()
    stagectl(*command, code=None)

    hunt = WorkFolder.at(tmp_path / "home/state/stagectl/runs/h")
    for folder in (hunt, WorkFolder.at(hunt.runs()[0].path)):
        visible = {path.name for path in folder.path.glob("[!.]*")}
        assert "report.css" in visible and visible <= set(folder.kind.names)
    assert json.loads((out / "result.json").read_text())["folder"] == str(hunt.path)
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("command", ["status", "watch", "cancel", "logs"])
def test_someone_elses_design_makes_no_study(stagectl, tmp_path, command):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/design.json").write_text('{"version": 1}')
    before = snapshot(tmp_path / "mine")
    stagectl(command, "mine", code=2)
    assert snapshot(tmp_path / "mine") == before


def test_the_copy_of_an_equal_hunt_over_other_commits_is_refused(tmp_path):
    """`--bad main` is the same command a week later, and another design."""
    monday = made(tmp_path / "monday", work.STUDY, line=["a"])
    friday = made(tmp_path / "friday", work.STUDY, line=["a", "b"])
    mirror.copy(monday, tmp_path / "out", "monday")
    before = snapshot(tmp_path / "out")
    with pytest.raises(UserError, match="left as it is"):
        mirror.copy(friday, tmp_path / "out", "friday")
    mirror.copy(monday, tmp_path / "out", "monday")
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("out", ["notes.txt", "notes.txt/out"])
def test_a_mirror_that_cannot_be_written_is_refused_beforehand(tmp_path, out):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not a folder that you can write in"):
        mirror.check(tmp_path / out, WorkFolder(tmp_path / "nightly", work.RUN), "nightly", "same")

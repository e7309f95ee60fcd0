"""Links that leave a model's folder, and links and FIFOs that a job leaves."""

import os

import pytest

from orchestrator import files
from orchestrator.engines import CLIENTS
from orchestrator.evidence import logs
from orchestrator.model import mounts
from orchestrator.model.mounts import Mount
from orchestrator.supervisor import links


def make(top, plain=(), **linked):
    for name in plain:
        files.write_text(top / name, "text")
    for name, target in linked.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).symlink_to(target)


def mounted(top, model, written=(), more=()):
    found = links.leaving([f"{top}/{model}"], [f"{top}/{name}" for name in written])
    given = [Mount.parse(f"{top}/{name}") for name in (model, *more)]
    return [mount.replace(f"{top}/", "") for mount in links.mounts_for(found, given)]


def test_a_snapshot_gets_its_blobs_in_one_mount_wherever_it_lies(tmp_path):
    snapshot = {"hub/snapshots/1/a": "../../blobs/a", "hub/snapshots/1/sub/b": "../../../blobs/b"}
    make(tmp_path, ["hub/blobs/a", "hub/blobs/b"], **snapshot, alias="hub/snapshots/1")
    assert mounted(tmp_path, "hub/snapshots/1", written=["hub"]) == ["hub/blobs:hub/blobs:ro"]
    assert mounted(tmp_path, "hub/snapshots/1", more=["hub"]) == []
    assert mounted(tmp_path, "alias") == [f"hub/blobs:{tmp_path.parent}/blobs:ro"]


def test_any_other_link_gets_its_file_alone_unless_a_job_could_have_aimed_it(tmp_path):
    linked = {"model/a": "../store/a", "model/own": "b", "model/broken": "../none", "model/c": "../store/c,d"}
    make(tmp_path, ["store/a", "store/c,d", "store/secret", "model/b"], **linked)
    assert mounted(tmp_path, "model") == ["store/a:store/a:ro"]
    assert mounted(tmp_path, "model", written=["model"]) == []
    assert mounted(tmp_path, "model", written=["store"]) == []
    make(tmp_path, **{"scratch/swapped": "../model"})
    assert mounted(tmp_path, "scratch/swapped", written=["scratch"]) == []


def test_no_link_covers_the_images_own_programs(tmp_path):
    make(tmp_path, **{"model/venv/bin/python": "/usr/bin/env", "model/usr": "/usr", "model/all": "/"})
    assert mounted(tmp_path, "model") == []


def test_a_mount_behind_a_link_comes_after_the_guards_that_would_cover_it(tmp_path):
    make(tmp_path, ["disk/a/b/c/me/work/cache/x"], **{"disk/me": "a/b/c/me", "disk/a/b/up": "/"})
    paths = ("disk", "disk/me/work/cache", "disk/a/b", "disk/a/b/up")
    given = [mounts.writable(f"{tmp_path}/{path}") for path in paths]
    guarded = mounts.guarded(given, [f"{tmp_path}/disk/me/work"], os.path.realpath)
    order = [Mount.parse(text).target for text in links.in_mounting_order(guarded, given)]
    for outer, inner in (("a/b/c/me/work", "me/work/cache"), ("a/b", "a/b/up")):
        assert order.index(f"{tmp_path}/disk/{outer}") < order.index(f"{tmp_path}/disk/{inner}")


@pytest.mark.parametrize("forged", [{"hub/blobs": "../keys"}, {"hub/blobs/a": "../../keys/a"}])
def test_a_forged_snapshot_mounts_nothing(tmp_path, forged):
    make(tmp_path, ["keys/a"], **forged, **{"hub/snapshots/1/a": "../../blobs/a"})
    assert mounted(tmp_path, "hub/snapshots/1", written=["hub"]) == []


@pytest.mark.parametrize("kind", ["link", "fifo", "folder"])
@pytest.mark.parametrize("client", [name for name in CLIENTS if CLIENTS[name].counts])
def test_what_is_no_regular_file_counts_as_absent(tmp_path, kind, client):
    path = tmp_path / "client" / CLIENTS[client].counts[0]
    make(tmp_path, ["secret", "client/other"])
    {"link": lambda: path.symlink_to("../secret"), "fifo": lambda: os.mkfifo(path), "folder": path.mkdir}[
        kind
    ]()
    assert (logs.size(path), list(logs.blocks(path))) == (0, [])
    with pytest.raises(FileNotFoundError):
        CLIENTS[client].read(path.parent, None)


def test_no_folder_on_the_way_may_be_a_link(tmp_path):
    make(tmp_path, ["keys/a", "run/real/a"], **{"run/swapped": "../keys"})
    with files.open_plain(tmp_path / "run/real/a", below=tmp_path / "run") as file:
        assert file.read() == b"text"
    with pytest.raises(FileNotFoundError):
        files.open_plain(tmp_path / "run/swapped/a", below=tmp_path / "run")

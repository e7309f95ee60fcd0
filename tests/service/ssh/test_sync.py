"""Folders over the wire."""

import errno
import io
from pathlib import Path

import pytest

from orchestrator.errors import InfrastructureError
from orchestrator.model import formats
from orchestrator.runs.folder import mirror
from orchestrator.runs.folder.work import WorkFolder
from orchestrator.service.ssh import sync
from orchestrator.service.ssh.wire import Closed, Wire


def carry(source, target, cut=None):
    """Returns how many bytes it took."""
    sent = io.BytesIO()
    stock = sync.stock(target, mirror.contents(target))
    sync.send(Wire(io.BytesIO(), sent), source, mirror.contents(source), stock)
    wire = Wire(io.BytesIO(sent.getvalue()[:cut]), io.BytesIO())
    with pytest.raises(Closed):
        while True:
            sync.take(wire, target, wire.receive())
    return sent.tell()


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "there").mkdir()
    return tmp_path / "there", tmp_path / "here"


def test_a_log_is_resumed_where_it_was_cut_and_sent_anew_if_it_was_rewritten(folders):
    there, here = folders
    (there / "rank.log").write_bytes(b"x" * 3_000_000)
    carry(there, here, cut=2_500_000)
    assert carry(there, here) < 1_000_000
    assert carry(there, here) == 0
    (there / "rank.log").write_bytes(b"y" * 3_000_001)
    carry(there, here)
    assert (here / "rank.log").read_bytes() == b"y" * 3_000_001


def test_no_cut_leaves_half_a_result(folders):
    there, here = folders
    (there / "result.json").write_text("{}" * 40)
    for cut in range(0, 330, 7):
        carry(there, here, cut)
        assert [path.read_text() for path in here.glob("*")] in ([], ["{}" * 40])


@pytest.mark.parametrize("name", ["../escape", "/tmp/escape"])
def test_no_name_leads_out_of_the_folder(tmp_path, name):
    with pytest.raises(InfrastructureError):
        sync.take(Wire(io.BytesIO(), io.BytesIO()), tmp_path, {"kind": "folder", "name": name})


def test_a_local_mirror_follows_no_link(folders, tmp_path):
    there, here = folders
    (tmp_path / "secret").write_text("secret")
    (there / "summary.md").symlink_to(tmp_path / "secret")
    (there / "stages").symlink_to(tmp_path)
    formats.RUN.save(there, {"id": "r", "identity": "x"})
    mirror.copy(WorkFolder.at(there), here, "r")
    assert [path.name for path in here.iterdir()] == ["run.json"]


def test_nothing_is_written_through_a_link_in_the_copy(folders, tmp_path):
    there, here = folders
    (tmp_path / "mine").write_text("mine")
    (there / "rank.log").write_text("theirs")
    here.mkdir()
    (here / "rank.log").symlink_to(tmp_path / "mine")
    (here / "up").symlink_to(tmp_path)
    carry(there, here)
    with pytest.raises(InfrastructureError):
        sync.take(Wire(io.BytesIO(), io.BytesIO()), here, {"kind": "link", "name": "up/mine", "target": "x"})
    assert ((tmp_path / "mine").read_text(), (here / "rank.log").read_text()) == ("mine", "theirs")


class FailingDisk(io.FileIO):
    def read(self, size=-1):
        raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize("fault", ["on opening", "on reading"])
def test_a_file_that_cannot_be_read_is_left_out_and_the_others_arrive(folders, monkeypatch, fault):
    """The fault is put in by hand, since no mode keeps root from reading."""
    there, here = folders
    for name in ("a.json", "core", "z.json"):
        (there / name).write_text(name)
    real_open = Path.open

    def faulty_open(path, *args, **options):
        if path != there / "core":
            return real_open(path, *args, **options)
        if fault == "on opening":
            raise PermissionError(errno.EACCES, "Permission denied")
        return FailingDisk(path)

    monkeypatch.setattr(Path, "open", faulty_open)
    carry(there, here)
    assert sorted(path.name for path in here.iterdir()) == ["a.json", "z.json"]
    assert sync.send(Wire(io.BytesIO(), io.BytesIO()), there, ["a.json", "core"], {}) == ["core"]

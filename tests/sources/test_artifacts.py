"""An artifact's file becomes a folder in the cache, and nothing of it lands outside."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.sources import artifacts
from tests.support import needs


def provide(file):
    return Path(artifacts.provide(str(file), Cluster("c", workdir=str(file.parent / "work"))))


def member(name, **attributes):
    info = tarfile.TarInfo(name)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info


def pack(file, *members, compression="gz"):
    with tarfile.open(file, f"w:{compression}") as archive:
        for info in members:
            archive.addfile(info, io.BytesIO(os.urandom(info.size)))
    return file


@pytest.mark.parametrize(
    ("compression", "tool"), [("", "tar"), ("gz", "gzip"), ("bz2", "bzip2"), ("xz", "xz")]
)
def test_an_archive_is_unpacked_whatever_its_name(tmp_path, compression, tool):
    needs.program(tool)
    link = member("lib/engine.so", type=tarfile.SYMTYPE, linkname="engine.so.1")
    file = pack(
        tmp_path / "-host:build", member("lib/engine.so.1", mode=0o4755), link, compression=compression
    )
    unpacked = provide(file) / "lib" / "engine.so"
    assert unpacked.is_symlink()
    assert unpacked.stat().st_mode & 0o7100 == 0o100  # executable, and not set-uid


def test_the_entry_can_be_read_as_any_new_folder_whatever_the_archive_says_of_its_top(tmp_path):
    entry = provide(
        pack(tmp_path / "build.tgz", member(".", type=tarfile.DIRTYPE, mode=0o500), member("./a"))
    )
    assert entry.stat().st_mode == entry.parent.stat().st_mode


@pytest.mark.parametrize("content", [b"PK\x03\x04 a wheel", b"", bytes(2048) + b"a disk image"])
def test_any_other_file_is_copied(tmp_path, content):
    (tmp_path / "engine.whl").write_bytes(content)
    assert (provide(tmp_path / "engine.whl") / "engine.whl").read_bytes() == content


@pytest.mark.parametrize("name", ["../../escaped", "link/escaped"])
def test_a_member_that_leads_outside_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TAR_OPTIONS", "--absolute-names")
    link = member("link", type=tarfile.SYMTYPE, linkname=str(tmp_path))
    with pytest.raises(UserError, match="cannot be unpacked"):
        provide(pack(tmp_path / "build.tgz", link, member(name)))
    assert not list(tmp_path.rglob("escaped"))


def test_a_member_with_an_absolute_name_stays_inside(tmp_path):
    entry = provide(pack(tmp_path / "build.tgz", member(str(tmp_path / "escaped"))))
    assert [path.is_relative_to(entry) for path in tmp_path.rglob("escaped")] == [True]


@pytest.mark.parametrize("kept_bytes", [40, 50_000])
def test_a_cut_archive_is_refused_and_leaves_no_folder(tmp_path, kept_bytes):
    file = pack(tmp_path / "build.tgz", member("large", size=100_000))
    os.truncate(file, kept_bytes)
    with pytest.raises(UserError, match="cannot be unpacked"):
        provide(file)
    assert not [path for path in (tmp_path / "work/artifacts").iterdir() if path.is_dir()]

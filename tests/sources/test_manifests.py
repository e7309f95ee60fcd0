"""An artifact is known by what it holds, and a cached one is checked against that."""

import os
import py_compile
import shutil
import tarfile
from pathlib import Path

import pytest

from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.sources import artifacts, digests


@pytest.fixture
def dist(tmp_path):
    (tmp_path / "tree/build").mkdir(parents=True)
    (tmp_path / "tree/build/kernel").write_text("fast")
    (folder := tmp_path / "tree/dist/lib").mkdir(parents=True)
    (folder / "engine.py").write_text("STEP = 10")
    (folder / "dangling").symlink_to("nowhere")
    (folder / "loop").symlink_to("loop")
    (folder / "above").symlink_to("../..")
    (folder / "kernels").symlink_to("../../build")
    os.mkfifo(folder / "pipe")
    return folder.parent


def rewrite(file, text):
    """Change a file, and keep its size and its time."""
    before = file.stat()
    file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def relink(link, target):
    link.unlink()
    link.symlink_to(target)


CHANGES = {
    "content": lambda lib: rewrite(lib / "engine.py", "STEP = 20"),
    "executable": lambda lib: (lib / "engine.py").chmod(0o755),
    "renamed": lambda lib: (lib / "engine.py").rename(lib / "other.py"),
    "added": lambda lib: (lib / ".hidden").touch(),
    "link": lambda lib: relink(lib / "dangling", "elsewhere"),
    "behind a link": lambda lib: rewrite(lib / "kernels/kernel", "slow"),
    "bytecode that ignores its source": lambda lib: py_compile.compile(
        lib / "engine.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_gives_another_digest(dist, change):
    before = artifacts.digest_of(dist)
    CHANGES[change](dist / "lib")
    assert artifacts.digest_of(dist) != before


def test_times_places_and_cached_bytecode_do_not_count(dist, tmp_path):
    before = artifacts.digest_of(dist)
    os.utime(dist / "lib/engine.py", (0, 0))
    py_compile.compile(dist / "lib/engine.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    assert (dist / "lib/__pycache__").is_dir()
    assert artifacts.digest_of(dist.parent.rename(tmp_path / "moved") / "dist") == before


def test_no_model_is_read_and_an_unchanged_file_only_once(dist, monkeypatch):
    read = []
    monkeypatch.setattr(digests, "file_digest", lambda path: read.append(path.name) or "0")
    (dist.parent / "dataset").write_text("known by name")
    (dist / "dataset").symlink_to(dist.parent / "dataset")
    with (dist.parent / "weights").open("wb") as sparse:
        sparse.truncate(5 << 30)
    (dist / "weights").symlink_to("../weights")
    assert artifacts.digest_of(dist) == artifacts.digest_of(dist)
    assert sorted(read) == ["engine.py", "kernel"]


def test_a_built_artifact_that_links_into_its_checkout_notices_a_purge_there(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/engine.so").touch()
    (tmp_path / "artifact").mkdir()
    (tmp_path / "artifact/engine.so").symlink_to(tmp_path / "source/engine.so")
    before = artifacts.digest_of(tmp_path / "artifact")
    (tmp_path / "source/engine.so").unlink()
    assert artifacts.digest_of(tmp_path / "artifact") != before


@pytest.fixture
def unpack(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/engine.py").write_text("STEP = 10")
    (tmp_path / "lib/dangling").symlink_to("nowhere")
    with tarfile.open(tmp_path / "build.tar", "w") as archive:
        archive.add(tmp_path / "lib", "lib")
    cluster = Cluster("c", workdir=str(tmp_path / "work"))
    return lambda: Path(artifacts.provide(str(tmp_path / "build.tar"), cluster))


@pytest.mark.parametrize("change", ["content", "executable", "renamed", "added", "link"])
def test_a_damaged_entry_of_the_cache_is_mended(unpack, change):
    entry = unpack()
    before = artifacts.digest_of(entry)
    CHANGES[change](entry / "lib")
    assert artifacts.digest_of(unpack()) == before
    assert sorted(path.name for path in (entry / "lib").iterdir()) == ["dangling", "engine.py"]


def test_an_entry_without_a_manifest_is_unpacked_again(unpack):
    entry = unpack()
    (manifest,) = entry.parent.glob(".*.json")
    manifest.unlink()
    shutil.rmtree(entry / "lib")
    assert (unpack() / "lib/engine.py").exists()


def test_a_damaged_entry_is_refused_where_its_archive_is_not_at_hand(unpack):
    entry = unpack()
    (entry / "lib/engine.py").unlink()
    with pytest.raises(UserError, match="no longer whole"):
        artifacts.digest_of(entry)

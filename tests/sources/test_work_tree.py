"""Without a commit, the tracked files are measured as they are."""

import os

import pytest

from orchestrator.errors import UserError
from orchestrator.sources import check_out, identify
from tests.sources.repos import Repo
from tests.support import needs


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "a repo")
    names = ("edited", "staged", "gone", "tool", "link", "folder/file", "assumed", "skipped", "sparse")
    repo.commit({**dict.fromkeys(names, "old\n"), "blob": b"\0old", ".gitignore": "*.o\n"})
    return repo


def only_reading(repo):
    before = repo.snapshot()
    try:
        return identify(repo.path, None)
    finally:
        assert repo.snapshot() == before


def test_a_clean_tree_is_its_head_and_lists_what_is_untracked(repo):
    (repo.path / "notes").mkdir()
    for name in ("notes/a", "folder/new", "ignored.o"):
        (repo.path / name).write_text("x")
    os.utime(repo.path / "edited", (1, 1))
    source = only_reading(repo)
    assert (source.tree, source.patches) == (repo.git("rev-parse", "HEAD^{tree}"), ())
    assert (source.uncommitted, source.untracked) == (False, ("folder/new", "notes/"))


def test_every_kind_of_edit_reaches_the_checkout(repo, tmp_path):
    for name in ("staged", "added", "intended"):
        (repo.path / name).write_text("staged\n")
    repo.git("add", "staged", "added")
    repo.git("add", "--intent-to-add", "intended")
    repo.git("update-index", "--assume-unchanged", "assumed")
    repo.git("update-index", "--skip-worktree", "skipped", "sparse")
    repo.git("update-index", "--split-index")
    for name in ("gone", "link", "sparse", "folder/file"):
        (repo.path / name).unlink()
    (repo.path / "link").symlink_to("edited")
    (repo.path / "tool").chmod(0o755)
    for name in ("edited", "added", "assumed", "skipped", "blob"):
        (repo.path / name).write_bytes(b"\0new" if name == "blob" else b"caf\xe9\r\n")
    source = only_reading(repo)
    assert (source.uncommitted, source.commit) == (True, repo.git("rev-parse", "HEAD"))
    assert not identify(repo.path, "HEAD").uncommitted

    check_out(source, tmp_path / "copy")
    assert identify(tmp_path / "copy", None).tree == source.tree
    repo.git("update-index", "--no-assume-unchanged", "assumed")
    repo.git("update-index", "--no-skip-worktree", "skipped")
    repo.commit({})
    assert source.tree == repo.git("rev-parse", "HEAD^{tree}")


def test_a_patch_follows_the_edits(repo, tmp_path):
    patch = repo.patch({"staged": "patched\n"})
    (repo.path / "edited").write_text("new\n")
    source = identify(repo.path, None, [patch])
    assert len(source.patches) == 2
    assert source.tree == repo.git("rev-parse", repo.commit({"staged": "patched\n"}) + "^{tree}")


@pytest.mark.parametrize(
    "options", [["--bare"], ["--no-checkout"], ["--sparse"], ["-c", "core.autocrlf=true"]]
)
def test_a_fresh_clone_has_no_edits(repo, tmp_path, options):
    clone = Repo(tmp_path / "clone", [*options, repo.path])
    for path in clone.path.glob("edited"):
        os.utime(path, (1, 1))
    assert not only_reading(clone).uncommitted


def test_a_linked_work_tree_has_its_own_edits(repo, tmp_path):
    repo.git("worktree", "add", tmp_path / "linked")
    (tmp_path / "linked/edited").write_text("new\n")
    assert identify(tmp_path / "linked/folder", None).uncommitted
    assert not identify(repo.path, None).uncommitted


def test_edits_in_a_submodule_are_refused_until_they_are_committed_there(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit({"code": "old"})
    repo.git("submodule", "add", library.path, "lib")
    repo.commit({})
    (repo.path / "lib/notes").write_text("x")
    os.utime(repo.path / "lib/code", (1, 1))
    assert only_reading(repo).untracked == ("lib/notes",)
    (repo.path / "lib/code").write_text("new")
    with pytest.raises(UserError, match="lib: error: this submodule has uncommitted edits"):
        only_reading(repo)
    repo.git("-C", "lib", "commit", "-am", "edit")
    check_out(only_reading(repo), tmp_path / "copy")
    assert (tmp_path / "copy/lib/code").read_text() == "new"
    assert not identify(tmp_path / "copy", None).uncommitted


def test_an_edited_lfs_file_is_refused_until_it_is_staged(repo, tmp_path):
    needs.program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.cubin")
    repo.commit({"kernel.cubin": b"\0old"})
    os.utime(repo.path / "kernel.cubin", (1, 1))
    assert not only_reading(repo).uncommitted
    (repo.path / "kernel.cubin").write_bytes(b"\0new")
    with pytest.raises(UserError, match=r"kernel.cubin: error: .* not staged"):
        only_reading(repo)
    repo.git("add", "kernel.cubin")
    check_out(only_reading(repo), tmp_path / "copy")
    assert (tmp_path / "copy/kernel.cubin").read_bytes() == b"\0new"

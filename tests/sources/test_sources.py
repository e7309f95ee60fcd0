import hashlib
import shutil

import pytest

from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.stage import Source
from orchestrator.sources import Repository, check_out, identify
from orchestrator.sources.patches import read_patch
from tests.sources.repos import Repo
from tests.support import needs

LINES = "".join(f"line {n}\n" for n in range(20))
FIXED = LINES.replace("line 10", "fixed")


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "a repo")
    repo.commit({"src/code": LINES})
    return repo


def test_identity_is_what_git_says_of_the_same_change_committed(repo):
    patch = repo.patch({"src/code": FIXED, "blob": b"\0\xff", "latin": b"caf\xe9\r\n"})
    source = identify(repo.path / "src", "main", [patch])
    base = repo.git("rev-parse", "HEAD")
    repo.git("apply", patch)
    repo.commit({})
    diff = (repo.git("diff", "--binary", "--full-index", "HEAD~", "HEAD") + "\n").encode(
        errors="surrogateescape"
    )
    assert (source.repo, source.commit) == (str(repo.path), base)
    assert source.tree == repo.git("rev-parse", "HEAD^{tree}")
    assert source.patch_id == repo.git("patch-id", "--stable", stdin=diff).split()[0]
    assert source.diff_sha256 == hashlib.sha256(diff).hexdigest()


def test_the_repository_is_only_read_and_no_hook_runs(repo, tmp_path, monkeypatch):
    patch = repo.patch({"src/code": FIXED})
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        (repo.path / ".git/hooks" / hook).write_text(f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
        (repo.path / ".git/hooks" / hook).chmod(0o755)
    (tmp_path / "gitconfig").write_text(f'[core]\nhooksPath = "{repo.path}/.git/hooks"\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
    (repo.path / "src/code").write_text("unsaved work")
    before = repo.snapshot()
    check_out(identify(repo.path, "HEAD", [patch]), tmp_path / "copy")
    assert (tmp_path / "copy/src/code").read_text() == FIXED
    assert repo.snapshot() == before
    assert not (tmp_path / "hooked").exists()


def test_a_stored_source_gives_the_same_bytes_and_outlives_the_repository(repo, tmp_path):
    formats.STAGE.save(tmp_path, identify(repo.path, "HEAD", [repo.patch({"latin": b"caf\xe9\r\n"})]))
    source = formats.STAGE.load(Source, tmp_path)
    check_out(source, tmp_path / "copy")
    shutil.rmtree(repo.path)
    assert (tmp_path / "copy/latin").read_bytes() == b"caf\xe9\r\n"
    assert identify(tmp_path / "copy", "HEAD~").commit == source.commit


def test_a_merge_of_ancestry_only_is_the_same_tree(repo):
    repo.git("checkout", "-b", "other")
    repo.commit({"other": "x"})
    repo.git("checkout", "main")
    before = identify(repo.path, repo.commit({"mine": "y"}))
    repo.git("merge", "-s", "ours", "other", "-m", "ancestry")
    after = identify(repo.path, "HEAD")
    assert after.commit != before.commit
    assert after.tree == before.tree
    assert Repository(repo.path).difference(before, after).files == ()
    assert [c.subject for c in Repository(repo.path).first_parents("HEAD")] == [
        "change",
        "change",
        "ancestry",
    ]


@pytest.mark.parametrize(
    ("code", "fit"),
    [
        (LINES, "applied"),
        (LINES.replace("line 8", "nearby"), "applied"),
        (FIXED, "contained"),
        (FIXED.replace("line 8", "nearby"), "contained"),
        (LINES.replace("line 10", "other"), "conflict"),
    ],
    ids=["clean", "merged", "contained", "contained-then-changed", "conflict"],
)
def test_a_patch_is_carried_where_it_fits(repo, tmp_path, code, fit):
    patch = read_patch(repo.patch({"src/code": FIXED}))
    source, carried = Repository(repo.path).carry(repo.commit({"src/code": code}), [patch])
    assert [item.fit for item in carried] == [fit]
    check_out(source, tmp_path / "copy")
    assert (tmp_path / "copy/src/code").read_text() == code.replace("line 10", "fixed")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.rstrip("\n").encode(),
    ],
)
def test_a_patch_gives_one_tree_however_it_was_saved(repo, tmp_path, save):
    patch = repo.patch({"src/code": FIXED})
    (tmp_path / "saved").write_bytes(save(patch.read_text()))
    assert identify(repo.path, "HEAD", [tmp_path / "saved"]) == identify(repo.path, "HEAD", [patch])


@pytest.mark.parametrize("rev", ["nothing", "--all", "HEAD^{tree}", "^HEAD", "HEAD..HEAD", ""])
def test_a_bad_revision_is_refused(repo, rev):
    with pytest.raises(UserError, match="names no single commit"):
        identify(repo.path, rev)


def test_a_bad_patch_or_folder_is_refused(repo, tmp_path):
    patch = repo.patch({"src/code": FIXED})
    with pytest.raises(UserError, match=r"change.patch: error: the patch does not apply.*src/code"):
        identify(repo.path, repo.commit({"src/code": "other\n"}), [patch])
    with pytest.raises(UserError, match="holds no patch"):
        identify(repo.path, "HEAD", [repo.path / "src/code"])
    with pytest.raises(UserError, match="not a usable git repository"):
        identify(tmp_path / "absent", "HEAD")


@pytest.mark.parametrize("options", [["--bare"], ["--depth=1"], ["--shared"], ["--filter=blob:none"]])
def test_any_kind_of_clone_serves(repo, tmp_path, options):
    patch = repo.patch({"src/code": FIXED})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.commit({"more": "x"})
    url = repo.path if options == ["--shared"] else repo.path.as_uri()
    clone = Repo(tmp_path / "clone", ["--no-checkout", *options, url])
    check_out(identify(clone.path, "HEAD", [patch]), tmp_path / "copy")
    assert (tmp_path / "copy/src/code").read_text() == FIXED
    assert not (tmp_path / "copy/.git/objects/info/alternates").exists()


def test_submodules_are_at_the_commit_that_the_source_names(repo, tmp_path, monkeypatch):
    inner, library = Repo(tmp_path / "inner"), Repo(tmp_path / "library")
    inner.commit({"deep": "deep"})
    library.git("submodule", "add", inner.path, "inner")
    library.commit({"version": "1"})
    repo.git("submodule", "add", library.path, "third party/library")
    repo.git("submodule", "update", "--init", "--recursive")
    old = repo.commit({})
    library.commit({"version": "2"})
    repo.git("submodule", "update", "--remote")
    repo.commit({})
    uninitialised = Repo(tmp_path / "clone", [repo.path])
    check_out(identify(repo.path, old), tmp_path / "local")
    (tmp_path / "gitconfig").write_text('[protocol "file"]\nallow = always\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    check_out(identify(uninitialised.path, old), tmp_path / "fetched")
    for copy in ("local", "fetched"):
        assert (tmp_path / copy / "third party/library/version").read_text() == "1"
        assert (tmp_path / copy / "third party/library/inner/deep").read_text() == "deep"


def test_lfs_files_come_from_the_repository_or_its_remote(repo, tmp_path):
    needs.program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.cubin")
    old = repo.commit({"kernel.cubin": b"\0old"})
    repo.commit({"kernel.cubin": b"\0new"})
    unfetched = Repo(tmp_path / "clone", [repo.path.as_uri()])
    for name, origin in (("local", repo), ("fetched", unfetched)):
        before = origin.snapshot()
        check_out(identify(origin.path, old), tmp_path / name)
        assert (tmp_path / name / "kernel.cubin").read_bytes() == b"\0old"
        assert origin.snapshot() == before


@pytest.fixture
def lfs_patch(repo):
    """A patch that changes a file in Git LFS. The repository's remote cannot be reached."""
    needs.program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.cubin")
    repo.commit({"kernel.cubin": b"\0old"})
    repo.git("remote", "add", "origin", (repo.path.parent / "absent").as_uri())
    return repo.patch({"kernel.cubin": b"\0patched"})


def test_a_patched_lfs_file_has_its_new_content_and_head_is_the_patched_tree(repo, lfs_patch, tmp_path):
    source = identify(repo.path, "HEAD", [lfs_patch])
    check_out(source, tmp_path / "copy")
    assert (tmp_path / "copy/kernel.cubin").read_bytes() == b"\0patched"
    assert identify(tmp_path / "copy", "HEAD").tree == source.tree
    assert [path for path in repo.path.rglob("*") if path.is_file() and path.stat().st_nlink > 1] == []


def test_an_lfs_file_that_nobody_has_is_an_error_and_not_a_pointer(repo, lfs_patch, tmp_path):
    next(repo.path.rglob(hashlib.sha256(b"\0patched").hexdigest())).unlink()
    with pytest.raises(UserError, match="git lfs failed"):
        check_out(identify(repo.path, "HEAD", [lfs_patch]), tmp_path / "copy")


def test_lfs_files_without_git_lfs_say_what_to_install(repo, tmp_path, monkeypatch):
    repo.commit({".gitattributes": "*.cubin filter=lfs\n", "kernel.cubin": "a pointer"})
    (tmp_path / "bin").mkdir()
    for tool in ("git", "git-upload-pack"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(UserError, match="install git-lfs"):
        check_out(identify(repo.path, "HEAD"), tmp_path / "copy")


def test_a_patch_that_is_marked_as_utf16_and_is_not_names_the_line(tmp_path):
    (tmp_path / "fix.patch").write_bytes("diff --git a/x b/x\n+".encode("utf-16") + b"\x00\xdc\n\x00")
    with pytest.raises(UserError, match=r"fix.patch:2: error: the patch is marked as UTF-16"):
        read_patch(tmp_path / "fix.patch")

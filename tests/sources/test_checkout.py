"""What a build finds in its checkout, and whose fault it is when there is none."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.errors import InfrastructureError, UserError
from orchestrator.sources import check_out, identify
from orchestrator.sources.git import Git
from tests.sources.repos import Repo
from tests.support import needs
from tests.support.postgres import free_port


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit({"code": "old\n"})
    return repo


@pytest.fixture
def lfs_repo(repo):
    """Its one LFS file is not in its store."""
    needs.program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.cubin")
    repo.commit({"kernel.cubin": b"\0"})
    next(repo.path.rglob(hashlib.sha256(b"\0").hexdigest())).unlink()
    return repo


class Failing(BaseHTTPRequestHandler):
    """Answers with the status that begins the path, or for 0 not at all."""

    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if status := int(self.path.split("/")[1]):
            self.send_error(status)

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def url_of(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "gitconfig").write_text('[lfs "transfer"]\nmaxretries = 1\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield (
            lambda status: (
                f"http://127.0.0.1:{free_port() if status is None else server.server_port}/{status}"
            )
        )
        server.shutdown()


def pin(repo, url):
    repo.commit({".gitmodules": f'[submodule "lib"]\npath = lib\nurl = {url}\n'})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    repo.git("commit", "-m", "Pin the library")


def failure(repo, tmp_path):
    with pytest.raises(UserError) as raised:
        check_out(identify(repo.path, "HEAD"), tmp_path / "copy")
    return raised.value


def test_head_is_the_patched_tree_and_the_same_commit_each_time(repo, tmp_path, monkeypatch):
    source = identify(repo.path, "HEAD", [repo.patch({"code": "new\n"})])
    heads = set()
    for name, date in (("first", "2020-01-01T00:00:00"), ("second", "2021-01-01T00:00:00")):
        monkeypatch.setenv("GIT_AUTHOR_NAME", name)
        monkeypatch.setenv("GIT_COMMITTER_DATE", date)
        check_out(source, tmp_path / name)
        git = Git(tmp_path / name)
        assert git("rev-parse", "HEAD^{tree}", "HEAD~").split() == [source.tree, source.commit]
        assert git("status", "--porcelain") == git("for-each-ref") == ""
        heads.add(git("rev-parse", "HEAD"))
    assert len(heads) == 1
    assert [path for path in repo.path.rglob("*") if path.is_file() and path.stat().st_nlink > 1] == []


def test_without_history_two_commits_of_one_tree_look_the_same(repo, tmp_path):
    repo.git("tag", "v1")
    patched = identify(repo.path, "HEAD", [repo.patch({"code": "new\n"})])
    committed = identify(repo.path, repo.commit({"code": "new\n"}))
    logs = set()
    for name, source in (("patched", patched), ("committed", committed)):
        check_out(source, tmp_path / name, history=False)
        logs.add(Git(tmp_path / name)("log", "--all", "--format=%T %H"))
    (log,) = logs
    assert log.split()[::2] == [patched.tree]


ANSWERS = [(None, True), (0, True), (503, True), (429, True), (404, False), (403, False)]


@pytest.mark.parametrize(("status", "is_network"), ANSWERS)
def test_only_a_network_fault_of_a_submodule_is_the_infrastructures(
    repo, url_of, tmp_path, status, is_network
):
    pin(repo, f"{url_of(status)}/library")
    error = failure(repo, tmp_path)
    assert isinstance(error, InfrastructureError) == is_network, error


@pytest.mark.parametrize(("status", "is_network"), ANSWERS)
def test_only_a_network_fault_of_lfs_is_the_infrastructures(lfs_repo, url_of, tmp_path, status, is_network):
    lfs_repo.git("config", "lfs.url", f"{url_of(status)}/lfs")
    error = failure(lfs_repo, tmp_path)
    assert isinstance(error, InfrastructureError) == is_network, error


def test_a_commit_that_a_submodule_lacks_is_no_network_fault(repo, tmp_path, monkeypatch):
    library = Repo(tmp_path / "library")
    library.commit({"code": "x"})
    pin(repo, library.path.as_uri())
    (tmp_path / "gitconfig").write_text('[protocol "file"]\nallow = always\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    assert not isinstance(failure(repo, tmp_path), InfrastructureError)


@pytest.mark.parametrize(
    "setting", ["", "fetchexclude = *", "fetchinclude = other", "skipdownloaderrors = true"]
)
def test_no_setting_lets_a_missing_lfs_file_pass(lfs_repo, tmp_path, setting):
    lfs_repo.commit({".lfsconfig": f"[lfs]\n{setting}\n"})
    for stored in lfs_repo.path.rglob(hashlib.sha256(b"\0").hexdigest()):
        stored.unlink()
    assert not isinstance(failure(lfs_repo, tmp_path), InfrastructureError)

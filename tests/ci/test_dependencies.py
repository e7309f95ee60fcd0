"""The git token reaches the repository and the submodules that the target branch names, and nothing else."""

import shutil

import pytest

from orchestrator.ci.bare_clone import BareClone, git_credentials
from orchestrator.ci.dependencies import DependencyFetcher
from orchestrator.errors import Exit, UserError
from orchestrator.sources import check_out, identify
from tests.ci.gitserver import TOKEN, USER, GitServer
from tests.sources.repos import Repo
from tests.support import needs


@pytest.fixture
def forge(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))
    with GitServer(tmp_path / "forge") as server:
        yield server


def repository(forge, name, files=None):
    repo = Repo(forge.root / name)
    repo.commit(files or {"code": f"of {name}"})
    return repo


def with_large_file(repo, content):
    needs.program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.cubin")
    repo.commit({"kernel.cubin": content})


def pin(repo, path, url, inner):
    """Commit `inner`'s head as a submodule."""
    repo.git("config", "-f", ".gitmodules", f"submodule.{path}.path", path)
    repo.git("config", "-f", ".gitmodules", f"submodule.{path}.url", url)
    (repo.path / path).mkdir(exist_ok=True)
    repo.git("add", ".gitmodules")
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{inner.git('rev-parse', 'HEAD')},{path}")
    repo.git("commit", "-m", "Pin it")


@pytest.fixture
def repo(forge):
    return repository(forge, "repo")


@pytest.fixture
def build(forge, repo, tmp_path):
    """Fetches the repository's HEAD as CI does, and checks it out as a run does, with no server left."""

    def checked_out(url=None):
        url = url or f"{forge.url}/repo"
        clone = BareClone(tmp_path / "clone", url, git_credentials(url, USER, TOKEN))
        repo.git("update-ref", "refs/pull/1/head", "HEAD")
        target, head = clone.fetch("refs/heads/main", "refs/pull/1/head")
        DependencyFetcher(clone, target).fetch(head)
        shutil.move(forge.root, tmp_path / "gone")
        check_out(identify(clone.folder, head), tmp_path / "source")
        return tmp_path / "source"

    return checked_out


def test_the_targets_private_submodules_and_large_files_arrive(forge, repo, build, tmp_path):
    inner, library = repository(forge, "inner"), repository(forge, "library")
    with_large_file(library, "large, of the library")
    pin(library, "inner", f"{forge.url}/inner.git", inner)
    with_large_file(repo, "large")
    pin(repo, "lib", "../library", library)
    repo.git("checkout", "--detach")
    library.commit({"code": "moved on"})
    pin(repo, "lib", "../library.git", library)
    source = build()
    names = ("kernel.cubin", "lib/code", "lib/kernel.cubin", "lib/inner/code")
    contents = [(source / name).read_text() for name in names]
    assert contents == ["large", "moved on", "large, of the library", "of inner"]
    written = [path for top in (source, tmp_path / "clone") for path in top.rglob("*") if path.is_file()]
    assert [
        path for path in written if b"Basic " in path.read_bytes() or TOKEN.encode() in path.read_bytes()
    ] == []


def test_a_pull_request_adds_a_public_submodule_without_the_token(forge, repo, build):
    forge.public.add("open")
    repo.git("checkout", "--detach")
    pin(repo, "lib", "../open", repository(forge, "open"))
    assert (build() / "lib/code").read_text() == "of open"
    assert forge.got_token == {"repo"}


@pytest.mark.parametrize(
    "url",
    [
        "{url}/repo-private",
        "../repo-private",
        "{url}/repo/../repo-private",
        "{url}/repo/%2e%2e/repo-private",
        "{url}/repo/..%2frepo-private",
        "{url}/moved",
        "{root}/repo-private",
        "file://{root}/repo-private",
    ],
)
def test_a_pull_request_cannot_read_another_repository(forge, repo, build, tmp_path, url):
    """Nor through the logins that the CI's user has of its own."""
    (tmp_path / ".netrc").write_text(f"machine 127.0.0.1 login {USER} password {TOKEN}\n")
    (tmp_path / ".git-credentials").write_text(forge.url.replace("//", f"//{USER}:{TOKEN}@"))
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
    forge.redirects["moved"] = f"{forge.url}/repo-private"
    repo.git("checkout", "--detach")
    pin(repo, "lib", url.format(url=forge.url, root=forge.root), repository(forge, "repo-private"))
    with pytest.raises(UserError, match="does not name its address") as refused:
        build()
    assert (refused.value.exit_code, forge.got_token) == (Exit.BAD_INPUT, {"repo"})


@pytest.mark.parametrize("where", ["its address", "within it"])
def test_a_named_submodule_is_no_way_in(forge, repo, build, where):
    library, private = repository(forge, "library"), repository(forge, "private")
    pin(repo, "lib", "../library", library)
    repo.git("checkout", "--detach")
    if where == "its address":
        pin(repo, "lib", "../private", private)
    else:
        pin(library, "inner", "../private", private)
        pin(repo, "lib", "../library", library)
    with pytest.raises(UserError, match="does not name its address"):
        build()
    assert "private" not in forge.got_token


def test_a_pull_request_cannot_name_another_server_of_large_files(forge, repo, build):
    private = repository(forge, "private")
    with_large_file(private, "a secret")
    repo.git("checkout", "--detach")
    files = {name: private.git("show", f"HEAD:{name}") + "\n" for name in ("kernel.cubin", ".gitattributes")}
    config = f"[lfs]\nurl = {forge.url}/private.git/info/lfs\n"
    repo.commit(files | {".lfsconfig": config})
    with pytest.raises(UserError, match="Git LFS cannot be fetched"):
        build()
    assert forge.got_token == {"repo"}


@pytest.mark.parametrize("is_public", [True, False])
def test_the_token_follows_no_redirect(forge, repo, build, is_public):
    with GitServer(forge.root) as other:
        other.public = {"library"} if is_public else set()
        forge.redirects["old.git"] = f"{other.url}/library"
        pin(repo, "lib", "../old.git", repository(forge, "library"))
        if is_public:
            assert (build() / "lib/code").exists()
        else:
            with pytest.raises(UserError, match="does not get the token"):
                build()
    assert not other.got_token


def test_an_address_may_lack_its_suffix_where_the_forge_redirects_to_that(forge, build):
    forge.redirects["repo"] = f"{forge.url}/repo.git"
    assert (build() / "code").exists()


def test_the_token_stays_on_its_host(forge, repo, build):
    with GitServer(forge.root) as other:
        other.public.add("library")
        pin(repo, "lib", f"{other.url}/library", repository(forge, "library"))
        assert (build() / "lib/code").exists()
    assert not other.got_token

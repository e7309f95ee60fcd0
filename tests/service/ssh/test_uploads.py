"""What goes out with a run: commits, patches, artifacts, and stagectl itself."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest

from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Source
from orchestrator.service.ssh import boot, uploads
from orchestrator.service.ssh.link import LoginNode
from tests.sources.repos import Repo
from tests.studies.engine import SLOW, code, history, write_stage
from tests.support import needs

WHERE = ("--simulate", "--cluster", "far.yaml")


def git(*args):
    options = ("-c", "protocol.file.allow=always")
    return subprocess.run(["git", *options, *args], check=True, capture_output=True, text=True).stdout.strip()


def setup_log(out):
    return (out / "stages/small/attempt-1/case-1/logs/setup.0.log").read_text()


@pytest.mark.soak
def test_the_only_clone_gives_its_commit_with_a_patch_a_submodule_and_a_large_file(laptop, site, tmp_path):
    needs.program("git-lfs")
    inner, repo = Repo(tmp_path / "inner"), Repo(tmp_path / "repo")
    inner.commit({"kernel": "kernel\n"})
    repo.commit({"engine": "main\n"})
    git("-C", tmp_path / "repo", "submodule", "add", tmp_path / "inner", "third")
    oid = hashlib.sha256(b"large\n").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 6\n"
    repo.commit({"engine": "pull request\n", "cubin": pointer, ".gitattributes": "cubin filter=lfs\n"})
    (stored := tmp_path / "repo/.git/lfs/objects" / oid[:2] / oid[2:4]).mkdir(parents=True, exist_ok=True)
    (stored / oid).write_text("large\n")
    (stored / f"{oid[:-4]}0000").write_text("of another branch")
    repo.git("remote", "add", "origin", "https://bot:hunter2@forge.example.com/engine.git")
    shutil.rmtree(tmp_path / "inner")
    (tmp_path / "repo/engine").write_text("patched\n")
    repo.git("diff", f"--output={tmp_path / 'fix.patch'}")
    site.stage(
        build='cat engine third/kernel cubin >"$STAGECTL_ARTIFACT/all"', setup='cat "$STAGECTL_ARTIFACT/all"'
    )
    source = ("--repo", "repo", "--commit", "HEAD", "--patch", "fix.patch")
    laptop("run", "stage.yaml", *WHERE, *source, "--out", "out")
    assert setup_log(tmp_path / "out") == "patched\nkernel\nlarge\n"
    plan = (site.attempts()[0].parent / "plan.json").read_text()
    (store,) = site.workdir.glob("repos/*")
    assert [path.name for path in store.glob("lfs/objects/*/*/*")] == [oid]
    assert str(store) in plan and str(tmp_path / "repo") not in plan
    assert git("-C", store, "config", "remote.origin.url") == "https://forge.example.com/engine.git"


@pytest.mark.soak
def test_a_local_artifact_arrives_whole(laptop, site, tmp_path):
    (build := tmp_path / "build" / "lib").mkdir(parents=True)
    (build / "tool.1").write_text("#!/bin/sh\necho it runs\n")
    (build / "tool.1").chmod(0o755)
    (build / "tool").symlink_to("tool.1")
    with tarfile.open(tmp_path / "build.tar", "w") as tar:
        tar.add(build, "lib")
    site.stage(setup='"$STAGECTL_ARTIFACT/lib/tool"; readlink "$STAGECTL_ARTIFACT/lib/tool"')
    command = ("run", "stage.yaml", *WHERE, "--artifact", "build.tar", "--out", "out")
    laptop(*command)
    assert setup_log(tmp_path / "out") == "it runs\ntool.1\n"
    site.new_machine()
    laptop(*command)
    assert len(site.attempts()) == len(list(site.workdir.glob("artifacts/[!.]*"))) == 1


@pytest.mark.soak
def test_a_script_from_beside_the_stage_runs_from_its_copy(laptop, site, tmp_path):
    (tmp_path / "check.sh").write_text('#!/bin/sh\necho "$0"\n')
    site.stage(precheck="./check.sh")
    laptop("run", "stage.yaml", *WHERE, "--out", "out")
    log = next(site.attempts()[0].glob("case-1/logs/precheck-*.0.log"))
    assert log.read_text().startswith(str(site.workdir))


@pytest.mark.soak
def test_an_experiment_from_a_shallow_bare_mirror(laptop, site, tmp_path):
    _, commits = history(tmp_path / "repo", {2: {"src/loss": code(SLOW)}}, 3)
    git("clone", "--bare", "--depth=2", f"file://{tmp_path}/repo", tmp_path / "mirror")
    shutil.rmtree(tmp_path / "repo")
    write_stage(tmp_path)
    arms = {"control": {"commit": commits[1]}, "treatment": {"commit": commits[2]}}
    experiment = {"version": 1, "name": "e", "stage": "stage.yaml", "only_changes": ["*"], **arms}
    (tmp_path / "e.yaml").write_text(json.dumps(experiment))
    command = ("experiment", "run", "e.yaml", "--repo=mirror", *WHERE, "--run-id=e1", "--out=out")
    result = laptop.json(*command, "--tag=t", "--clean-env")
    assert result["status"] == "concluded"
    assert json.loads((tmp_path / "out/result.json").read_text())["conclusion"] == result["conclusion"]
    assert (tmp_path / "out/summary.md").exists()


@pytest.mark.soak
def test_a_hunt_goes_on_while_nobody_is_connected(laptop, site, tmp_path):
    _, commits = history(tmp_path / "repo", {2: {"src/loss": code(SLOW)}}, 4)
    write_stage(tmp_path)
    laptop("bisect", "stage.yaml", "--repo=repo", "--bad=main", "--good", commits[0], *WHERE, "--detach")
    shutil.rmtree(tmp_path / "repo")
    assert commits[2][:10] in laptop("watch", timeout=400).stdout
    assert laptop.json("watch")["regressions"][0]["candidates"] == [commits[2]]


@pytest.mark.soak
def test_another_python_with_no_packages_is_enough(laptop, site):
    """Any other version will do, since no compiled module of this one can serve it."""
    names = (f"python3.{minor}" for minor in range(10, 16) if minor != sys.version_info.minor)
    found = [os.environ.get("OTHER_PYTHON"), *map(shutil.which, names)]
    works = (p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode)
    site.profile(login={"python": next(works, None) or pytest.skip("needs a second version of Python")})
    site.stage(setup="echo CUDA out of memory; false")
    assert laptop.json("run", "stage.yaml", *WHERE, code=3)["outcome"] == "censored"
    site.stage()
    assert laptop.json("run", "stage.yaml", *WHERE)["outcome"] == "passed"


def test_the_login_node_gets_no_compiled_module(laptop, site):
    laptop("status", "--all", "--cluster", "far.yaml")
    versions = Path(site.sshd.home, ".cache/stagectl/versions")
    assert list(versions.glob("*/code/yaml/__init__.py")) and not list(versions.glob("*/code/**/*.so"))


class RecordingWire:
    """Stands for a login node that has nothing yet, and notes the files that it is sent."""

    def __init__(self):
        self.files = set()

    def ask(self, kind, **fields):
        return {"commits": [], "stock": {}}

    def send(self, kind, **fields):
        if kind == "file":
            self.files.add(PurePosixPath(fields["name"]).name)

    def send_stream(self, *args):
        pass

    def receive(self):
        pass


def commit_large_file(repo, content):
    """Commit a pointer to the content, as git-lfs would. Gives the content's id."""
    oid = hashlib.sha256(content.encode()).hexdigest()
    store = repo.path / repo.git("rev-parse", "--git-dir") / "lfs/objects" / oid[:2] / oid[2:4]
    store.mkdir(parents=True, exist_ok=True)
    (store / oid).write_text(content)
    repo.commit(
        {"cubin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"}
    )
    return oid


def test_only_the_large_files_of_the_named_commits_their_submodules_and_the_patches_go_out(tmp_path):
    repo = Repo(tmp_path / "repo")
    inner = Repo(tmp_path / "repo/third")
    repo.path.joinpath(".gitmodules").write_text('[submodule "third"]\npath = third\n')
    commits, oids = [], []
    for number in range(4):
        oids.append({commit_large_file(inner, f"inner {number}"), commit_large_file(repo, f"outer {number}")})
        commits.append(repo.git("rev-parse", "HEAD"))
    patched = commit_large_file(repo, "patched")
    stage = SimpleNamespace(cases=[SimpleNamespace(source=Source(str(repo.path), commits[3]))])

    def sent(request):
        wire = RecordingWire()
        uploads.with_commits_sent(LoginNode(wire, PurePosixPath("/work")), [stage], request)
        return wire.files

    assert sent({}) == oids[3]
    assert sent({"patches": [repo.git("show", "HEAD")]}) == oids[3] | {patched}
    hunt = sent({"line": [{"sha": commit} for commit in commits[2:]]})
    assert hunt >= oids[2] | oids[3] and not hunt & oids[0]


def test_only_unused_versions_of_stagectl_are_removed_from_the_login_node(tmp_path):
    old, used, theirs, linked = (tmp_path / "versions" / (digit * 20) for digit in "abcd")
    for version in (old, used, tmp_path / "elsewhere"):
        (version / "code/orchestrator").mkdir(parents=True)
        (version / "code/orchestrator/__init__.py").touch()
        (version / "pyvenv.cfg").touch()
    theirs.mkdir()
    linked.symlink_to(tmp_path / "elsewhere")
    for path in (old, theirs, linked):
        os.utime(path, (0, 0))
    boot.remove_unused(tmp_path / "versions")
    assert sorted((tmp_path / "versions").iterdir()) == [used, theirs, linked]
    assert (linked / "pyvenv.cfg").exists()


@pytest.mark.parametrize("target", ["../build", "../dist/engine", "../absent", "{}/build", "{}/dist/engine"])
def test_an_artifact_with_a_link_that_a_copy_would_break_is_refused(tmp_path, target):
    (tmp_path / "build").mkdir()
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/engine").touch()
    (tmp_path / "dist/lib").symlink_to(target.format(tmp_path))
    sending = uploads.artifact_to_send(str(tmp_path / "dist"), Cluster("far"))
    with pytest.raises(UserError, match="link lib leads out"), sending:
        pass


@pytest.mark.soak
def test_an_artifact_keeps_its_own_links_and_is_sent_again_once_damaged(laptop, site, tmp_path):
    (dist := tmp_path / "dist").mkdir()
    (dist / "engine.1").write_text("whole\n")
    links = {"engine": "engine.1", "loop": "loop", "here": ".", "model": "/only/there", "sh": "/bin/sh"}
    for name, target in links.items():
        (dist / name).symlink_to(target)
    site.stage(setup='cat "$STAGECTL_ARTIFACT/here/engine"')
    laptop("run", "stage.yaml", *WHERE, "--artifact", "dist")
    (copy,) = site.workdir.glob("artifacts/[!.]*")
    assert {name: os.readlink(copy / name) for name in links} == links  # noqa: PTH115
    (copy / "engine.1").unlink()
    laptop("run", "stage.yaml", *WHERE, "--artifact", "dist", "--out", "out")
    assert setup_log(tmp_path / "out") == "whole\n"


@pytest.mark.soak
def test_a_submodule_goes_out_at_the_commit_that_a_patch_moves_it_to(laptop, site, tmp_path):
    inner, repo = Repo(tmp_path / "inner"), Repo(tmp_path / "repo")
    inner.commit({"kernel": "old\n"})
    repo.commit({"engine": "main\n"})
    git("-C", tmp_path / "repo", "submodule", "add", tmp_path / "inner", "third")
    repo.commit({"engine": "with a submodule\n"})
    inner.commit({"kernel": "new\n"})
    git("-C", tmp_path / "repo/third", "pull")
    repo.git("diff", f"--output={tmp_path / 'fix.patch'}")
    shutil.rmtree(tmp_path / "inner")
    site.stage(build='cp third/kernel "$STAGECTL_ARTIFACT"', setup='cat "$STAGECTL_ARTIFACT/kernel"')
    laptop("run", "stage.yaml", *WHERE, "--repo=repo", "--commit=HEAD", "--patch=fix.patch", "--out=out")
    assert setup_log(tmp_path / "out") == "new\n"

"""What a run needs from this machine besides its definitions: commits and artifacts."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator import files
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Stage
from orchestrator.service.ssh import sync
from orchestrator.service.ssh.link import Server
from orchestrator.service.ssh.wire import BLOCK
from orchestrator.sources import artifacts
from orchestrator.sources.git import Git, GitError


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in sync.everything(folder):
        path = folder / name
        digest.update(json.dumps([name, path.is_symlink() and str(path.readlink())]).encode())
        if path.is_file() and not path.is_symlink():
            digest.update(f"{path.stat().st_size} {os.access(path, os.X_OK)}".encode())
            with path.open("rb") as file:
                while block := file.read(BLOCK):
                    digest.update(block)
    return digest.hexdigest()[:24]


@contextlib.contextmanager
def packed(artifact: str | None, cluster: Cluster) -> Iterator[tuple[Path, str] | None]:
    """The artifact as a folder here, and its name in the cache. A path that is not here is one there."""
    if artifact is None or not (artifacts.is_url(artifact) or Path(artifact).exists()):
        if artifact and not artifact.startswith("/"):
            fix = "give a file or folder here, an absolute folder on the cluster, or an http(s) URL"
            raise artifacts.missing(artifact, fix)
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="stagectl-") as scratch:
        folder = Path(artifacts.provide(artifact, replace(cluster, workdir=scratch)))
        yield folder, folder.name if folder.is_relative_to(scratch) else _digest(folder)


def with_artifact_sent(server: Server, stages: Sequence[Stage], folder: Path, name: str) -> list[Stage]:
    """Send what `packed` gave. Returns the stages, naming the copy."""
    target = server.workdir / "artifacts" / name
    _send_folder(server, folder, target, whole=True)
    return [
        replace(s, cases=tuple(replace(c, source=replace(c.source, artifact=str(target))) for c in s.cases))
        for s in stages
    ]


def _send_folder(server: Server, folder: Path, target: PurePosixPath, *, whole: bool) -> None:
    theirs = server.wire.ask("folder", path=str(target), whole=whole)["stock"]
    if theirs is not None:
        names = (name for name in sync.everything(folder) if whole or name not in theirs)
        sync.send(server.wire, folder, names, theirs)
        server.wire.ask("end")


def with_commits_sent(server: Server, stages: Sequence[Stage], data: Any) -> Any:
    """Send the stages' commits with their history. Returns `data`, naming the copy for the repository."""
    sources = [case.source for stage in stages for case in stage.cases if case.source.repo]
    for repo in {str(source.repo) for source in sources}:
        git = Git(Path(repo))
        store = server.workdir / "repos" / _name(git)
        commits = {str(source.commit) for source in sources if source.repo == repo}
        _send_repository(server, git, store, commits, _merge_bases(git, data))
        data = _renamed(data, repo, str(store))
    return data


def _name(git: Git) -> str:
    """Clones of one origin share a copy, unless their histories are cut off at different places."""
    return files.digest([_settings(git).get("remote.origin.url", str(git.folder)), _shallow(git)])[:24]


def _shallow(git: Git) -> str:
    return path.read_text() if (path := git.path("shallow")).exists() else ""


def _settings(git: Git) -> dict[str, str]:
    """Where submodules and LFS files come from, without the credentials that a URL may hold."""
    found = ((key, git.ask("config", "--get", key)) for key in ("remote.origin.url", "lfs.url"))
    return {key: re.sub(r"^(https?://)[^/]*@", r"\1", url) for key, url in found if url}


def _merge_bases(git: Git, data: Any) -> list[str]:
    """The files that patches were made against, which a three-way merge needs from any branch."""
    names = set(re.findall(r"\\nindex ([0-9a-f]{7,})\.\.", json.dumps(data)))
    known = git("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in names))
    return re.findall(r"(?m)^([0-9a-f]+) blob ", known)


def _renamed(data: Any, old: str, new: str) -> Any:
    if isinstance(data, dict):
        return {k: new if (k, v) == ("repo", old) else _renamed(v, old, new) for k, v in data.items()}
    return [_renamed(item, old, new) for item in data] if isinstance(data, list) else data


def _send_repository(
    server: Server, git: Git, store: PurePosixPath, commits: Collection[str], blobs: Sequence[str] = ()
) -> None:
    tips = server.wire.ask("repository", path=str(store), settings=_settings(git), shallow=_shallow(git))
    if blobs or not set(commits) <= set(tips["commits"]):
        common = git("cat-file", "--batch-check", stdin="".join(f"{tip}\n" for tip in tips["commits"]))
        wanted = [*commits, *blobs, *(f"^{tip}" for tip in re.findall(r"(?m)^(\w+) commit ", common))]
        with tempfile.TemporaryDirectory(prefix="stagectl-pack-") as scratch:
            with _pack(git, wanted, Path(scratch)).open("rb") as pack:
                server.wire.send("pack", path=str(store), commits=sorted(commits))
                server.wire.send_stream(pack)
            server.wire.receive()
    if git.path("lfs/objects").is_dir():
        _send_folder(server, git.path("lfs/objects"), store / "lfs/objects", whole=False)
    for name, inner, pins in _submodules(git, commits):
        _send_repository(server, inner, store / "modules" / name, pins)


def _pack(git: Git, wanted: Sequence[str], scratch: Path) -> Path:
    """Through standard output: given a file, git would write its draft into the user's repository."""
    command = ["git", "--git-dir", git.path("."), "pack-objects", "--revs", "--stdout", "--quiet"]
    with (scratch / "pack").open("wb") as file:
        done = subprocess.run(
            [*map(str, command), "--delta-base-offset"],
            input="".join(f"{name}\n" for name in wanted).encode(),
            stdout=file,
            stderr=subprocess.PIPE,
            env={**os.environ, **git.env, "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"},
        )
    if done.returncode:
        raise GitError("pack-objects", git.folder, done.stderr.decode(errors="replace").strip())
    return scratch / "pack"


def _submodules(git: Git, commits: Iterable[str]) -> Iterable[tuple[str, Git, set[str]]]:
    """Those that this clone has fetched. The login node gets the others from their remotes."""
    for commit in commits:
        listed = git.ask("config", "--blob", f"{commit}:.gitmodules", "-z", "--get-regexp", r"\.path$") or ""
        for name, path in re.findall(r"submodule\.([^\0\n]+)\.path\n([^\0]+)", listed):
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                continue
            pin = git.ask("rev-parse", "--verify", "--quiet", f"{commit}:{path}")
            for store in (git.path("modules") / name, git.folder / path / ".git"):
                inner = Git(store, {"GIT_WORK_TREE": "."})
                if pin and (store / "HEAD").is_file() and inner.has(pin):
                    yield name, inner, {pin}
                    break

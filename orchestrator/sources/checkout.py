"""A working copy of a source that needs nothing outside its own folder."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from orchestrator.errors import UserError
from orchestrator.model.stage import Source
from orchestrator.sources.git import Git
from orchestrator.sources.repository import patched_tree

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\n")
_LOGIN = re.compile(r"^(https?://)[^/]*@([^/]*/)")
_REMOTE_SETTINGS = (
    "remote.origin.url",
    "remote.origin.promisor",
    "remote.origin.partialclonefilter",
    "lfs.url",
)


def check_out(source: Source, into: Path) -> None:
    """Fill `into`, which must be absent or empty. HEAD is the commit, and the patches are staged.

    Submodules and LFS files come from the user's repository where it has them, else from their remotes.
    """
    origin = Git(Path(str(source.repo)))
    git = _clone(origin, str(source.commit), into.absolute())
    patched_tree(git, source)
    _fill(git, origin)


def _clone(origin: Git, commit: str, into: Path) -> Git:
    into.mkdir(parents=True, exist_ok=True)
    remote = {key: value for key in _REMOTE_SETTINGS if (value := origin.ask("config", "--get", key))}
    git = Git(into, _logins(remote.values()))
    dissociate = ["--dissociate"] if origin.path("objects/info/alternates").exists() else []
    options = ["--quiet", "--no-checkout", "--template=", "--origin=origin", *dissociate]
    git("clone", *options, "--", origin.folder, ".")
    if not git.has(commit):  # a clone of a shallow repository has only its branches
        git("fetch", "--quiet", "--update-shallow", "origin", commit)
    for key, value in remote.items():
        git("config", "--", key, _LOGIN.sub(r"\1\2", value))
    git("update-ref", "--no-deref", "HEAD", commit)
    return git


def _logins(urls: Iterable[str]) -> dict[str, str]:
    """Variables that give git the passwords in these URLs. The checkout is shared, and must hold none."""
    env = {}
    for number, login in enumerate(
        filter(None, map(_LOGIN.match, urls)), int(os.getenv("GIT_CONFIG_COUNT") or 0)
    ):
        env[f"GIT_CONFIG_KEY_{number}"] = f"url.{login[0]}.insteadOf"
        env[f"GIT_CONFIG_VALUE_{number}"] = login[1] + login[2]
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    return env


def _fill(git: Git, origin: Git) -> None:
    """Write the files of the index, then what they only point to."""
    git("checkout-index", "--all", "--force", "--index")
    _fill_large_files(git, origin)
    entries = (entry.split("\t", 1) for entry in git.fields("ls-files", "--stage", "-z"))
    links = {path: about.split()[1] for about, path in entries if about.startswith("160000")}
    for name, path in _submodules(git) if links else ():
        if path in links:
            _fill_submodule(git, origin, name, path, links[path])


def _submodules(git: Git) -> list[tuple[str, str]]:
    listed = git.ask("config", "-z", "--blob", ":.gitmodules", "--get-regexp", r"^submodule\..*\.path$") or ""
    pairs = (entry.partition("\n") for entry in listed.split("\0")[:-1])
    return [(key.removeprefix("submodule.").removesuffix(".path"), path) for key, _, path in pairs]


def _fill_submodule(git: Git, origin: Git, name: str, path: str, commit: str) -> None:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise UserError(f"the submodule name {name!r} leads out of the repository", "correct .gitmodules")
    for store in (origin.path("modules") / name, origin.folder / path / ".git"):
        local = Git(store, {"GIT_WORK_TREE": "."})  # its own working tree may be gone
        if (store / "HEAD").is_file() and local.has(commit):
            inner = _clone(local, commit, git.folder / path)
            inner("read-tree", commit)
            return _fill(inner, local)
    git("submodule", "--quiet", "update", "--init", "--checkout", "--", f":(literal){path}")
    fetched = Git(git.folder / path, git.env)
    return _fill(fetched, fetched)


def _fill_large_files(git: Git, origin: Git) -> None:
    absent = False
    names = git.fields("ls-files", "-z", "--", ":(attr:filter=lfs)")
    store = origin.path("lfs/objects")
    for path in (git.folder / name for name in names):
        if oid := _pointer(path):
            stored = store / oid[:2] / oid[2:4] / oid
            if stored.is_file():
                shutil.copyfile(stored, path)
            else:
                absent = True
    if absent:
        _pull_large_files(git, origin)


def _pointer(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > 1024:
        return None
    match = _POINTER.match(path.read_bytes())
    return match[1].decode() if match else None


def _pull_large_files(git: Git, origin: Git) -> None:
    if git.ask("lfs", "version") is None:
        fix = f"install git-lfs, or run `git lfs fetch --all` in {origin.folder}"
        raise UserError("the source has LFS files that the repository has not fetched", fix)
    git("lfs", "install", "--local", "--skip-repo")
    git("lfs", "pull")

"""A working copy of a source that needs nothing outside its own folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.model.stage import Source
from orchestrator.sources import submodules
from orchestrator.sources.git import Git
from orchestrator.sources.repository import patched_tree
from orchestrator.sources.submodules import Submodule

_URL_WITH_LOGIN = re.compile(r"^(https?://)[^/]*@([^/]*/)")
_REMOTE_SETTINGS = (
    "remote.origin.url",
    "remote.origin.promisor",
    "remote.origin.partialclonefilter",
    "lfs.url",
)
_SUBMODULE_MODE = "160000"
_NOBODY = ("-c", "user.name=stagectl", "-c", "user.email=stagectl@invalid")


def check_out(source: Source, into: Path) -> None:
    """Fill `into`, which must be absent or empty. HEAD is the commit, and the patches are staged.

    Submodules and LFS files come from the user's repository where it has them, else from their remotes.
    """
    origin = Git(Path(str(source.repo)))
    git = _clone(origin, str(source.commit), into.absolute())
    patched_tree(git, source)
    _write_files(git, origin)


def _clone(origin: Git, commit: str, into: Path) -> Git:
    """Clone the user's repository, with no files yet. The clone's remote is the user's own remote."""
    into.mkdir(parents=True, exist_ok=True)
    remote = {key: value for key in _REMOTE_SETTINGS if (value := origin.ask("config", "--get", key))}
    git = Git(into, _login_variables(remote.values()))
    options = ["--quiet", "--no-checkout", "--template=", "--origin=origin"]
    if origin.path("objects/info/alternates").exists():
        options.append("--dissociate")
    git("clone", *options, "--", origin.folder, ".")
    if not git.has(commit):  # a clone of a shallow repository has only its branches
        git("fetch", "--quiet", "--update-shallow", "origin", commit)
    for key, value in remote.items():
        git("config", "--", key, _URL_WITH_LOGIN.sub(r"\1\2", value))
    git("update-ref", "--no-deref", "HEAD", commit)
    return git


def _login_variables(urls: Iterable[str]) -> dict[str, str]:
    """Variables that give git the passwords in these URLs. The checkout is shared, and must hold none."""
    env = {}
    count = int(os.getenv("GIT_CONFIG_COUNT") or 0)
    for url in urls:
        if login := _URL_WITH_LOGIN.match(url):
            env[f"GIT_CONFIG_KEY_{count}"] = f"url.{login[0]}.insteadOf"
            env[f"GIT_CONFIG_VALUE_{count}"] = login[1] + login[2]
            count += 1
            env["GIT_CONFIG_COUNT"] = str(count)
    return env


def _write_files(git: Git, origin: Git) -> None:
    """Write the files of the index, and then what they only point to."""
    large_files = git.fields("ls-files", "-z", "--", ":(attr:filter=lfs)")
    if large_files and git.ask("lfs", "version") is None:
        fix = "install git-lfs on the machine that submits the jobs, or put it on PATH there"
        raise UserError("the source has files in Git LFS, and git-lfs is not installed", fix)
    git("checkout-index", "--all", "--force", "--index")
    if large_files:
        _pull_large_files(git, origin)
    pins = _submodule_commits(git)
    if not pins:
        return
    for submodule in submodules.declared(git):
        if submodule.path in pins:
            _check_out_submodule(git, origin, submodule, pins[submodule.path])


def _submodule_commits(git: Git) -> dict[str, str]:
    """The commit that the index names for each submodule, by its path."""
    pins = {}
    for entry in git.fields("ls-files", "--stage", "-z"):
        about, _, path = entry.partition("\t")
        mode, commit, _ = about.split()
        if mode == _SUBMODULE_MODE:
            pins[path] = commit
    return pins


def _check_out_submodule(git: Git, origin: Git, submodule: Submodule, commit: str) -> None:
    if not submodule.has_safe_name:
        message = f"the submodule name {submodule.name!r} leads out of the repository"
        raise UserError(message, "correct .gitmodules")
    folder = git.folder / submodule.path
    if local := submodule.fetched_in(origin, commit):
        inner = _clone(local, commit, folder)
        inner("read-tree", commit)
        _write_files(inner, local)
    else:
        git("submodule", "--quiet", "update", "--init", "--checkout", "--", f":(literal){submodule.path}")
        fetched = Git(folder, git.env)
        _write_files(fetched, fetched)


def _pull_large_files(git: Git, origin: Git) -> None:
    """Replace the LFS pointers by their files, with `git lfs pull`."""
    git("lfs", "install", "--local", "--skip-repo")
    # git-lfs looks in the store of an alternate first, and only reads it. With lfs.storage set to that store,
    # it would download into the user's repository.
    with_origin = Git(
        git.folder, {**git.env, "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(origin.path("objects"))}
    )
    # It pulls what HEAD points to, so for that long HEAD includes the patches.
    commit = git("rev-parse", "HEAD")
    patched = git(*_NOBODY, "commit-tree", "--no-gpg-sign", "-m", "patched", git("write-tree"))
    git("update-ref", "--no-deref", "HEAD", patched)
    with_origin("lfs", "pull")
    git("update-ref", "--no-deref", "HEAD", commit)

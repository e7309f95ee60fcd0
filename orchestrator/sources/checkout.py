"""A working copy of a source that needs nothing outside its own folder."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import InfrastructureError, UserError
from orchestrator.model.stage import Source
from orchestrator.sources import submodules
from orchestrator.sources.git import Git, GitError
from orchestrator.sources.repository import patched_tree
from orchestrator.sources.submodules import Submodule

_URL_WITH_LOGIN = re.compile(r"^(https?://)[^/]*@([^/]*/)")
_REMOTE_SETTINGS = (
    "remote.origin.url",
    "remote.origin.promisor",
    "remote.origin.partialclonefilter",
    "lfs.url",
)
_FIXED_DATE = "2000-01-01T00:00:00Z"  # not the epoch: a wheel cannot hold a file from before 1980
_NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "stagectl"), ("EMAIL", "stagectl@invalid"))
}
GIVE_UP_ON_SILENCE = ("http.lowSpeedLimit=1", "http.lowSpeedTime=300")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# What git, curl, ssh and git-lfs say when a server has answered that it will not give something.
_REFUSED = re.compile(
    r"not our ref|unadvertised object|returned error: 40[0-7]|\[40[0-7]\]|authentication failed"
    r"|repository .*not found|does not appear to be a git repository|permission denied \(",
    re.IGNORECASE,
)
# And when it was not reached, broke off, or was in trouble itself.
_NETWORK_FAULT = re.compile(
    r"could not resolve|unable to look up|no such host|name resolution|server misbehaving"
    r"|(failed|unable) to connect"
    r"|connection (refused|reset|closed)|timed out|i/o timeout|timeout exceeded|handshake timeout|too slow"
    r"|network is unreachable|no route to host|broken pipe|empty reply|(recv|send) failure|transfer closed"
    r"|end of response|(early|unexpected|:) EOF|unexpected disconnect|hung up unexpectedly|RPC failed"
    r"|non-properly terminated|SSL_ERROR_SYSCALL|(returned error:|HTTP|response|code) (5\d\d|408|429)\b"
    r"|\[5\d\d\]|server error|rate limit",
    re.IGNORECASE,
)


def check_out(source: Source, into: Path, *, history: bool = True) -> None:
    """Fill `into`, which must be absent or empty. HEAD is the commit, or a child of it with the patches.

    Without `history` there are no tags, and HEAD has no parent: it is the same for all sources of that tree.
    Submodules and LFS files come from the user's repository where it has them, else from their remotes.
    A network fault raises InfrastructureError, since another try may succeed.
    """
    origin = Git(Path(str(source.repo)))
    try:
        git = _clone(origin, str(source.commit), into.absolute())
        tree = patched_tree(git, source)
        if not history:
            _delete_refs(git, "refs/tags")
            _commit(git, tree, _FIXED_DATE)
        elif tree != git("rev-parse", "HEAD^{tree}"):  # a build may pack HEAD, so that must hold the patches
            _commit(git, tree, _date_of_head(git), "-p", "HEAD")
        _write_files(git, origin)
    except GitError as error:
        if is_network_fault(error.said):
            raise InfrastructureError(error.problems) from None
        raise
    _copy_hard_links(into)


def is_network_fault(said: str) -> bool:
    """Whether git's message is of a server that was not reached, so that another try may succeed."""
    return bool(_NETWORK_FAULT.search(said)) and not _REFUSED.search(said)


def _commit(git: Git, tree: str, date: str, *parent_options: str) -> None:
    """Make HEAD a commit of the tree, to which neither the user nor the clock adds anything."""
    env = {**git.env, **_NOBODY, "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    nobody = Git(git.folder, env, ["i18n.commitEncoding=UTF-8"])
    commit = nobody("commit-tree", "--no-gpg-sign", *parent_options, "-m", "The source under test", tree)
    git("update-ref", "--no-deref", "HEAD", commit)


def _date_of_head(git: Git) -> str:
    return "@" + git("rev-list", "--max-count=1", "--format=%ct +0000", "HEAD", "--").split("\n")[1]


def _delete_refs(git: Git, *prefixes: str) -> None:
    commands = git.raw("for-each-ref", "--format=delete %(refname)", *prefixes)
    git("update-ref", "--no-deref", "--stdin", stdin=commands)


def _copy_hard_links(folder: Path) -> None:
    """Give each file its own copy. Through a link, which git-lfs makes, a build could change the user's."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.lstat().st_nlink > 1:
                copy = path.with_name(f"{path.name}.copy")
                shutil.copy2(path, copy, follow_symlinks=False)
                copy.replace(path)


def _clone(origin: Git, commit: str, into: Path) -> Git:
    """Clone the user's repository, with no files yet. The clone's remote is the user's own remote."""
    into.mkdir(parents=True, exist_ok=True)
    remote = {key: value for key in _REMOTE_SETTINGS if (value := origin.ask("config", "--get", key))}
    git = Git(into, _login_variables(remote.values()), GIVE_UP_ON_SILENCE)
    options = ["--quiet", "--no-hardlinks", "--no-checkout", "--template=", "--origin=origin"]
    if origin.path("objects/info/alternates").exists():
        options.append("--dissociate")
    git("clone", *options, "--", origin.folder, ".")
    if not git.has(commit):  # a clone of a shallow repository has only its branches
        git("fetch", "--quiet", "--update-shallow", "origin", commit)
    for key, value in remote.items():
        git("config", "--", key, _URL_WITH_LOGIN.sub(r"\1\2", value))
    git("update-ref", "--no-deref", "HEAD", commit)
    # Branches move, so a build must not find code by them. Tags stay, since they give a build its version.
    _delete_refs(git, "refs/heads", "refs/remotes")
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
        _pull_large_files(git, origin, large_files)
    pins = submodules.pins(git)
    if not pins:
        return
    for submodule in submodules.declared(git):
        if submodule.path in pins:
            _check_out_submodule(git, origin, submodule, pins[submodule.path])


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
        fetched = Git(folder, git.env, git.settings)
        _write_files(fetched, fetched)


def _pull_large_files(git: Git, origin: Git, paths: Iterable[str]) -> None:
    """Replace the LFS pointers by their files, with `git lfs pull`. It is an error if one stays."""
    git("lfs", "install", "--local", "--skip-repo")
    # git-lfs looks in the store of an alternate first, and only reads it. With lfs.storage set to that store,
    # it would download into the user's repository.
    env = {**git.env, "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(origin.path("objects"))}
    # The user's settings may leave files out, or pass over those that the server lacks.
    everything = ["lfs.fetchinclude=", "lfs.fetchexclude=", "lfs.skipdownloaderrors=false"]
    Git(git.folder, env, everything)("lfs", "pull")
    missing = [path for path in paths if _is_pointer(git.folder / path)]
    if missing:
        message = f"Git LFS has no content for {missing[0]}"
        raise UserError(message, "push it with `git lfs push --all`, or fetch it into the clone")


def _is_pointer(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER

"""What a work tree holds beyond its HEAD. Neither its index nor its repository is written."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import Problem, UserError
from orchestrator.sources import submodules
from orchestrator.sources.git import Git, GitError, to_bytes
from orchestrator.sources.patches import LARGEST

_LFS_OID = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_OR_LEAVE_OUT = "or give --commit HEAD to leave them out"


@dataclass(frozen=True)
class Edits:
    """How a work tree differs from its HEAD."""

    patch: str = ""  # of the tracked files, staged or not
    untracked: tuple[str, ...] = ()  # a folder without any tracked file is named once, with a slash


def edits(root: Path, commit: str) -> Edits:
    """Compare a work tree with `commit`. Raises UserError for edits that no patch can carry."""
    user = Git(root)
    index = root / user("rev-parse", "--git-path", "index")
    if user("rev-parse", "--is-inside-work-tree") != "true" or not index.exists():  # nothing is checked out
        return Edits()
    with tempfile.TemporaryDirectory(prefix="stagectl-git-") as name:
        scratch = Path(name)
        git = _with_own_index(user, index, scratch)
        _stage_everything(git)
        untracked = git.fields(
            "ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory"
        )
        for path, pin in submodules.pins(git).items():
            untracked += _untracked_in_submodule(root, path, pin)
        _refuse_unstored_large_files(git, commit, user.path("lfs/objects"), scratch / "lfs/objects")
        patch = git.raw("diff-index", "--cached", "-p", "--binary", "--full-index", "--no-renames", commit)
    if len(to_bytes(patch)) > LARGEST:
        message = f"the uncommitted edits in {root} are larger than 64 MiB"
        raise UserError(message, f"commit them, {_OR_LEAVE_OUT}")
    return Edits(patch, tuple(sorted(untracked)))


def _with_own_index(user: Git, index: Path, scratch: Path) -> Git:
    """Open the work tree with a copy of its index, and with stores for new objects in `scratch`."""
    shutil.copy2(index, scratch / "index")  # git trusts an entry only if it is older than the index
    # The last value is our own. Line ends that git itself has converted are no edit.
    autocrlf = ["false", *user("config", "--get-all", "core.autocrlf").split("\n")][-2]
    settings = (
        f"core.autocrlf={autocrlf}",
        "core.safecrlf=false",
        "core.ignoreStat=false",
        "diff.ignoreSubmodules=none",
        f"lfs.storage={scratch / 'lfs'}",
    )
    return replace(user.with_scratch(scratch), settings=settings)


def _stage_everything(git: Git) -> None:
    """Stage all tracked files, also those that git was told not to look at. A sparse checkout's stay."""
    assumed = []
    skipped = []
    for entry in git.fields("ls-files", "-z", "-v"):
        tag, _, path = entry.partition(" ")
        if tag.islower():
            assumed.append(path)
        if tag in "Ss" and os.path.lexists(git.folder / path):
            skipped.append(path)
    for flag, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
        if paths:
            git("update-index", flag, "-z", "--stdin", stdin="\0".join(paths))
    try:
        git("add", "--update")
    except GitError as error:
        message = f"git cannot read the uncommitted edits in {git.folder}: {error.said}"
        raise UserError(message, f"make `git status` work there, {_OR_LEAVE_OUT}") from None


def _untracked_in_submodule(root: Path, path: str, pin: str) -> list[str]:
    """The submodule's untracked files. Its edits are refused: a source names a submodule by a commit."""
    if not (root / path / ".git").exists():
        return []
    inner = edits(root / path, pin)
    if inner.patch:
        message = "this submodule has uncommitted edits, which cannot be measured"
        raise UserError(
            [Problem(message, f"commit them in the submodule, {_OR_LEAVE_OUT}", str(root / path))]
        )
    return [f"{path}/{name}" for name in inner.untracked]


def _refuse_unstored_large_files(git: Git, commit: str, store: Path, scratch_store: Path) -> None:
    """Refuse an edited LFS file that the repository does not hold: a patch has only its pointer."""
    if not scratch_store.exists():
        return
    problems = []
    changed = ("diff-index", "--cached", "-z", "--name-only", "--diff-filter=d", commit)
    for path in git.fields(*changed, "--", ":(attr:filter=lfs)"):
        for oid in _LFS_OID.findall(git("cat-file", "blob", f":0:{path}")):
            if not (store / oid[:2] / oid[2:4] / oid).exists():
                message = "this file in Git LFS has uncommitted edits that are not staged"
                fix = f"stage them with `git add`, {_OR_LEAVE_OUT}"
                problems.append(Problem(message, fix, str(git.folder / path)))
    if problems:
        raise UserError(problems)

"""A bare copy of the repository under test. A pull request is only ever read from it, as data."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from orchestrator import files
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.sources.git import Git, GitError

_GIVE_UP_WHEN_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}
# In info/attributes this overrules a commit's own .gitattributes, which could start this machine's filters.
_NO_CONVERSIONS = "* -text -ident !filter !working-tree-encoding\n"
_LINK_MODE = "120000"


class TreeEntry(NamedTuple):
    """A name in a commit."""

    path: str
    kind: Literal["file", "folder", "link"]
    size: int = 0  # of a file


def git_credentials(url: str, user: str, password: str) -> dict[str, str]:
    """Variables that make git sign in to this host alone: a pull request's submodules may name any other."""
    parts = urlsplit(url)
    if not password or parts.scheme not in ("http", "https"):
        return {}
    basic = base64.b64encode(f"{user}:{password}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"http.{parts.scheme}://{parts.netloc}/.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {basic}",
    }


class BareClone:
    """The clone of `url` in `folder`. It is made on first use, and holds only what has been fetched."""

    def __init__(self, folder: Path, url: str, credentials: Mapping[str, str]) -> None:
        self.folder = folder.absolute()
        self.url = url
        self.credentials = credentials
        self._git = Git(self.folder, {**credentials, **_GIVE_UP_WHEN_STALLED, "GIT_DIR": str(self.folder)})
        if not (self.folder / "HEAD").exists() or self._git.ask("config", "remote.origin.url") != url:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._remove_stale_locks()
            self._git("init", "--quiet", "--bare", "--template=")
            self._git("config", "--", "remote.origin.url", url)

    def default_branch(self) -> str:
        """Ask the remote for the name of its default branch."""
        listed = self._call_remote("ls-remote", "--symref", "origin", "HEAD")
        branch = re.match(r"ref: refs/heads/(\S+)", listed)
        if not branch:
            raise UserError("the repository has no default branch", "set PERF_TARGET_BRANCH")
        return branch[1]

    def fetch(self, *refs: str) -> list[str]:
        """Fetch refs by their full names, and return the commit that each has now."""
        self._remove_stale_locks()
        self._call_remote("fetch", "--quiet", "--no-tags", "origin", *(f"+{ref}:{ref}" for ref in refs))
        return self._git("rev-parse", *refs).split()

    def fetch_commit(self, commit: str) -> None:
        """Fetch a commit by its id, unless it is here. No ref leads to one that a later push left behind."""
        if not self.has(commit):
            self._call_remote("fetch", "--quiet", "--no-tags", "origin", commit)

    def has(self, commit: str) -> bool:
        """Whether the commit has been fetched."""
        return self._git.has(commit)

    def is_on_branch(self, commit: str, branch: str) -> bool:
        """Whether the commit is the branch's tip or one of its ancestors."""
        return self._git.ask("merge-base", "--is-ancestor", commit, f"refs/heads/{branch}") is not None

    def tree(self, commit: str) -> str:
        """The id of the commit's content."""
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def merge_base(self, commit: str, target: str) -> str:
        """The commit at which `commit` branched off `target`."""
        base = self._git.ask("merge-base", commit, target)
        if base is None:
            raise UserError("the commit shares no history with the target branch", "rebase it")
        return base

    def conflicts(self, commit: str, target: str) -> bool | None:
        """Whether merging the two would conflict, or None where git cannot tell.

        Before 2.38, git cannot merge without a working tree.
        """
        try:
            self._git("merge-tree", "--write-tree", "--no-messages", target, commit)
        except GitError as error:
            return None if error.said else True
        return False

    def entries(self, commit: str) -> list[TreeEntry]:
        """All that a commit holds. A folder comes before its content."""
        entries = []
        for line in self._git.fields("ls-tree", "-r", "-t", "--long", "-z", commit):
            details, path = line.split("\t", 1)
            mode, kind, _id, size = details.split()
            if kind != "blob":  # a submodule too is a folder, which stays empty
                entries.append(TreeEntry(path, "folder"))
            elif mode == _LINK_MODE:
                entries.append(TreeEntry(path, "link"))
            else:
                entries.append(TreeEntry(path, "file", int(size)))
        return entries

    def git_for_checkout(self, folder: Path, index: Path) -> Git:
        """git with a working tree and an index of its own. It writes files exactly as they are stored."""
        files.write_text(self.folder / "info" / "attributes", _NO_CONVERSIONS)
        places = {"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(index)}
        return Git(folder, {**self._git.env, **places})

    def _call_remote(self, *words: str) -> str:
        try:
            return self._git(*words)
        except GitError as error:
            without_credentials = re.sub(r"://[^/\s]*@", "://", error.said)
            message = f"git {words[0]} failed: {without_credentials}"
            if "couldn't find remote ref" in error.said or "not our ref" in error.said:
                raise UserError(message) from None
            raise InfrastructureError(message) from None

    def _remove_stale_locks(self) -> None:
        """One process at a time writes here, so any lock was left by one that was killed."""
        for lock in [*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")]:
            lock.unlink(missing_ok=True)

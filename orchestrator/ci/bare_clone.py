"""A bare copy of the repository under test. A pull request is only ever read from it, as data."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.errors import InfrastructureError, Problem, UserError
from orchestrator.sources.git import Git, GitError, to_bytes

MAX_FILES, MAX_BYTES = 10_000, 64 * 2**20  # of the stage files of one commit
_DEFINES = re.compile(r"(?i)\.ya?ml$|(^|/)waives\.txt$|(^|/)L0_Test\.groovy$")
_PATIENCE = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}


def credentials(url: str, user: str, password: str) -> dict[str, str]:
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
    def __init__(self, folder: Path, url: str, env: Mapping[str, str]) -> None:
        self.folder, self.url, self.credentials = folder.absolute(), url, env
        self.git = Git(self.folder, {**env, **_PATIENCE, "GIT_DIR": str(self.folder)})
        if not (self.folder / "HEAD").exists() or self.git.ask("config", "remote.origin.url") != url:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._unlock()
            self.git("init", "--quiet", "--bare", "--template=")
            self.git("config", "--", "remote.origin.url", url)

    def default_branch(self) -> str:
        found = re.match(r"ref: refs/heads/(\S+)", self._remote("ls-remote", "--symref", "origin", "HEAD"))
        if not found:
            raise UserError("the repository has no default branch", "set PERF_TARGET_BRANCH")
        return found[1]

    def fetch(self, *refs: str) -> list[str]:
        """The commits that these full names of refs have now."""
        self._unlock()
        self._remote("fetch", "--quiet", "--no-tags", "origin", *(f"+{ref}:{ref}" for ref in refs))
        return self.git("rev-parse", *refs).split()

    def ensure(self, commit: str) -> None:
        """A commit that a later push has left behind must be asked for by its id."""
        if not self.git.has(commit):
            self._remote("fetch", "--quiet", "--no-tags", "origin", commit)

    def is_on(self, commit: str, branch: str) -> bool:
        return self.git.ask("merge-base", "--is-ancestor", commit, f"refs/heads/{branch}") is not None

    def tree(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def merge_base(self, commit: str, target: str) -> str:
        base = self.git.ask("merge-base", commit, target)
        if base is None:
            raise UserError("the commit shares no history with the target branch", "rebase it")
        return base

    def conflicts(self, commit: str, target: str) -> bool | None:
        """None where git cannot tell: before 2.38, it cannot merge without a working tree."""
        try:
            self.git("merge-tree", "--write-tree", "--no-messages", target, commit)
        except GitError as error:
            return None if error.said else True
        return False

    def changes(self, old: str, new: str, path: str) -> bool:
        return any(
            map(
                _DEFINES.search, self.git.fields("diff-tree", "-r", "-z", "--name-only", old, new, "--", path)
            )
        )

    def export(self, commit: str, path: str, into: Path) -> bool:
        """Write the files at or under `path` that can define stages, and say whether there are any."""
        listed = (entry.split("\t", 1) for entry in self.git.fields("ls-tree", "-rlz", commit, "--", path))
        entries = [(name, *about.split()) for about, name in listed if _DEFINES.search(name)]
        blobs = sorted(
            (mode, name, blob, int(size)) for name, mode, kind, blob, size in entries if kind == "blob"
        )
        if len(blobs) > MAX_FILES or sum(size for *_, size in blobs) > MAX_BYTES:
            raise UserError(f"{path} holds more than {MAX_FILES} YAML files, or more than 64 MiB of them")
        contents = self._contents([blob for _, _, blob, _ in blobs])
        for (mode, name, *_), content in zip(blobs, contents, strict=True):
            _write(into, name, content, link=mode == "120000")
        return bool(blobs)

    def _contents(self, blobs: list[str]) -> list[bytes]:
        stream = to_bytes(self.git.raw("cat-file", "--batch=%(objectsize)", stdin="\n".join(blobs)))
        contents, position = [], 0
        for _ in blobs:
            start = stream.index(b"\n", position) + 1
            end = start + int(stream[position:start])
            contents.append(stream[start:end])
            position = end + 1
        return contents

    def _remote(self, *words: str) -> str:
        try:
            return self.git(*words)
        except GitError as error:
            absent = "couldn't find remote ref" in error.said or "not our ref" in error.said
            said = re.sub(r"://[^/\s]*@", "://", error.said)
            raise (UserError if absent else InfrastructureError)(f"git {words[0]} failed: {said}") from None

    def _unlock(self) -> None:
        """One process at a time writes here, so any lock was left by one that was killed."""
        for lock in [*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")]:
            lock.unlink(missing_ok=True)


def _write(root: Path, name: str, content: bytes, link: bool) -> None:
    """Nothing is written outside `root`. Where a link leads is for its reader to check."""
    path = root / name
    try:
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise ValueError("it leads out of the repository")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.fsdecode(content)) if link else path.write_bytes(content)
    except (ValueError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise UserError([Problem(f"the file cannot be read: {error}", "rename it", name)]) from None

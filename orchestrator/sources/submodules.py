"""A commit's submodules, and the copies of them that a clone has fetched."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.sources.git import Git

_MODE = "160000"


@dataclass(frozen=True)
class Submodule:
    """One entry of .gitmodules."""

    name: str
    path: str

    @property
    def has_safe_name(self) -> bool:
        """Whether the name stays within the folder of submodules. git uses it as a path."""
        return not self.name.startswith("/") and ".." not in PurePosixPath(self.name).parts

    def fetched_in(self, clone: Git, commit: str) -> Git | None:
        """The clone's own repository of this submodule, if it has one with that commit."""
        for store in (clone.path("modules") / self.name, clone.folder / self.path / ".git"):
            inner = Git(store, {"GIT_WORK_TREE": "."})  # its own working tree may be gone
            if (store / "HEAD").is_file() and inner.has(commit):
                return inner
        return None


def declared(git: Git, commit: str = "") -> list[Submodule]:
    """Read the .gitmodules of a commit, or without one that of the index."""
    listed = git.ask(
        "config", "-z", "--blob", f"{commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
    )
    submodules = []
    for entry in (listed or "").split("\0")[:-1]:
        key, _, path = entry.partition("\n")
        submodules.append(Submodule(key.removeprefix("submodule.").removesuffix(".path"), path))
    return submodules


def pins(git: Git) -> dict[str, str]:
    """The commit that the index names for each submodule, by its path."""
    commits = {}
    for entry in git.fields("ls-files", "--stage", "-z"):
        about, _, path = entry.partition("\t")
        mode, commit, _ = about.split()
        if mode == _MODE:
            commits[path] = commit
    return commits

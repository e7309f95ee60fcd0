"""Questions to the user's repository. What answering them writes goes to a temporary folder."""

from __future__ import annotations

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Source
from orchestrator.sources.git import Git, GitError, to_bytes
from orchestrator.sources.patches import Fit, Patch, apply, read_patch


@dataclass(frozen=True)
class Commit:
    """One commit of a line of history."""

    sha: str
    tree: str
    subject: str


@dataclass(frozen=True)
class Carried:
    """What became of one patch on one commit."""

    patch: str
    fit: Fit
    detail: str = ""


@dataclass(frozen=True)
class Difference:
    """What changes between two trees. It is empty where they are equal."""

    files: tuple[str, ...] = ()
    patch_id: str | None = None
    diff_sha256: str | None = None


def identify(repo: Path, rev: str, patches: Sequence[Path] = ()) -> Source:
    """Resolve a revision with patch files to its content. A patch that it contains changes nothing."""
    return Repository(repo).identify(rev, [read_patch(path) for path in patches])


class Repository:
    """The user's clone, which is only read."""

    def __init__(self, folder: Path) -> None:
        try:
            git_dir = Git(folder)("rev-parse", "--absolute-git-dir")
        except GitError as error:
            message = f"not a usable git repository ({error.said.removeprefix('fatal: ')})"
            raise UserError([Problem(message, "give --repo the folder of a clone", str(folder))]) from None
        self._git_dir = git_dir
        self.root = Path(Git(folder).ask("rev-parse", "--show-toplevel") or git_dir)
        self._git = Git(self.root)

    def resolve(self, rev: str) -> str:
        """Resolve a revision to the full name of one commit."""
        found = self._git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", rev)
        if found and not found.startswith("^"):
            found = self._git.ask("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
            if found:
                return found
        raise UserError(f"{rev!r} names no single commit in {self.root}", "check its spelling, or fetch it")

    def first_parents(self, tip: str) -> list[Commit]:
        """The line of first parents that ends in `tip`, oldest first."""
        lines = self._git("rev-list", "--first-parent", "--reverse", "--format=%H %T %s", tip, "--")
        return [Commit(*line.split(" ", 2)) for line in lines.split("\n")[1::2]]

    def touching(self, start: str, tip: str, paths: Sequence[str]) -> set[str]:
        """The first parents after `start` that change something under `paths`, which may be patterns."""
        return set(self._git("rev-list", "--first-parent", tip, f"^{start}", "--", *paths).split())

    def distance(self, ancestor: str, tip: str) -> int:
        """How many first parents back from `tip` the history of `ancestor` begins."""
        return int(self._git("rev-list", "--first-parent", "--count", tip, f"^{ancestor}", "--"))

    def is_ancestor(self, commit: str, of: str) -> bool:
        """Whether `commit` is in the history of `of`."""
        return self._git.ask("merge-base", "--is-ancestor", commit, of) is not None

    def identify(self, rev: str, patches: Sequence[Patch] = ()) -> Source:
        """Resolve a revision with patches to its content. Raises UserError if one does not apply."""
        source, carried = self.carry(rev, patches)
        fix = "port the patch to that commit"
        problems = [
            Problem(f"the patch does not apply to {rev}: {item.detail}", fix, item.patch)
            for item in carried
            if item.fit == "conflict"
        ]
        if problems:
            raise UserError(problems)
        return source

    def carry(self, rev: str, patches: Sequence[Patch]) -> tuple[Source, tuple[Carried, ...]]:
        """Resolve a revision with those of the patches that apply, and say what became of each."""
        commit = self.resolve(rev)
        if not patches:
            return Source(str(self.root), commit, self._git("rev-parse", f"{commit}^{{tree}}")), ()
        with self._scratch() as git:
            git("read-tree", commit)
            carried = tuple(_carry_one(git, patch) for patch in patches)
            tree = git("write-tree")
            change = _difference(git, commit, tree)
        outcomes = zip(patches, carried, strict=True)
        texts = tuple(patch.text for patch, outcome in outcomes if outcome.fit == "applied")
        return Source(str(self.root), commit, tree, texts, change.patch_id, change.diff_sha256), carried

    def difference(self, old: Source, new: Source) -> Difference:
        """What changes between two sources of this repository, patches included."""
        with self._scratch() as git:
            return _difference(git, patched_tree(git, old), patched_tree(git, new))

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Git]:
        """Open the repository with a temporary index, working tree and store for new objects."""
        objects = self._git.path("objects")
        with tempfile.TemporaryDirectory(prefix="stagectl-git-") as name:
            folder = Path(name)
            (folder / "tree").mkdir()
            (folder / "objects/info").mkdir(parents=True)
            (folder / "objects/info/alternates").write_bytes(to_bytes(f"{objects}\n"))
            env = {
                "GIT_DIR": self._git_dir,
                "GIT_WORK_TREE": str(folder / "tree"),
                "GIT_INDEX_FILE": str(folder / "index"),
                "GIT_OBJECT_DIRECTORY": str(folder / "objects"),
            }
            yield Git(folder / "tree", env)


def _carry_one(git: Git, patch: Patch) -> Carried:
    try:
        return Carried(patch.name, *apply(git, patch.text))
    except GitError:  # git crashes on some damaged patches, and leaves the index locked
        fix = "write it again with `git diff` or `git format-patch`"
        raise UserError([Problem("git cannot read the patch", fix, patch.name)]) from None


def patched_tree(git: Git, source: Source) -> str:
    """Make the source's tree again, in the index."""
    git("read-tree", str(source.commit))
    for text in source.patches:
        apply(git, text)
    tree = git("write-tree")
    if tree != source.tree:
        message = f"{source.commit} with its patches gives the tree {tree} here, not {source.tree}"
        raise UserError(message, "port the patches to that commit, so that they apply without a merge")
    return tree


def _difference(git: Git, old: str, new: str) -> Difference:
    git("read-tree", "--empty")  # else the attributes in the index would shape the diff
    diff = git.raw("diff-tree", "-p", "-M", "--binary", "--full-index", "--indent-heuristic", old, new)
    if not diff:
        return Difference()
    files = git.fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)
    patch_id = git("patch-id", "--stable", stdin=diff).partition(" ")[0]
    return Difference(tuple(files), patch_id or None, hashlib.sha256(to_bytes(diff)).hexdigest())

"""Reading the stages of a commit as the command line would in a checkout of it, but within limits."""

from __future__ import annotations

import contextlib
import posixpath
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from orchestrator import places
from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.trust import Overlay
from orchestrator.definitions.catalogue import SUFFIXES, Catalogue
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.parsing import confined
from orchestrator.definitions.overlays import load_overlay
from orchestrator.definitions.selection import Selection, choose_drafts
from orchestrator.errors import Problem, UserError

DEFAULT_STAGES = "stages"
# A definition may name any file of its repository, so the whole commit is written to disk.
MAX_FILES = 200_000
MAX_BYTES = 2 * 2**30
# The YAML files in the folder of stages are all parsed.
MAX_STAGE_FILES = 10_000
MAX_STAGE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class DefinitionPaths:
    """Where the stages and the overlay are: relative in the repository under test, or absolute here."""

    stages: str = DEFAULT_STAGES
    overlay: str | None = None


class CommitStages:
    """The stages in one folder. With a `root`, reading them reaches no file outside that."""

    def __init__(self, folder: Path, root: Path | None) -> None:
        self._folder = folder
        self._root = root
        with confined(root):
            self.catalogue = Catalogue(folder)
        self.by_name = {draft.name: draft for draft in reversed(self.catalogue.drafts)}  # the first wins

    def resolve(self, word: str) -> list[Draft]:
        """The stages that a name, a selector or a pattern means. It may be none."""
        with confined(self._root):
            return self.catalogue.resolve(word)

    def select(self, selection: Selection) -> list[Draft]:
        """The stages that `stagectl run` would select."""
        with confined(self._root):
            drafts, _warnings = choose_drafts(selection, self._folder, keep_waives=False)
        return drafts


class Checkouts:
    """Temporary checkouts of commits, each in a folder of `scratch`."""

    def __init__(self, clone: BareClone, paths: DefinitionPaths, scratch: Path) -> None:
        self.scratch = scratch
        self._clone = clone
        self._stages = posixpath.normpath(paths.stages)
        self._overlay = paths.overlay

    def stages_of_target(self, commit: str) -> CommitStages:
        """The trusted stages. As on the command line, the shipped ones stand in for the default folder."""
        if posixpath.isabs(self._stages):
            return CommitStages(Path(self._stages), root=None)
        if stages := self._stages_in(commit):
            return stages
        if self._stages != DEFAULT_STAGES:
            message = f"the target branch has no folder of stages {self._stages}"
            raise UserError(message, "correct the setting `stages`")
        return CommitStages(places.shipped("stages"), root=None)

    def stages_of_head(self, commit: str) -> CommitStages | None:
        """The stages that a pull request proposes, or None where it has no say in them."""
        if posixpath.isabs(self._stages):
            return None
        return self._stages_in(commit)

    def overlay_of_target(self, commit: str, trusted: CommitStages) -> Overlay:
        """The trusted overlay. Each entry must match a trusted stage: a pull request has no part in that."""
        if not self._overlay:
            return ()
        if posixpath.isabs(self._overlay):
            return load_overlay(Path(self._overlay), [trusted.catalogue])
        root = self._check_out(commit)
        if not (root / self._overlay).is_file():
            message = f"the target branch has no overlay {self._overlay}"
            raise UserError(message, "correct the setting `overlay`")
        with confined(root):
            return load_overlay(root / self._overlay, [trusted.catalogue])

    def as_in_repository(self, problem: Problem) -> Problem:
        """The problem with paths that start at the repository's root."""
        checkout = re.compile(re.escape(str(self.scratch)) + "/[0-9a-f]+/?")
        return problem._replace(
            message=checkout.sub("", problem.message),
            fix=checkout.sub("", problem.fix),
            file=checkout.sub("", problem.file or "") or None,
        )

    def _stages_in(self, commit: str) -> CommitStages | None:
        root = self._check_out(commit)
        folder = root / self._stages
        if not (folder.exists() or folder.is_symlink()):
            return None
        return CommitStages(folder, root)

    def _check_out(self, commit: str) -> Path:
        root = self.scratch / commit
        if not root.exists():
            self._check_size(commit)
            self._clone.check_out(commit, root)
        return root

    def _check_size(self, commit: str) -> None:
        sizes = self._clone.file_sizes(commit)
        if len(sizes) > MAX_FILES or sum(size for _, size in sizes) > MAX_BYTES:
            message = f"commit {commit[:7]} holds more than {MAX_FILES} files, or more than 2 GiB"
            raise UserError(message, "move large files to Git LFS, or set `stages` to an absolute path")
        stage_sizes = [
            size
            for path, size in sizes
            if path.lower().endswith(SUFFIXES) and PurePosixPath(path).is_relative_to(self._stages)
        ]
        if len(stage_sizes) > MAX_STAGE_FILES or sum(stage_sizes) > MAX_STAGE_BYTES:
            message = f"{self._stages} holds more than {MAX_STAGE_FILES} YAML files, or more than 64 MiB"
            raise UserError(message, "keep other files out of the folder of stages")


@contextlib.contextmanager
def temporary_checkouts(clone: BareClone, paths: DefinitionPaths) -> Iterator[Checkouts]:
    """Checkouts that last as long as the block. Its errors name files as the repository does."""
    with tempfile.TemporaryDirectory(prefix="stagectl-stages-") as scratch:
        checkouts = Checkouts(clone, paths, Path(scratch).resolve())
        try:
            yield checkouts
        except UserError as error:
            UserError.__init__(error, map(checkouts.as_in_repository, error.problems))  # keeps its class
            raise

"""A hunt, frozen: the stage, the line of commits, and the patches that are carried along it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.model.stage import Stage
from orchestrator.sources.patches import Patch, read_patch
from orchestrator.sources.repository import Carried, Commit, Repository
from orchestrator.studies.stage_under_test import (
    Criterion,
    StageOptions,
    choose_criterion,
    definition_digest,
    ungated,
)

FIXED = "+fix"  # ends the name of a trial that carries the fixes; the rest of a name is the commit


@dataclass(frozen=True)
class HuntRequest:
    """The command line's part in a hunt. A folder resumes only the same request.

    A field without a default always enters that identity, so a new one needs a default.
    """

    stage: str
    bad: str
    patches: tuple[Patch, ...]
    fixes: tuple[Patch, ...]
    suspects: tuple[str, ...]
    parallel: int
    good: str | None = None
    image: str | None = None
    metric: str | None = None
    concurrency: int | None = None
    load: str | None = None


@dataclass(frozen=True)
class Hunt:
    """All that a hunt may measure and how it will be judged. It is stored before the first run."""

    request: HuntRequest
    repo: str
    stage: Stage
    criterion: Criterion
    line: tuple[Commit, ...]  # oldest first; each has another tree than the one before
    suspects: tuple[int, ...]  # positions on the line
    notices: tuple[str, ...] = ()

    def probe(self, name: str) -> tuple[Stage, tuple[Carried, ...]]:
        """The stage that measures the trial of that name, and what became of each patch."""
        patches = self.request.patches
        if name.endswith(FIXED):
            patches += self.request.fixes
        source, carried = Repository(Path(self.repo)).carry(commit_of(name), patches)
        stage = ungated(self.stage, replace(source, image=self.request.image))
        return replace(stage, name=f"{stage.name}@{short(name)}"), carried

    def resolved_names(self) -> dict[str, str]:
        """What each name on the command line stood for, by what to call it."""
        return {
            "--good": self.line[0].sha,
            "--bad": self.line[-1].sha,
            "the stage": definition_digest(self.stage),
        }

    def positions(self) -> dict[str, int]:
        """The position on the line of each commit."""
        return {commit.sha: position for position, commit in enumerate(self.line)}

    def reading(self, figure: float) -> float:
        """A figure on the search's scale, which is logarithmic, and on which higher is better."""
        return -self.criterion.scale.cost(figure)


def commit_of(name: str) -> str:
    """The commit in the name of a trial."""
    return name.removesuffix(FIXED)


def short(name: str) -> str:
    """The name of a trial or of a commit, abbreviated."""
    return name[:10] + FIXED if name.endswith(FIXED) else name[:10]


def read_patches(paths: Sequence[Path]) -> tuple[Patch, ...]:
    """Read patch files, and name them without their folders, so that a hunt resumes from anywhere."""
    return tuple(replace(read_patch(path), name=path.name) for path in paths)


def freeze(request: HuntRequest, repo: Path, stage_options: StageOptions) -> Hunt:
    """Resolve the stage and the ends, and lay out the first parents between them."""
    stage = stage_options.stage(request.stage)
    criterion = choose_criterion(stage, request.metric, request.concurrency, request.load)
    repository = Repository(repo)
    notices = []

    bad = repository.resolve(request.bad)
    commits = repository.first_parents(bad)
    if request.good is not None:
        good = repository.resolve(request.good)
        if not repository.is_ancestor(good, bad):
            fix = "swap the ends, or give their merge base as --good"
            raise UserError(f"--good {request.good} is no ancestor of --bad {request.bad}", fix)
        commits = commits[-1 - repository.distance(good, bad) :]
        if commits[0].sha != good:
            fork = short(commits[0].sha)
            notices.append(f"{request.good} is no first parent, so the hunt starts at its fork, {fork}.")

    line = tuple(next(same) for _, same in itertools.groupby(commits, key=lambda commit: commit.tree))
    if len(line) < 2:
        message = f"no commit from {request.good or 'the root'} to {request.bad} changes a file"
        raise UserError(message, "choose ends whose trees differ")

    suspects: tuple[int, ...] = ()
    if request.suspects:
        touching = repository.touching(line[0].sha, bad, request.suspects)
        suspects = tuple(position for position, commit in enumerate(line) if commit.sha in touching)
        if not suspects:
            notices.append(f"No commit in the range touches {', '.join(request.suspects)}.")
    return Hunt(request, str(repository.root), stage, criterion, line, suspects, tuple(notices))

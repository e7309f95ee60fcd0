"""A hunt, frozen: the stage, the line of commits, and what is carried along it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.model.stage import Stage
from orchestrator.sources.patches import Patch, read_patch
from orchestrator.sources.repository import Carried, Commit, Repository
from orchestrator.studies.bisection.search import Advice, Search
from orchestrator.studies.stage_under_test import Criterion, StageOptions, ungated
from orchestrator.studies.trials import Trial, TrialLog

FIXED = "+fix"  # ends the name of a trial that carried the fixes


@dataclass(frozen=True)
class Request:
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


@dataclass(frozen=True)
class Hunt:
    request: Request
    repo: str
    stage: Stage
    criterion: Criterion
    line: tuple[Commit, ...]  # oldest first; each has another tree than the one before
    suspects: tuple[int, ...]
    notices: tuple[str, ...] = ()

    def probe(self, name: str) -> tuple[Stage, tuple[Carried, ...]]:
        """The stage that measures a trial, and what became of each patch."""
        commit = name.removesuffix(FIXED)
        source, carried = Repository(Path(self.repo)).carry(commit, self.patches(name))
        stage = ungated(self.stage, replace(source, image=self.request.image))
        return replace(stage, name=f"{stage.name}@{short(name)}"), carried

    def patches(self, name: str) -> tuple[Patch, ...]:
        return self.request.patches + (self.request.fixes if name.endswith(FIXED) else ())

    def reading(self, value: float) -> float:
        return math.log(value) if self.criterion.higher_is_better else -math.log(value)


@dataclass(frozen=True)
class Pass:
    """One search along a stretch of the line. The second carries the fixes, from the first culprit on."""

    start: int
    names: tuple[str, ...]  # of the trial at each of the search's positions
    search: Search
    advice: Advice


def short(name: str) -> str:
    return name[:10] + FIXED * name.endswith(FIXED)


def read_patches(paths: Sequence[Path]) -> tuple[Patch, ...]:
    return tuple(replace(read_patch(path), name=path.name) for path in paths)


def freeze(request: Request, repo: Path, stage_options: StageOptions) -> Hunt:
    stage = stage_options.stage(request.stage)
    criterion = Criterion.of(stage, request.metric, request.concurrency)
    repository = Repository(repo)
    bad = repository.resolve(request.bad)
    commits, notices = repository.first_parents(bad), []
    if request.good is not None:
        good = repository.resolve(request.good)
        commits = commits[_start(repository, commits, good, request) :]
        if commits[0].sha != good:
            notices.append(
                f"{request.good} is no first parent, so the hunt starts at its fork, {commits[0].sha[:10]}."
            )
    line = tuple(next(same) for _, same in itertools.groupby(commits, key=lambda commit: commit.tree))
    if len(line) < 2:
        message = f"no commit from {request.good or 'the root'} to {request.bad} changes a file"
        raise UserError(message, "choose ends whose trees differ")
    touching = repository.touching(line[0].sha, bad, request.suspects) if request.suspects else set()
    suspects = tuple(position for position, commit in enumerate(line) if commit.sha in touching)
    if request.suspects and not suspects:
        notices.append(f"No commit in the range touches {', '.join(request.suspects)}.")
    return Hunt(request, str(repository.root), stage, criterion, line, suspects, tuple(notices))


def _start(repository: Repository, commits: Sequence[Commit], good: str, request: Request) -> int:
    if not repository.is_ancestor(good, commits[-1].sha):
        fix = "swap the ends, or give their merge base as --good"
        raise UserError(f"--good {request.good} is no ancestor of --bad {request.bad}", fix)
    return max(0, len(commits) - 1 - repository.distance(good, commits[-1].sha))


def passes(hunt: Hunt, log: TrialLog) -> list[Pass]:
    trials = log.standing
    search = Search(
        size=len(hunt.line),
        noise=log.noise,
        least=hunt.criterion.least,
        starts_good=hunt.request.good is not None,
        goal=hunt.criterion.limit and hunt.reading(hunt.criterion.limit),
        suspects=frozenset(hunt.suspects),
        width=hunt.request.parallel,
    )
    first = _pass(hunt, trials, search, 0, [commit.sha for commit in hunt.line])
    if not hunt.request.fixes or first.advice.end != "found":
        return [first]
    step = first.advice.steps[0]
    names = [first.names[step.parent], *(name + FIXED for name in first.names[step.parent + 1 :])]
    suspects = frozenset(p - step.parent for p in (step.culprit, *hunt.suspects) if p > step.parent)
    search = replace(search, size=len(names), starts_good=True, suspects=suspects)
    return [first, _pass(hunt, trials, search, step.parent, names)]


def _pass(hunt: Hunt, trials: Sequence[Trial], search: Search, start: int, names: Sequence[str]) -> Pass:
    positions = {name: position for position, name in enumerate(names)}
    for trial in trials:
        if trial.name in positions:
            reading = hunt.reading(trial.value) if trial.valid and trial.value else None
            search = search.told(positions[trial.name], reading)
    return Pass(start, tuple(names), search, search.advise())

"""Where along a hunt's line each of its patches applies."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

from orchestrator.sources import Repository
from orchestrator.sources.patches import Fit
from orchestrator.studies.bisection.design import Hunt, commit_of
from orchestrator.studies.trials import TrialLog


@dataclass(frozen=True)
class PatchRange:
    """Commits on which one patch fares alike, as far as probes and halving between them can tell."""

    patch: str
    fit: Fit
    first: str
    last: str


def patch_ranges(hunt: Hunt, log: TrialLog) -> tuple[PatchRange, ...]:
    """The ranges of each patch and fix, oldest first."""
    patches = hunt.request.patches + hunt.request.fixes
    if not patches:
        return ()
    repository = Repository(Path(hunt.repo))
    probed = {commit_of(trial.name) for trial in log.trials}

    # Try the patches on each probe, and then halve every gap across which one of them fares differently.
    fits: dict[int, list[Fit]] = {}
    pending = [position for position, commit in enumerate(hunt.line) if commit.sha in probed]
    while pending:
        for position in pending:
            _, carried = repository.carry(hunt.line[position].sha, patches)
            fits[position] = [one.fit for one in carried]
        gaps = itertools.pairwise(sorted(fits))
        pending = [(old + new) // 2 for old, new in gaps if new - old > 1 and fits[old] != fits[new]]

    ranges = []
    for index, patch in enumerate(patches):
        fit_at = {position: fits[position][index] for position in sorted(fits)}
        for fit, positions in itertools.groupby(fit_at, key=fit_at.__getitem__):
            commits = [hunt.line[position].sha for position in positions]
            ranges.append(PatchRange(patch.name, fit, commits[0], commits[-1]))
    return tuple(ranges)

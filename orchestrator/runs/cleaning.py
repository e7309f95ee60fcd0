"""Finding and removing what is old in a cluster's working folder."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.planning import site
from orchestrator.runs import index, views

_CACHES = ("builds/*", "artifacts/*", "images/*.sqsh")


def stale(cluster: Cluster, age: float) -> list[Path]:
    workdir = site.workdir(cluster)
    own = set(workdir.glob("runs/*"))
    live = {f for f in own | {Path(entry.folder) for entry in index.entries()} if f.is_dir() and _is_live(f)}
    spared = live | {Path(path) for folder in live for path in _used_by(folder)}
    cached = (path for pattern in _CACHES for path in workdir.glob(pattern))
    spared |= {job.parent for job in workdir.glob("builds/*/job-*") if _is_live(job)}
    return sorted(p for p in (*own, *cached) if p not in spared and time.time() - p.stat().st_mtime >= age)


def remove(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    for entry in index.entries():
        if Path(entry.folder) in paths:
            index.forget(entry)


def _is_live(folder: Path) -> bool:
    return views.state(folder) != "over"


def _used_by(folder: Path) -> Iterator[str]:
    with contextlib.suppress(UserError):  # a run that is only half set up uses nothing yet
        for case in (
            case for run in views.runs_in(folder) for stage in run.stages for case in stage.plan.cases
        ):
            yield from filter(None, (case.image_file, case.artifact, case.build and case.build.folder))

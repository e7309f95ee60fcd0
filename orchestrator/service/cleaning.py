"""Finding and removing what is old in a cluster's working folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator import places
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.runs.folder import index, status

_CACHES = ("builds/*", "artifacts/*", "images/*.sqsh", "repos/*")


def stale(cluster: Cluster, age: float) -> list[Path]:
    """Only this user's: what others have live cannot be known."""
    workdir = places.workdir(cluster.workdir)
    runs = set(workdir.glob("runs/*"))
    known = runs | {entry.path for entry in index.entries()}
    live = {folder for folder in known if folder.is_dir() and _is_live(folder)}
    used = live | {Path(path) for folder in live for path in _used_by(folder)}
    used |= {job for job in workdir.glob("builds/*/job-*") if _is_live(job)}
    used |= set(workdir.glob("repos/*") if live else ())  # a run that has yet to build needs its commits
    spared = {parent for path in map(Path.resolve, used) for parent in (path, *path.parents)}
    cached = (path for pattern in _CACHES for path in workdir.glob(pattern))
    return sorted(path for path in (*runs, *cached) if path.resolve() not in spared and _is_old(path, age))


def remove(paths: Sequence[Path]) -> None:
    for path in paths:
        index.forget(path)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _is_old(path: Path, age: float) -> bool:
    stat = path.lstat()
    return stat.st_uid == os.getuid() and time.time() - stat.st_mtime >= age


def _is_live(folder: Path) -> bool:
    return status.state(folder) != "over"


def _used_by(folder: Path) -> Iterator[str]:
    with contextlib.suppress(UserError):  # a run that is only half set up uses nothing yet
        stages = (stage for run in status.runs_of(index.Entry("", str(folder))) for stage in run.stages)
        for case in (case for stage in stages for case in stage.outline.cases):
            yield from filter(None, (case.image_file, case.artifact, case.build and case.build.folder))

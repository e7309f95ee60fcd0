"""A user's index of runs, kept in the cluster's workdir too, where a shell with new XDG folders finds it."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from orchestrator import files
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.runs import index


def _folder(workdir: str) -> Path:
    return Path(workdir, f".index-{os.getuid()}")


def register(cluster: Cluster, entry: index.Entry) -> None:
    """In the index, and in the roster without a history's URL, which may hold a password."""
    adopt(cluster)
    index.register(entry)
    if cluster.workdir:
        entry = index.find(entry.folder)
        is_file = entry.history and "://" not in entry.history
        _folder(cluster.workdir).mkdir(parents=True, exist_ok=True, mode=0o700)
        path = _folder(cluster.workdir) / f"{files.digest(entry.folder)[:24]}.json"
        codec.save(path, dataclasses.replace(entry, history=entry.history if is_file else None))


def adopt(cluster: Cluster) -> None:
    """Bring the index up to date with what other machines have started on the cluster."""
    if not cluster.workdir or not _is_ours(_folder(cluster.workdir)):
        return
    known = {entry.folder: entry for entry in index.entries()}
    listed = ((codec.load(index.Entry, path), path) for path in _folder(cluster.workdir).glob("*.json"))
    for entry, path in sorted(((e, p) for e, p in listed if e), key=lambda pair: pair[0].started):
        own = known.get(entry.folder)
        if not Path(entry.folder).is_dir():
            path.unlink(missing_ok=True)
        elif own is None or own.id != entry.id or not set(entry.tags) <= set(own.tags):
            history = entry.history or (own.history if own else None)
            index.register(dataclasses.replace(entry, history=history))


def _is_ours(folder: Path) -> bool:
    """An entry says what `watch` executes, so another user must not be able to plant one."""
    return folder.is_dir() and folder.stat().st_uid == os.getuid()

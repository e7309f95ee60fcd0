"""The runs, experiments and hunts that this user has started, so that any shell can find them.

The index lies in the XDG state folder. A cluster's workdir holds a copy, for shells with other XDG folders.
"""

from __future__ import annotations

import dataclasses
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.cluster import Cluster


@dataclass(frozen=True)
class Entry:
    id: str
    folder: str
    tags: tuple[str, ...] = ()
    history: str | None = None  # kept here and not in the run folder, because a URL may hold a password
    started: float = 0.0

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @property
    def is_study(self) -> bool:
        """An experiment or a hunt, whose folder holds a run for each round."""
        return formats.DESIGN.exists(self.path)


@dataclass(frozen=True)
class _Named:
    id: str


def id_in(folder: Path) -> str | None:
    """Of the run in that folder."""
    named = formats.RUN.load(_Named, folder)
    return named.id if named else None


def holds_work(folder: Path) -> bool:
    return formats.RUN.exists(folder) or formats.DESIGN.exists(folder)


def key_of(folder: str | Path) -> str:
    """The key under which something is kept about a folder."""
    return files.digest(str(Path(folder).resolve()))[:24]


def _file(folder: str | Path) -> formats.Format:
    return formats.INDEX_ENTRY.named(key_of(folder))


def _own() -> Path:
    return places.state_home() / "index"


def _copy_in(workdir: str) -> Path:
    return Path(workdir, f".index-{os.getuid()}")


def register(entry: Entry, cluster: Cluster | None = None) -> Entry:
    """Attaching to a run takes away neither its tags nor its history. Gives the entry as it now stands."""
    if cluster:
        adopt(cluster)
    before = _file(entry.folder).load(Entry, _own())
    before = before if before and before.id == entry.id else entry
    tags, history = tuple(dict.fromkeys((*before.tags, *entry.tags))), entry.history or before.history
    entry = dataclasses.replace(entry, tags=tags, history=history, started=entry.started or time.time())
    _save(_own(), entry)
    if cluster and cluster.workdir:
        is_url = "://" in (history or "")
        _save(_copy_in(cluster.workdir), dataclasses.replace(entry, history=None if is_url else history))
    return entry


def _save(index: Path, entry: Entry) -> None:
    index.mkdir(parents=True, exist_ok=True, mode=0o700)
    _file(entry.folder).save(index, entry)


def adopt(cluster: Cluster) -> None:
    """Bring the index up to date with what this user has started on the cluster from other machines."""
    copy = _copy_in(cluster.workdir) if cluster.workdir else None
    if not (copy and copy.is_dir() and copy.stat().st_uid == os.getuid()):
        return
    known = {entry.folder: entry for entry in entries()}
    for entry in _read(copy):
        own = known.get(entry.folder)
        if not entry.path.is_dir():
            _file(entry.folder).remove(copy)
        elif own is None or own.id != entry.id or not set(entry.tags) <= set(own.tags):
            register(entry)


def forget(folder: Path) -> None:
    _file(folder).remove(_own())


def entries() -> list[Entry]:
    """Those whose folders are still there, oldest first."""
    return [entry for entry in _read(_own()) if entry.path.is_dir()]


def _read(index: Path) -> list[Entry]:
    found = filter(None, (formats.INDEX_ENTRY.load_file(Entry, path) for path in index.glob("*.json")))
    return sorted(found, key=lambda entry: entry.started)


def find(run: str | None) -> Entry:
    """By its folder or its id; without either, the latest."""
    if not (run and holds_work(Path(run))):
        if matches := [entry for entry in entries() if run in (None, entry.id)]:
            return matches[-1]
        if not (run and os.access(f"{run}/.", os.F_OK)):
            message = "no run has been started yet" if run is None else f"{run!r} is no run's folder or id"
            raise UserError(message, "`stagectl status --all` lists the runs")
    folder = Path(run).resolve()
    known, name = _file(folder).load(Entry, _own()), id_in(folder)
    return known if known and name in (None, known.id) else Entry(name or folder.name, str(folder))


def locate(run: str | None) -> Path:
    return find(run).path


def checked_history(history: str | None) -> str | None:
    """--history in a form that means the same in any folder. Raises UserError for a malformed one."""
    if history is None:
        return None
    from orchestrator.runs.prepare import preflight

    if re.search("://|^postgres|password=", history):  # a file needs no check, and the import is slow
        from orchestrator.history import service

        service.check(history)
    if "://" not in (file := history.removeprefix("sqlite:///")):
        history = str(Path(os.path.expanduser(file)).absolute())  # noqa: PTH111 - it never raises
        preflight.check_utf8("the history", history)
    return history

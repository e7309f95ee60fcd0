"""The runs, experiments and hunts that this user has started, so that any shell can find them."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import UserError
from orchestrator.model import codec


@dataclass(frozen=True)
class Entry:
    id: str
    folder: str
    tags: tuple[str, ...] = ()
    history: str | None = None  # kept here and not in the run folder, because a URL may hold a password
    resume: tuple[str, ...] = ()  # for an experiment or hunt: the arguments that take it up again
    cwd: str | None = None  # where they mean what they meant
    started: float = 0.0


def _folder() -> Path:
    return places.state_home() / "index"


def _path(folder: str | Path) -> Path:
    return _folder() / f"{files.digest(str(Path(folder).resolve()))[:24]}.json"


def register(entry: Entry) -> None:
    """A run keeps the tags that it had, so that attaching to it does not hide it from `cancel --tag`."""
    _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    before = codec.load(Entry, _path(entry.folder))
    tags = (*before.tags, *entry.tags) if before and before.id == entry.id else entry.tags
    entry = dataclasses.replace(entry, tags=tuple(dict.fromkeys(tags)), started=entry.started or time.time())
    codec.save(_path(entry.folder), entry)


def forget(entry: Entry) -> None:
    _path(entry.folder).unlink(missing_ok=True)


def entries() -> list[Entry]:
    """Oldest first."""
    found = filter(None, (codec.load(Entry, path) for path in _folder().glob("*.json")))
    return sorted(found, key=lambda entry: entry.started)


def find(run: str | None) -> Entry:
    """By its folder or its id; without either, the latest."""
    if run and Path(run).is_dir():
        folder = Path(run).resolve()
        name = (files.read_json(folder / "run.json") or {}).get("id", folder.name)
        return codec.load(Entry, _path(folder)) or Entry(name, str(folder))
    matches = [entry for entry in entries() if run in (None, entry.id) and Path(entry.folder).is_dir()]
    if not matches:
        message = f"{run} is neither a run's folder nor a run's id" if run else "no run has been started yet"
        raise UserError(message, "`stagectl status --all` lists the runs")
    return matches[-1]


def locate(run: str | None) -> Path:
    return Path(find(run).folder)


def checked_history(history: str | None) -> str | None:
    """--history in a form that means the same in any folder. Raises UserError for a malformed one."""
    if history is None:
        return None
    if "://" not in history:
        return str(Path(history).absolute())
    from orchestrator.history import service

    service.check(history)
    return history

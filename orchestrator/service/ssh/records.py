"""What this machine remembers of runs on remote clusters, so that later commands need no --cluster."""

from __future__ import annotations

import dataclasses
import os
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import Problem, UserError
from orchestrator.model import formats
from orchestrator.model.cluster import Cluster
from orchestrator.runs.folder import index, mirror


@dataclass(frozen=True)
class Marker:
    """In a mirror. It holds no way to connect, since mirrors get archived and passed around."""

    id: str
    cluster: str


@dataclass(frozen=True)
class Record:
    id: str
    cluster: Cluster
    mirror: str
    folder: str | None = None  # on the cluster, once it has answered
    tags: tuple[str, ...] = ()
    started: float = 0.0

    @property
    def there(self) -> str:
        """What a command on the login node calls the run."""
        return self.folder or self.id


def _store() -> Path:
    return places.state_home() / "remote"


def _file(mirror: str | Path) -> formats.Format:
    return formats.REMOTE_RUN.named(index.key_of(mirror))


def marker(folder: Path) -> Marker | None:
    return formats.MIRROR_MARK.load(Marker, folder) if os.access(folder, os.F_OK) else None


def prepare(cluster: Cluster, run_id: str | None, out: Path | None) -> Record:
    """The record of a run that is to begin, or to be attached to. Nothing is written."""
    from orchestrator.runs.folder.run import new_id

    held = out and marker(out)
    name = run_id or (held.id if held else new_id())
    if out and held and held != Marker(name, cluster.name):
        message = f"this folder mirrors the run {held.id} on {held.cluster}, and is left as it is"
        raise UserError([Problem(message, "choose another --out", str(out))])
    if out and not held:
        mirror.check(out, name)
    folder = out or places.state_home() / "runs" / f"{name}@{files.safe_name(cluster.name)}"
    before = of_mirror(folder)
    return Record(name, cluster, str(folder.resolve()), tags=before.tags if before else ())


def keep(record: Record) -> None:
    _store().mkdir(parents=True, exist_ok=True, mode=0o700)
    formats.MIRROR_MARK.save(Path(record.mirror), Marker(record.id, record.cluster.name))
    _file(record.mirror).save(_store(), dataclasses.replace(record, started=time.time()))


def forget(record: Record) -> None:
    _file(record.mirror).remove(_store())
    formats.MIRROR_MARK.remove(Path(record.mirror))
    if not any(Path(record.mirror).iterdir()):
        Path(record.mirror).rmdir()


def of_mirror(folder: Path) -> Record | None:
    record, held = _file(folder).load(Record, _store()), marker(folder)
    return record if record and held and held.id == record.id else None


def known() -> list[Record]:
    """Oldest first."""
    found = (formats.REMOTE_RUN.load_file(Record, path) for path in _store().glob("*.json"))
    return sorted(filter(None, found), key=lambda record: record.started)

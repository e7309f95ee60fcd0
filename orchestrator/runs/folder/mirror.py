"""A copy of the results and logs of a run or a study, in the caller's workspace.

The workspace may hold the user's own files, so only the names that stagectl writes are copied into it.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Collection
from pathlib import Path

from orchestrator import files
from orchestrator.errors import Problem, UserError
from orchestrator.model import formats
from orchestrator.runs.folder.work import KINDS, WorkFolder

_MANIFESTS = tuple(kind.manifest.name for kind in KINDS)


def check(mirror: Path, source: WorkFolder, run_id: str, identity: str) -> None:
    """Raise UserError unless `mirror` is free, or is an earlier copy of this very work."""
    _refuse_unwritable(mirror)
    copy = WorkFolder(mirror, source.kind)
    if not copy.holds(identity):
        return
    if stored_id := copy.stored_id():
        is_its_copy = stored_id == run_id
    else:  # a study's manifest has no id, and an equal command may have frozen other commits
        manifest = source.kind.manifest
        is_its_copy = files.read_json(manifest.path(mirror)) == files.read_json(manifest.path(source.path))
    if not is_its_copy:
        raise copy.mismatch_error()


def _refuse_unwritable(mirror: Path) -> None:
    """The copy is made last, so a place that cannot take it must be refused before any job runs."""
    folder = mirror.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        message = "this is not a folder that you can write in"
        raise UserError([Problem(message, "choose another --out", str(nearest))])


def contents(folder: Path, top_names: Collection[str] | None = None) -> list[str]:
    """List the files to copy, in their order. `top_names` limits them to what lies under those names.

    A link is left out: a job could aim it at a secret.
    """

    def is_wanted(parent: str, name: str) -> bool:
        if top_names is not None and parent == str(folder):
            return name in top_names and not name.startswith(".")
        return not name.startswith(".")

    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if is_wanted(parent, name) and name != "submitit"]
        for name in names:
            path = Path(parent, name)
            if is_wanted(parent, name) and _is_plain_file(path):
                found.append(path.relative_to(folder).as_posix())
    return sorted(found, key=_copy_order)


def _is_plain_file(path: Path) -> bool:
    try:
        return stat.S_ISREG(path.lstat().st_mode)
    except OSError:  # a live run has just removed it, or a job has closed its folder
        return False


def _copy_order(name: str) -> tuple[int, bool, bool, str]:
    """The manifest first, by which a copy that was cut off is still known as ours. Reports before logs."""
    return name.count("/"), name not in _MANIFESTS, name == formats.RUN_RESULT.name, name


def copy(source: WorkFolder, mirror: Path, run_id: str) -> list[str]:
    """Bring the mirror up to date. Gives the files that were left out because they cannot be read."""
    if mirror.exists() and mirror.samefile(source.path):
        return []
    check(mirror, source, run_id, source.stored_identity())  # again: hours may have passed since the start
    for name in source.kind.removable:
        (mirror / name).unlink(missing_ok=True)
    unreadable = []
    for name in contents(source.path, source.kind.names):
        if not os.access(source.path / name, os.R_OK):
            unreadable.append(name)
            continue
        target = mirror / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_symlink():  # or the copy would be written to wherever it leads
            target.unlink()
        shutil.copy2(source.path / name, target)
    return unreadable


def warning_about(unreadable_file: Path) -> Problem:
    """What to tell the user of a file that the mirror lacks."""
    return Problem(
        "this file cannot be read, so it is not copied", file=str(unreadable_file), severity="warning"
    )

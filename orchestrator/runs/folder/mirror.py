"""A copy of the results and logs of a run, experiment or hunt, in the caller's workspace."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from orchestrator.errors import Problem, UserError
from orchestrator.model import formats
from orchestrator.runs.folder import index

# Files that may go away again
PASSING = (formats.RUN_RESULT.name, formats.STUDY_PROGRESS.name, formats.CANCEL.name, formats.OUTAGE.name)
_FIRST = (formats.RUN.name, formats.DESIGN.name)  # by which a copy that was cut off is still known as ours


def check(mirror: Path, run_id: str) -> None:
    from orchestrator.runs.folder.run import refuse_foreign

    refuse_foreign(mirror)
    if index.id_in(mirror) not in (None, run_id):
        message = "this folder holds a different run, which is left as it is"
        raise UserError([Problem(message, "choose another --out", str(mirror))])


def contents(folder: Path) -> list[str]:
    """The files to copy, the reports before the logs. A link is left out: a job could aim it at a secret."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "submitit"]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [p.relative_to(folder).as_posix() for p in paths if p.is_file() and not p.is_symlink()]
    return sorted(
        found, key=lambda name: (name.count("/"), name not in _FIRST, name == formats.RUN_RESULT.name, name)
    )


def copy(folder: Path, mirror: Path) -> None:
    if mirror.exists() and mirror.samefile(folder):
        return
    for name in PASSING:
        (mirror / name).unlink(missing_ok=True)
    for name in contents(folder):
        (mirror / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, mirror / name)

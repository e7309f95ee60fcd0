"""A copy of a run's results and logs, in the caller's workspace."""

from __future__ import annotations

import shutil
from pathlib import Path

from orchestrator import files
from orchestrator.errors import Problem, UserError
from orchestrator.model.plan import RUNTIME
from orchestrator.runs.folder import refuse_foreign


def check(mirror: Path, run_id: str) -> None:
    refuse_foreign(mirror)
    if (held := files.read_json(mirror / "run.json")) and held.get("id") != run_id:
        message = "this folder holds a different run, which is left as it is"
        raise UserError([Problem(message, "choose another --out", str(mirror))])


def copy(run: Path, mirror: Path) -> None:
    if not (mirror.exists() and mirror.samefile(run)):
        mirror.mkdir(parents=True, exist_ok=True)
        shutil.copy(run / "run.json", mirror)  # first, so that a copy that is cut off is still known as ours
        shutil.copytree(
            run, mirror, ignore=shutil.ignore_patterns(RUNTIME, ".*", "submitit"), dirs_exist_ok=True
        )

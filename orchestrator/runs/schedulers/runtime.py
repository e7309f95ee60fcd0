"""The copy of the code that a run carries, so that its jobs need no installation and outlive an upgrade."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
from pathlib import Path

from orchestrator import places
from orchestrator.model.plan import RUNTIME

_OWN = ("__init__.py", "errors.py", "files.py", "model", "evidence", "supervisor")
_SUBMITIT = ("submitit", "cloudpickle", "typing_extensions")  # all pure Python
_UNWANTED = re.compile(r"^test_|^conftest|\.pyc\.")  # the last is a file that Python is still writing


def install(run: Path, *, slurm: bool, simulator: bool) -> None:
    if (run / RUNTIME).exists():
        return
    draft = run / f"{RUNTIME}.{os.urandom(6).hex()}"
    try:
        _fill(draft, slurm, simulator)
        draft.rename(run / RUNTIME)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not (run / RUNTIME).exists():  # else another process was quicker
            raise


def _fill(draft: Path, slurm: bool, simulator: bool) -> None:
    for name in (*_OWN, *(["simulator"] if simulator else [])):
        _copy(places.PACKAGE / name, draft / "orchestrator")
    for name in _SUBMITIT if slurm else ():
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        _copy(Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin), draft)
    for program in draft.glob("orchestrator/simulator/bin/*"):
        program.chmod(0o755)  # not every installer keeps the mode


def boot_command(run: Path, python: str) -> list[str]:
    """Isolated, so that nothing installed or set on the node changes the supervisor."""
    return [python, "-I", "-S", str(run / RUNTIME / "orchestrator" / "supervisor" / "boot.py")]


def _copy(source: Path, into: Path) -> None:
    """With times kept, so that the compiled files stay valid. copytree would hide why a copy failed."""
    into.mkdir(parents=True, exist_ok=True)
    if not source.is_dir():
        shutil.copy2(source, into)
        return
    for entry in source.iterdir():
        if not _UNWANTED.search(entry.name):
            _copy(entry, into / source.name)

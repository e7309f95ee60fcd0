"""The copy of the code that a run carries, so that its jobs need no installation and outlive an upgrade."""

from __future__ import annotations

import importlib.util
import os
import shutil
from pathlib import Path

from orchestrator import places
from orchestrator.model.plan import RUNTIME

_OWN = ("__init__.py", "errors.py", "files.py", "model", "evidence", "supervisor")
_SUBMITIT = ("submitit", "cloudpickle", "typing_extensions")  # all pure Python


def install(run: Path, *, slurm: bool, simulator: bool) -> None:
    if (run / RUNTIME).exists():
        return
    draft = run / f"{RUNTIME}.{os.urandom(6).hex()}"
    for name in (*_OWN, *(["simulator"] if simulator else [])):
        _copy(places.PACKAGE / name, draft / "orchestrator")
    for name in _SUBMITIT if slurm else ():
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        _copy(Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin), draft)
    for program in draft.glob("orchestrator/simulator/bin/*"):
        program.chmod(0o755)  # not every installer keeps the mode
    try:
        draft.rename(run / RUNTIME)
    except OSError:
        shutil.rmtree(draft)  # another process was quicker
        if not (run / RUNTIME).exists():
            raise


def boot_command(run: Path, python: str) -> list[str]:
    """Isolated, so that nothing installed or set on the node changes the supervisor."""
    return [python, "-I", "-S", str(run / RUNTIME / "orchestrator" / "supervisor" / "boot.py")]


def _copy(source: Path, into: Path) -> None:
    """With times kept, so that the compiled files stay valid."""
    into.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(
            source, into / source.name, ignore=shutil.ignore_patterns("test_*", "conftest*", "*.pyc.*")
        )
    else:
        shutil.copy2(source, into)

"""What a plan depends on of the machine that submits it."""

from __future__ import annotations

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator import places


@dataclass(frozen=True)
class Host:
    """The submitting machine, as data, so that planning itself looks at nothing."""

    cwd: Path  # relative paths lie under it
    state_home: Path  # the working folder of a cluster that names none
    arch: str  # of a cluster that names none
    python: str  # likewise
    has_enroot: bool  # without it, an image cannot be cached ahead of the job

    @classmethod
    def here(cls) -> Host:
        has_enroot = shutil.which("enroot") is not None
        return cls(Path.cwd(), places.state_home(), platform.machine(), sys.executable, has_enroot)

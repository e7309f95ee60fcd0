"""The secrets that the folder of a run or a study holds in its definitions."""

from __future__ import annotations

import contextlib
from pathlib import Path

from orchestrator import files, redaction
from orchestrator.errors import UserError
from orchestrator.model import formats


def mask_of(folder: Path) -> redaction.Mask:
    """What hides the secrets of the folder's stages and profile in a copy of its files."""
    stage_files = sorted(folder.glob(f"stages/*/{formats.STAGE.name}"))
    top_files = [file.path(folder) for file in (formats.RUN, formats.DESIGN, formats.STUDY_OPTIONS)]
    definitions = []
    for path in (*top_files, *stage_files):
        with contextlib.suppress(UserError, OSError):  # a damaged folder is still worth copying
            definitions.append(files.read_json(path))
    return redaction.Mask(definitions, public=[folder.name, *(path.parent.name for path in stage_files)])

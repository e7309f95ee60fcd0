"""The secrets that the folder of a run or a study holds in its definitions."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Iterator
from pathlib import Path

from orchestrator import files, redaction
from orchestrator.errors import Blame, UserError
from orchestrator.model import codes, formats
from orchestrator.model.metrics import METRICS
from orchestrator.model.result import Decision, Outcome

# A weak password may equal a word by which records are read and found. Masked, the copy would not open, or
# would enter another series. Every result publishes these words anyway.
_OWN_WORDS = (
    *typing.get_args(Outcome),
    *typing.get_args(Decision),
    *typing.get_args(Blame),
    *("failed", "unknown", "fixed", "history", "stagectl"),
    *codes.CODES,
    *METRICS,
)
_NAMING_KEYS = {"name", "selector", "engine", "gpu", "scheduler", "commit", "branch", "target_branch"}


def mask_of(folder: Path) -> redaction.Mask:
    """What hides the secrets of the folder's stages and profile in a copy of its files."""
    stage_files = sorted(folder.glob(f"stages/*/{formats.STAGE.name}"))
    top_files = [file.path(folder) for file in (formats.RUN, formats.DESIGN, formats.STUDY_OPTIONS)]
    definitions = []
    for path in (*top_files, *stage_files):
        with contextlib.suppress(UserError, OSError):  # a damaged folder is still worth copying
            definitions.append(files.read_json(path))
    folder_names = [folder.name, *(path.parent.name for path in stage_files)]
    return redaction.Mask(definitions, public=[*folder_names, *_OWN_WORDS, *_names(definitions)])


def _names(data: object) -> Iterator[str]:
    """The names of the cluster, the stages, their engines and the like in stored definitions."""
    if isinstance(data, list):
        for item in data:
            yield from _names(item)
    elif isinstance(data, dict):
        for key, item in data.items():
            if key in _NAMING_KEYS and isinstance(item, str):
                yield item
            elif key not in ("env", "config"):  # their keys are the user's
                yield from _names(item)

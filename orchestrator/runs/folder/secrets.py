"""The secrets that the folder of a run or a study may hold: those of its definitions and of its submitter."""

from __future__ import annotations

import contextlib
import json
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
_NAMING_KEYS = {
    *("id", "name", "selector", "engine", "gpu", "scheduler"),
    *("commit", "sha", "tree", "merge_base", "image_id", "artifact_digest", "branch", "target_branch"),
}


def mask_of(folder: Path) -> redaction.Mask:
    """What hides the secrets in a copy of the folder's files."""
    definitions = _definitions(folder)
    folder_names = [folder.name, *(path.name for path in folder.glob("stages/*"))]
    return redaction.Mask(definitions, public=[*folder_names, *_OWN_WORDS, *_names(definitions)])


def alters_definitions(mask: redaction.Mask, folder: Path) -> bool:
    """Whether a masked copy's stages or profile would differ, so that it could not be run again."""
    return mask.alters(json.dumps(_definitions(folder)).encode())


def _definitions(folder: Path) -> list[object]:
    stage_files = sorted(folder.glob(f"stages/*/{formats.STAGE.name}"))
    top_files = [file.path(folder) for file in (formats.RUN, formats.DESIGN, formats.STUDY_OPTIONS)]
    definitions = []
    for path in (*top_files, *stage_files):
        with contextlib.suppress(UserError, OSError):  # a damaged folder is still worth copying
            definitions.append(files.read_json(path))
    return definitions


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

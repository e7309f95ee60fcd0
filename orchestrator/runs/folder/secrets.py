"""The secrets that the folder of a run or a study may hold: those of its definitions and of its submitter."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import typing
from collections.abc import Iterator
from pathlib import Path

from orchestrator import files, redaction
from orchestrator.errors import UserError
from orchestrator.model import codes, formats
from orchestrator.model.attempt import Event
from orchestrator.model.metrics import METRICS
from orchestrator.model.plan import Plan
from orchestrator.model.result import RunResult
from orchestrator.model.stage import Stage
from orchestrator.runs.folder.run import Manifest

_NAMING_KEYS = {
    *("id", "name", "kind", "selector", "engine", "gpu", "scheduler"),
    *("commit", "sha", "tree", "merge_base", "image_id", "artifact_digest", "branch", "target_branch"),
}


def mask_of(folder: Path) -> redaction.Mask:
    """What hides the secrets in a copy of the folder's files."""
    definitions = _definitions(folder)
    folder_names = [folder.name, *(path.name for path in folder.glob("stages/*"))]
    return redaction.Mask(definitions, public=[*folder_names, *_own_words(), *_names(definitions)])


def alters_definitions(mask: redaction.Mask, folder: Path) -> bool:
    """Whether a masked copy's stages or profile would differ, so that it could not be run again."""
    return mask.alters(json.dumps(_definitions(folder)).encode())


@functools.cache
def _own_words() -> frozenset[str]:
    """The words by which records are read and found. Every result publishes them anyway.

    A weak password or a CI's CACHE_KEY may equal one. Masked, the copy would not open, or would enter
    another series.
    """
    words = {"history", "stagectl", *codes.CODES, *METRICS}
    kinds: list[object] = [Manifest, Stage, Plan, Event, RunResult]
    seen = set()
    while kinds:
        kind = kinds.pop()
        if typing.get_origin(kind) is typing.Literal:
            words.update(typing.get_args(kind))
        elif not dataclasses.is_dataclass(kind):
            kinds += typing.get_args(kind)
        elif kind not in seen:
            seen.add(kind)
            kinds += typing.get_type_hints(kind).values()
    return frozenset(words)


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

"""`convert`: stages, or srt-slurm's cluster file, as native files."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import files
from orchestrator.definitions.converting import file_text, stage_text
from orchestrator.definitions.native.documents import kind_of, read_mapping
from orchestrator.definitions.selection import Selection, select
from orchestrator.definitions.srt.cluster_file import as_profile
from orchestrator.errors import Problem, UserError
from orchestrator.service.inputs import Definitions


class NativeFile(NamedTuple):
    """A stage or a profile in the native format."""

    name: str
    document: Mapping[str, Any]
    text: str
    path: Path | None  # where --out puts it


def convert_stages(
    selection: Selection, definitions: Definitions, out: Path | None, warn: Callable[[Problem], None]
) -> list[NativeFile]:
    """The selected stages, with `extends`, the overlay and --set applied. Nothing is written yet."""
    stages, warnings = select(
        selection, definitions.stages_path, definitions.sets, definitions.overlay_path, keep_waives=True
    )
    for warning in warnings:
        warn(warning)
    return [
        NativeFile(stage.name, stage.document, stage_text(stage), _target(out, stage.name))
        for stage in stages
    ]


def is_srtslurm_file(names: Sequence[str]) -> bool:
    """Whether the names are just one, and that is srt-slurm's cluster file."""
    if len(names) != 1 or not os.path.isfile(names[0]):  # noqa: PTH113 - pathlib raises on a long name
        return False
    written, _ = read_mapping(Path(names[0]))
    return kind_of(written) == "srtslurm.yaml"


def convert_profile(source: Path, out: Path | None, warn: Callable[[Problem], None]) -> NativeFile:
    """srt-slurm's cluster file as a profile. Nothing is written yet."""
    profile, warnings = as_profile(source)
    for warning in warnings:
        warn(warning)
    return NativeFile(
        profile["name"], profile, file_text(profile, str(source)), _target(out, profile["name"])
    )


def check_one_stage_per_file(converted: Sequence[NativeFile]) -> None:
    """Refuse several stages that would go into one file, or all to standard output."""
    if len({native.path for native in converted}) < len(converted):
        message = f"there are {len(converted)} stages, and a file holds one"
        raise UserError(message, "give a folder with --out DIR")


def write(converted: Sequence[NativeFile], *, force: bool) -> None:
    """Write those that have a path. Unless forced, none is written if one would replace another text."""
    texts = {native.path: native.text for native in converted if native.path}
    taken = [path for path, text in texts.items() if path.exists() and path.read_bytes() != text.encode()]
    if taken and not force:
        raise UserError(Problem("the file exists", "give --force to replace it", str(path)) for path in taken)
    for path, text in texts.items():
        files.write_text(path, text)


def _target(out: Path | None, name: str) -> Path | None:
    if out is None or out.suffix in (".yaml", ".yml"):
        return out
    return out / f"{files.safe_name(name).lstrip('_')}.yaml"  # the catalogue passes over a leading _

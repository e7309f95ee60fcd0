"""Checking files of every kind, with every problem reported."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.definitions.catalogue import Catalogue, default_folder
from orchestrator.definitions.native import compose
from orchestrator.definitions.native.clusters import load_cluster, load_signatures
from orchestrator.definitions.native.documents import in_order, read_document
from orchestrator.definitions.native.drafts import Draft, duplicates
from orchestrator.definitions.selection import Selection, build_all, choose_drafts, read_overlay
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage


class Findings(NamedTuple):
    stages: list[Stage]  # those without errors
    others: int  # profiles, overlays, experiments and the like
    problems: list[Problem]


def _read_experiment(path: Path) -> object:
    from orchestrator.definitions.native.experiments import read_experiment

    return read_experiment(path)


def _read_srtslurm(path: Path) -> object:
    from orchestrator.definitions.srt.cluster_file import as_profile

    return as_profile(path)


_READERS: Mapping[str, Callable[[Path], object]] = {
    "profile": lambda path: load_cluster(str(path)),
    "srtslurm.yaml": _read_srtslurm,
    "overlay": read_overlay,
    "experiment": _read_experiment,
    "signatures": load_signatures,
    "bot": lambda path: read_document(path, "bot"),
}


def validate(
    words: Sequence[str],
    stages_dir: Path | None = None,
    sets: Sequence[str] = (),
    overlay: Path | None = None,
    **readers: Callable[[Path], object],
) -> Findings:
    """Each word is a path, or else a stage's name or a pattern. No word means the whole folder of stages.

    `readers`, by the kind of file, add the checks that only a higher layer can make.
    """
    drafts: dict[object, Draft] = {}
    others: dict[Path, str] = {}
    problems: list[Problem] = []
    for word in words or [str(default_folder(stages_dir))]:
        try:
            found = _gather(word, stages_dir, others, problems)
        except UserError as error:
            problems += error.problems
            continue
        drafts |= {draft.key: draft for draft in found if draft.key not in drafts}
    for path, kind in others.items():
        try:
            readers.get(kind, _READERS[kind])(path)
        except UserError as error:
            problems += error.problems
    stages, built = build_all(drafts.values(), sets, overlay)
    problems += [*built, *duplicates(draft for draft in drafts.values() if not draft.foreign)]
    if overlay:
        problems += _unmatched(overlay, list(drafts.values()))
    return Findings(stages, len(others), in_order(problems))


def _gather(
    word: str, stages_dir: Path | None, others: dict[Path, str], problems: list[Problem]
) -> list[Draft]:
    if not os.path.exists(word):  # noqa: PTH110 - pathlib raises on a long name
        return choose_drafts(Selection(names=[word]), stages_dir)[0]
    catalogue = Catalogue(Path(word))
    if not (catalogue.drafts or catalogue.others or catalogue.problems):
        raise UserError(f"{word} holds nothing to check", "name stage files or profiles, or a folder of them")
    others |= {path: kind for kind, path in catalogue.others}
    problems += catalogue.problems
    return catalogue.drafts


def _unmatched(overlay: Path, drafts: Sequence[Draft]) -> list[Problem]:
    document = read_document(overlay, "overlay")
    names = [{"name": draft.name, "selector": selector} for draft in drafts for selector in draft.selectors]
    return [
        document.problem(
            f"overlays.{index}.match", "this entry matches no stage", "check its pattern", "warning"
        )
        for index, entry in enumerate(document.data["overlays"])
        if not any(compose.overlay_matches(entry, name) for name in names)
    ]

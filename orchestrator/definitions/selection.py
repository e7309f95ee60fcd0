"""Which stages a command line, a Jenkins build or a comment means."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.definitions.catalogue import SUFFIXES, Catalogue, Stages, default_folder
from orchestrator.definitions.native.documents import in_order, raise_errors
from orchestrator.definitions.native.drafts import Draft, duplicates, duplicates_as_built, with_distinct_names
from orchestrator.definitions.native.tree import Map
from orchestrator.definitions.overlays import load_overlay, read_overlay
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage
from orchestrator.spelling import nearest


@dataclass(frozen=True)
class Selection:
    """What chooses stages. Only `names` may hold paths, since the lists come from comments too."""

    names: Sequence[str] = ()
    stage_list: Sequence[str] = ()
    extra_stage: Sequence[str] = ()
    gpu_type: Sequence[str] = ()
    pre_merge: bool = False
    post_merge: bool = False


class Selected(NamedTuple):
    """The outcome of `select`."""

    stages: tuple[Stage, ...]
    warnings: tuple[Problem, ...]


def select(
    selection: Selection,
    stages_dir: Path | None = None,
    sets: Sequence[str] = (),
    overlay: Path | None = None,
    *,
    keep_waives: bool = False,
) -> Selected:
    """The chosen stages, built. It is never empty: a UserError says why it would be."""
    drafts, warnings = choose_drafts(
        selection, stages_dir, read_overlay(overlay) if overlay else (), keep_waives=keep_waives
    )
    stages, problems = build_all(drafts, sets, overlay, stages_dir)
    raise_errors(problems)
    raise_errors(duplicates(drafts, ["name"]))
    raise_errors(duplicates_as_built(stages))
    return Selected(tuple(stages), (*warnings, *in_order(problems)))


def choose_drafts(
    selection: Selection,
    stages_dir: Path | None,
    overlay: Sequence[Mapping[str, Any]] = (),
    *,
    keep_waives: bool = True,
) -> tuple[list[Draft], list[Problem]]:
    """The chosen stages, not yet built, and warnings. Without `keep_waives`, a named one loses its waive."""
    chooser = _Chooser(stages_dir, overlay)
    drafts = chooser.choose(selection)
    if not keep_waives:
        drafts = [chooser.unwaived_if_named(draft) for draft in drafts]
    return with_distinct_names(drafts), chooser.warnings


def build_all(
    drafts: Iterable[Draft],
    sets: Sequence[str] = (),
    overlay: Path | None = None,
    stages_dir: Path | None = None,
) -> tuple[list[Stage], list[Problem]]:
    """The stages that have no errors, and the errors and warnings of all."""
    drafts = list(drafts)
    entries = overlay_entries(overlay, drafts, stages_dir)
    stages = []
    problems = []
    for draft in drafts:
        stage, found = draft.build(sets, entries)
        problems += found
        if stage:
            stages.append(stage)
    return stages, problems


def overlay_entries(overlay: Path | None, drafts: Sequence[Draft], stages_dir: Path | None) -> list[Map]:
    """The entries of the overlay, if there is one, for these chosen stages.

    Each pattern must match a chosen stage, one in the folder of stages, or one that lies beside a chosen one.
    """
    if overlay is None:
        return []
    return load_overlay(overlay, _known_stages(drafts, stages_dir))


def _known_stages(drafts: Sequence[Draft], stages_dir: Path | None) -> Iterator[Stages]:
    yield Stages(drafts)
    yield Catalogue(default_folder(stages_dir))
    folders = {Path(draft.file).parent for draft in drafts if os.path.isfile(draft.file)}  # noqa: PTH113
    for folder in sorted(folders):
        for file in sorted(folder.glob("*.y*ml")):  # no deeper: a named file may lie in a home folder
            neighbour = Catalogue(file)
            if neighbour.drafts:
                yield neighbour


class _Chooser:
    """Turns one selection into drafts. It reads the folder of stages only if the selection needs it."""

    def __init__(self, stages_dir: Path | None, overlay: Sequence[Mapping[str, Any]]) -> None:
        self.stages_dir = stages_dir
        self.overlay = overlay  # which may say when a stage runs
        self.named_exactly: set[str] = set()  # the stages that were asked for one by one
        self.warnings: list[Problem] = []

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(default_folder(self.stages_dir))

    def choose(self, selection: Selection) -> list[Draft]:
        stage_list = _split_lists(selection.stage_list, "--stage-list")
        extra = _split_lists(selection.extra_stage, "--extra-stage")
        gpu_types = _split_lists(selection.gpu_type, "--gpu-type")
        if not any(
            [selection.names, stage_list, extra, gpu_types, selection.pre_merge, selection.post_merge]
        ):
            fix = "name a stage, a pattern or a file, or give --pre-merge; `stagectl list` shows the stages"
            raise UserError("no stage is selected", fix)
        named = self._resolve_all(selection.names, may_be_paths=True)
        if stage_list:
            chosen = self._resolve_all(stage_list, first_among=named)
        else:
            chosen = self._filter(named, selection, gpu_types)
        chosen = _without_repeats([*chosen, *self._resolve_all(extra, first_among=named)])
        if not chosen:
            fix = "widen the selection; `stagectl list` shows each stage's GPU and when it runs"
            raise UserError("the selection leaves no stage to run", fix)
        return chosen

    def unwaived_if_named(self, draft: Draft) -> Draft:
        if not draft.waives or draft.name not in self.named_exactly:
            return draft
        message = f"{draft.name} is waived ({'; '.join(draft.waives)}), and runs because it was named exactly"
        self.warnings.append(Problem(message, file=draft.file, severity="warning"))
        return draft.unwaived()

    def _filter(self, named: list[Draft], selection: Selection, gpu_types: list[str]) -> list[Draft]:
        """The named stages, or else all, that run at the chosen time and on the chosen GPUs."""
        if not named:
            raise_errors(self.catalogue.problems)  # a stage of the default set may hide in a broken file
        drafts = named or self.catalogue.drafts
        _check_gpu_types(gpu_types, drafts)
        if selection.pre_merge or selection.post_merge or not named:
            times = ("pre-merge", "post-merge") if selection.post_merge else ("pre-merge",)
            drafts = [
                draft
                for draft in drafts
                if draft.when(self.overlay) in times or draft.name in self.named_exactly
            ]
        if gpu_types:
            wanted = {gpu.upper() for gpu in gpu_types}
            drafts = [draft for draft in drafts if draft.gpu_names & wanted]
        return drafts

    def _resolve_all(
        self, words: Sequence[str], *, may_be_paths: bool = False, first_among: Sequence[Draft] = ()
    ) -> list[Draft]:
        """The stages of all the words. The error names every word that means none."""
        preferred = Stages(first_among)
        found: list[Draft] = []
        problems: list[Problem] = []
        for word in words:
            try:
                drafts = self._at_path(word) if may_be_paths else []
                drafts = drafts or preferred.resolve(word) or self._in_catalogue(word)
            except UserError as error:
                problems += error.problems
                continue
            found += drafts
            is_folder = may_be_paths and os.path.isdir(word)  # noqa: PTH112 - pathlib raises on a long name
            if len(drafts) == 1 and "*" not in word and not is_folder:
                self.named_exactly.add(drafts[0].name)
        if problems:
            raise UserError(dict.fromkeys(problems))
        return found

    def _at_path(self, word: str) -> list[Draft]:
        """The stages of a file, a folder or FILE:VARIANT. There are none where the word is no path."""
        exists = os.path.exists  # pathlib's raises on a name that is too long
        if exists(word):
            path, variant = word, ""
        else:
            path, _, variant = word.rpartition(":")
        if not exists(path):
            return []
        catalogue = Catalogue(Path(path))
        raise_errors(catalogue.problems)
        drafts = catalogue.variant(variant) if variant else catalogue.drafts
        if drafts:
            return drafts
        if variant:
            raise UserError([catalogue.unknown_variant(variant)])
        if os.sep not in path and self.catalogue.resolve(word):
            return []  # a stage has the name of something else in the current folder
        message = f"{path} holds no stage"
        for kind, file in catalogue.others:
            if file == Path(path):
                message += f": its kind is {kind}"
        raise UserError(message, "name a stage file, or a folder of them")

    def _in_catalogue(self, word: str) -> list[Draft]:
        drafts = self.catalogue.resolve(word)
        if not drafts:
            file = word.partition(":")[0]
            if file.lower().endswith(SUFFIXES):
                raise UserError(f"there is no stage file {file}", "check the path")
            raise UserError([self.catalogue.unknown(word), *self.catalogue.problems])
        if "*" in word:
            self.warnings += [problem._replace(severity="warning") for problem in self.catalogue.problems]
        elif clashes := list(duplicates(drafts)):
            raise UserError(clash._replace(fix=f"{clash.fix}, or name the file") for clash in clashes)
        return drafts


def _split_lists(lists: Sequence[str], flag: str) -> list[str]:
    """The items of comma-separated lists. Backslashes go, since Markdown escapes a * with one."""
    items = [item.strip() for text in lists for item in text.replace("\\", "").split(",") if item.strip()]
    if lists and not items:
        raise UserError(f"{flag} is empty", "name something, or leave the flag out")
    return items


def _check_gpu_types(gpu_types: Sequence[str], drafts: Sequence[Draft]) -> None:
    known = {name for draft in drafts for name in draft.gpu_names}
    for gpu in gpu_types:
        if gpu.upper() not in known:
            choices = nearest(gpu, known, count=3) or sorted(known)[:10]
            raise UserError(f"no stage is for the GPU type {gpu!r}", f"did you mean {' or '.join(choices)}?")


def _without_repeats(drafts: Iterable[Draft]) -> list[Draft]:
    """Each stage once. One that was chosen twice has every case that was chosen."""
    kept: dict[object, Draft] = {}
    for draft in drafts:
        kept[draft.key] = kept[draft.key].joined(draft) if draft.key in kept else draft
    return list(kept.values())

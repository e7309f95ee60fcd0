"""Which stages a command line, a Jenkins build or a comment means."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.definitions.catalogue import SUFFIXES, Catalogue, Stages, default_folder
from orchestrator.definitions.native import compose
from orchestrator.definitions.native.documents import in_order, raise_errors, read_document
from orchestrator.definitions.native.drafts import Draft, duplicates, told_apart
from orchestrator.definitions.native.parsing import confined
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage
from orchestrator.spelling import nearest

_FEW_NAMES = 5  # for more, parsing every file once is quicker than searching them for each


@dataclass(frozen=True)
class Selection:
    """Only `names` may hold paths, since the lists come from comments too."""

    names: Sequence[str] = ()
    stage_list: Sequence[str] = ()
    extra_stage: Sequence[str] = ()
    gpu_type: Sequence[str] = ()
    pre_merge: bool = False
    post_merge: bool = False


class Selected(NamedTuple):
    stages: tuple[Stage, ...]
    warnings: tuple[Problem, ...]


def select(
    selection: Selection,
    stages_dir: Path | None = None,
    sets: Sequence[str] = (),
    overlay: Path | None = None,
    *,
    root: Path | None = None,
    keep_waives: bool = False,
) -> Selected:
    """The chosen stages, built. It is never empty: a UserError says why it would be.

    With `root`, the stage files are untrusted, and may name no file outside that folder.
    """
    with confined(root):
        drafts, warnings = choose_drafts(selection, stages_dir, keep_waives=keep_waives)
    stages, problems = build_all(drafts, sets, overlay)
    raise_errors(problems)
    built = [Draft({"name": stage.name}, stage.file or "") for stage in stages]  # --set can rename them
    raise_errors([*duplicates(drafts, ["name"])] or duplicates(built, ["name"]))
    return Selected(tuple(stages), (*warnings, *in_order(problems)))


def choose_drafts(
    selection: Selection, stages_dir: Path | None, *, keep_waives: bool = True
) -> tuple[list[Draft], list[Problem]]:
    chooser = _Chooser(stages_dir, keep_waives)
    return chooser.choose(selection), chooser.warnings


def build_all(
    drafts: Iterable[Draft], sets: Sequence[str] = (), overlay: Path | None = None
) -> tuple[list[Stage], list[Problem]]:
    entries = read_overlay(overlay) if overlay else ()
    built = [draft.build(sets, entries) for draft in drafts]
    return [stage for stage, _ in built if stage], [problem for _, problems in built for problem in problems]


def read_overlay(path: Path) -> Sequence[Mapping[str, Any]]:
    document = read_document(path, "overlay")
    pairs = zip(document.written["overlays"], document.data["overlays"], strict=True)
    return [compose.overlay_entry(written, checked) for written, checked in pairs]


def _items(lists: Sequence[str], flag: str) -> list[str]:
    items = [item.strip() for text in lists for item in text.replace("\\", "").split(",") if item.strip()]
    if lists and not items:
        raise UserError(f"{flag} is empty", "name something, or leave the flag out")
    return items


class _Chooser:
    def __init__(self, stages_dir: Path | None, keep_waives: bool) -> None:
        self.keep_waives = keep_waives
        self.stages_dir = stages_dir
        self.exact: set[str] = set()  # the names of the stages that were asked for one by one
        self.warnings: list[Problem] = []

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(default_folder(self.stages_dir))

    def choose(self, selection: Selection) -> list[Draft]:
        only = _items(selection.stage_list, "--stage-list")
        extra = _items(selection.extra_stage, "--extra-stage")
        gpus = _items(selection.gpu_type, "--gpu-type")
        if not (selection.names or only or extra or gpus or selection.pre_merge or selection.post_merge):
            fix = "name a stage, a pattern or a file, or give --pre-merge; `stagectl list` shows the stages"
            raise UserError("no stage is selected", fix)
        named = self.each(selection.names, paths=True)
        chosen = self.each(only, among=named) if only else self.filtered(named, selection, gpus)
        chosen = _distinct([*chosen, *self.each(extra, among=named)])
        if not chosen:
            fix = "widen the selection; `stagectl list` shows each stage's GPU and when it runs"
            raise UserError("the selection leaves no stage to run", fix)
        return told_apart([self.unwaived(draft) for draft in chosen])

    def filtered(self, named: list[Draft], selection: Selection, gpus: list[str]) -> list[Draft]:
        if not named:
            raise_errors(self.catalogue.problems)  # a stage of the default set may hide in a broken file
        pool = named or self.catalogue.drafts
        known = {name for draft in pool for name in draft.gpu_names}
        for gpu in [gpu for gpu in gpus if gpu.upper() not in known]:
            choices = nearest(gpu, known, 3) or sorted(known)[:10]
            raise UserError(f"no stage is for the GPU type {gpu!r}", f"did you mean {' or '.join(choices)}?")
        if selection.pre_merge or selection.post_merge or not named:
            times = ("pre-merge", "post-merge") if selection.post_merge else ("pre-merge",)
            pool = [draft for draft in pool if draft.when in times or draft.name in self.exact]
        return [draft for draft in pool if not gpus or draft.gpu_names & {gpu.upper() for gpu in gpus}]

    def each(self, words: Sequence[str], *, paths: bool = False, among: Sequence[Draft] = ()) -> list[Draft]:
        named, few = Stages(among), len(words) <= _FEW_NAMES
        found: list[Draft] = []
        problems: list[Problem] = []
        for word in words:
            try:
                drafts = (paths and self.at_path(word)) or named.resolve(word) or self.by_name(word, few)
            except UserError as error:
                problems += error.problems
                continue
            found += drafts
            if len(drafts) == 1 and "*" not in word and not (paths and os.path.isdir(word)):  # noqa: PTH112
                self.exact.add(drafts[0].name)
        if problems:
            raise UserError(dict.fromkeys(problems))
        return found

    def at_path(self, word: str) -> list[Draft]:
        """Nothing where the word is no path. FILE:VARIANT chooses among the stages of one file."""
        exists = os.path.exists  # pathlib's raises on a name that is too long
        path, _, part = (word, "", "") if exists(word) else word.rpartition(":")
        if not exists(path):
            return []
        catalogue = Catalogue(Path(path))
        raise_errors(catalogue.problems)
        drafts = catalogue.variant(part) if part else catalogue.drafts
        if part and not drafts:
            raise UserError([catalogue.unknown_variant(part)])
        if not drafts and (os.sep in path or not self.catalogue.resolve(word)):
            kind = "".join(f": its kind is {kind}" for kind, file in catalogue.others if file == Path(path))
            raise UserError(f"{path} holds no stage{kind}", "name a stage file, or a folder of them")
        return drafts

    def by_name(self, word: str, search_first: bool) -> list[Draft]:
        drafts = []
        if search_first and "*" not in word and "@" not in word:
            drafts = Catalogue(default_folder(self.stages_dir), word).resolve(word)
        if len(drafts) != 1 or not drafts[0].name:  # only the whole folder shows what is wrong
            drafts = self.catalogue.resolve(word)
        if not drafts and word.partition(":")[0].lower().endswith(SUFFIXES):
            raise UserError(f"there is no stage file {word.partition(':')[0]}", "check the path")
        if not drafts:
            raise UserError([self.catalogue.unknown(word), *self.catalogue.problems])
        if "*" in word:
            self.warnings += [problem._replace(severity="warning") for problem in self.catalogue.problems]
        else:
            raise_errors(
                problem._replace(fix=f"{problem.fix}, or name the file") for problem in duplicates(drafts)
            )
        return drafts

    def unwaived(self, draft: Draft) -> Draft:
        if self.keep_waives or not draft.waives or draft.name not in self.exact:
            return draft
        message = f"{draft.name} is waived ({'; '.join(draft.waives)}), and runs because it was named exactly"
        self.warnings.append(Problem(message, file=draft.file, severity="warning"))
        return draft.unwaived()


def _distinct(drafts: Iterable[Draft]) -> list[Draft]:
    """A stage that was chosen twice runs once, with every case that was chosen."""
    kept: dict[object, Draft] = {}
    for draft in drafts:
        kept[draft.key] = kept[draft.key].joined(draft) if draft.key in kept else draft
    return list(kept.values())

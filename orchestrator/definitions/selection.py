"""Which stages a command line, a Jenkins build or a comment means."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.definitions import compose, schemas
from orchestrator.definitions.catalogue import SUFFIXES, Catalogue, default_folder
from orchestrator.definitions.documents import in_order, raise_errors, read_document
from orchestrator.definitions.drafts import Draft, duplicates
from orchestrator.definitions.tree import merge
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage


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
) -> Selected:
    """The chosen stages, built. It is never empty: a UserError says why it would be."""
    chooser = _Chooser(stages_dir)
    drafts = chooser.choose(selection)
    stages, problems = build_all([chooser.unwaived(draft) for draft in drafts], sets, overlay)
    raise_errors([*problems, *(p for p in duplicates(drafts) if p.message.startswith("duplicate name"))])
    return Selected(tuple(stages), (*chooser.warnings, *in_order(problems)))


def build_all(
    drafts: Iterable[Draft], sets: Sequence[str] = (), overlay: Path | None = None
) -> tuple[list[Stage], list[Problem]]:
    entries = read_overlay(overlay) if overlay else ()
    compose.apply_sets({}, [setting for setting in sets if "=" not in setting])  # one error, not one a stage
    built = [draft.build(sets, entries) for draft in drafts]
    return [stage for stage, _ in built if stage], [problem for _, problems in built for problem in problems]


def read_overlay(path: Path) -> Sequence[Mapping[str, Any]]:
    entries: Sequence[Mapping[str, Any]] = read_document(path, "overlay").written["overlays"]
    return entries


def _items(lists: Iterable[str], flag: str) -> list[str]:
    items = [item.strip() for text in lists for item in text.replace("\\", "").split(",") if item.strip()]
    if lists and not items:
        raise UserError(f"{flag} is empty", "name something, or leave the flag out")
    return items


class _Chooser:
    def __init__(self, stages_dir: Path | None) -> None:
        self.stages_dir = stages_dir
        self.exact: set[str] = set()  # the names of the stages that were asked for one by one
        self.warnings: list[Problem] = []

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(default_folder(self.stages_dir))

    def choose(self, selection: Selection) -> list[Draft]:
        only, extra = (
            _items(selection.stage_list, "--stage-list"),
            _items(selection.extra_stage, "--extra-stage"),
        )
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
        return chosen

    def filtered(self, named: list[Draft], selection: Selection, gpus: list[str]) -> list[Draft]:
        if not named:
            raise_errors(self.catalogue.problems)  # a stage of the default set may hide in a broken file
        pool = named or self.catalogue.drafts
        known = {name for draft in pool for name in draft.gpu_names}
        for gpu in [gpu for gpu in gpus if gpu.upper() not in known]:
            choices = schemas.nearest(gpu, known, 3) or sorted(known)[:10]
            raise UserError(f"no stage is for the GPU type {gpu!r}", f"did you mean {' or '.join(choices)}?")
        if selection.pre_merge or selection.post_merge or not named:
            times = ("pre-merge", "post-merge") if selection.post_merge else ("pre-merge",)
            pool = [draft for draft in pool if draft.when in times or draft.name in self.exact]
        return [draft for draft in pool if not gpus or draft.gpu_names & {gpu.upper() for gpu in gpus}]

    def each(self, words: Iterable[str], *, paths: bool = False, among: Sequence[Draft] = ()) -> list[Draft]:
        found: list[Draft] = []
        problems: list[Problem] = []
        for word in words:
            try:
                drafts = (paths and self.at_path(word)) or self.by_name(word, among)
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
        """Nothing where the word is no path. FILE:PATTERN chooses among the stages of one file."""
        path, part = word, ""
        if not os.path.exists(word) and ":" in word:  # noqa: PTH110 - pathlib raises on a long name
            path, _, part = word.rpartition(":")
        if not os.path.exists(path):  # noqa: PTH110
            return []
        catalogue = Catalogue(Path(path))
        raise_errors(catalogue.problems)
        drafts = catalogue.resolve(part) if part else catalogue.drafts
        if part and not drafts:
            raise UserError([_unknown(part, catalogue)])
        if not drafts and (os.sep in path or not self.catalogue.resolve(word)):
            what = "".join(
                f", but is a file of the kind {kind!r}" for kind, p in catalogue.others if p == Path(path)
            )
            raise UserError(f"{path} holds no stage{what}", "name a stage file, or a folder of them")
        return drafts

    def by_name(self, word: str, among: Sequence[Draft]) -> list[Draft]:
        if drafts := [found for draft in among if (found := draft.narrowed(word))]:
            return drafts
        drafts = self.catalogue.resolve(word)
        if not drafts:
            raise UserError([_unknown(word, self.catalogue), *self.catalogue.problems])
        if "*" in word:
            self.warnings += [problem._replace(severity="warning") for problem in self.catalogue.problems]
            return drafts
        drafts = [draft for draft in drafts if draft.name == word] or drafts
        raise_errors(duplicates(drafts))
        return drafts

    def unwaived(self, draft: Draft) -> Draft:
        reason = draft.document.get("waived")
        if not reason or draft.name not in self.exact:
            return draft
        message = f"{draft.name} is waived ({reason}), and runs because it was named exactly"
        self.warnings.append(Problem(message, file=draft.file, severity="warning"))
        return replace(draft, document=merge(draft.document, {"waived": None}))


def _distinct(drafts: Iterable[Draft]) -> list[Draft]:
    """A stage that was chosen twice runs once, with every case that was chosen."""
    kept: dict[tuple[str, str], Draft] = {}
    for draft in drafts:
        key = (os.path.realpath(draft.file), draft.name)
        first = kept.setdefault(key, draft)
        if "cases" in first.document and "cases" in draft.document:
            pairs = zip(draft.document["cases"], draft.selectors, strict=False)
            if more := [case for case, selector in pairs if selector not in first.selectors]:
                kept[key] = replace(
                    first, document=merge(first.document, {"cases": first.document["cases"] + more})
                )
    return list(kept.values())


def _unknown(word: str, catalogue: Catalogue) -> Problem:
    if word.lower().endswith(SUFFIXES):
        return Problem(f"there is no file {word}", "check the path")
    known = [name for draft in catalogue.drafts for name in (draft.name, *draft.selectors)]
    core = word.strip("*").lower()
    near = [name for name in dict.fromkeys(known) if core and core in name.lower()][:3]
    near = near or schemas.nearest(word, known, 3, 0.5)
    fix = "did you mean " + " or ".join(near) + "?" if near else "`stagectl list` shows the stages"
    return Problem(f"no stage in {catalogue.path} {'matches' if '*' in word else 'is named'} {word!r}", fix)

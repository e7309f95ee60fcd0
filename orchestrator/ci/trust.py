"""The stages of a pull request: its own workload, under the target branch's gates, evidence and limits."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator import places
from orchestrator.ci.bare_clone import BareClone
from orchestrator.definitions.catalogue import Catalogue
from orchestrator.definitions.native import compose
from orchestrator.definitions.native.documents import raise_errors
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.names import backends
from orchestrator.definitions.native.parsing import confined
from orchestrator.definitions.native.tree import Map, listed, merge, without
from orchestrator.definitions.selection import Selection, choose_drafts, read_overlay
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import WORKER_ROLES, Stage
from orchestrator.reports import text

# What a pull request may set. A key that is not listed is the target branch's, whatever it may come to mean.
WORKLOAD = {*WORKER_ROLES, *"model image env frontend benchmark placement build setup simulator".split()}  # noqa: SIM905
_IDENTITY = {"version", "name", "selector", "hardware", "engine"}  # a new stage has no other source for these


@dataclass(frozen=True)
class Layout:
    """A relative path lies in the repository under test, and an absolute one on this machine."""

    stages: str = "stages"
    overlay: str | None = None


@dataclass(frozen=True)
class Composed:
    stage: Stage
    differences: tuple[str, ...]
    changed_workload: bool = False  # so the target branch's gates were set for another one

    def lines(self) -> list[str]:
        return [self.stage.name, *(f"  {line}" for line in self.differences)]


@contextlib.contextmanager
def sides(clone: BareClone, layout: Layout, target: str, head: str) -> Iterator[Sides]:
    with tempfile.TemporaryDirectory(prefix="stagectl-stages-") as name:
        scratch = Path(name).resolve()
        try:
            yield Sides(clone, layout, target, head, scratch)
        except UserError as error:
            UserError.__init__(error, [_as_in_repository(problem, scratch) for problem in error.problems])
            raise


def _as_in_repository(problem: Problem, scratch: Path) -> Problem:
    def short(words: str) -> str:
        return re.sub(re.escape(str(scratch)) + "/(head|target|overlay)/?", "", words)

    message, fix, file = short(problem.message), short(problem.fix), short(problem.file or "")
    return problem._replace(message=message, fix=fix, file=file or None)


class Sides:
    def __init__(self, clone: BareClone, layout: Layout, target: str, head: str, scratch: Path) -> None:
        self._scratch, path = scratch, posixpath.normpath(layout.stages)
        self._folder = _exported(clone, target, path, scratch / "target") or places.shipped("stages")
        self._overlay = _overlay(clone, target, layout.overlay, scratch / "overlay") if layout.overlay else ()
        self._root = scratch / "target" if self._folder.is_relative_to(scratch) else None
        with confined(self._root):
            self._trusted = self._proposed = Catalogue(self._folder)
        changed = not posixpath.isabs(path) and clone.changes(target, head, path)
        if changed and clone.export(head, path, scratch / "head"):
            with confined(scratch / "head"):
                self._proposed = Catalogue(scratch / "head" / path)
        self._by_name = [
            {d.name: d for d in reversed(side.drafts)} for side in (self._trusted, self._proposed)
        ]

    def required(self) -> dict[str, Composed | None]:
        """None where it is broken, so that it cannot pass. A broken file may hide a required stage."""
        files = (Path(problem.file or "").name for problem in self._trusted.problems)
        stages: dict[str, Composed | None] = {f"the stages of {name}": None for name in files}
        for draft in (draft for draft in self._trusted.drafts if draft.when == "pre-merge"):
            stages[draft.name] = None
            with contextlib.suppress(UserError):
                stages[draft.name] = self._compose(draft)
        return {name: item for name, item in stages.items() if not (item and item.stage.waived)}

    def choose(self, flags: Mapping[str, Any]) -> list[Composed]:
        """What the flags of `/bot run` select."""
        if self._proposed is not self._trusted:
            raise_errors(self._proposed.problems)  # else its stages would quietly be the target's
        only, extra = _words(flags.get("stage_list")), _words(flags.get("extra_stage"))
        chosen = self._named(only) if only else [] if flags.get("skip_test") else self._default(flags)
        chosen += self._named(extra)
        if not chosen and not flags.get("skip_test"):
            raise UserError("the selection leaves no stage to run", "widen it")
        distinct: dict[str, Composed] = {}
        return [item for item in chosen if distinct.setdefault(item.stage.name, item) is item]

    def _default(self, flags: Mapping[str, Any]) -> list[Composed]:
        gpu_type, post_merge = _words(flags.get("gpu_type")), bool(flags.get("post_merge"))
        chosen = self._selected(Selection(gpu_type=gpu_type, pre_merge=True, post_merge=post_merge))
        return [item for item in chosen if _wanted(item.stage, flags)]

    def _named(self, words: Sequence[str]) -> list[Composed]:
        """Resolving a word may read files, so each side is confined to its own."""
        with confined(self._root):
            ours = {word: self._trusted.resolve(word) for word in words}
        known = {draft.name for drafts in (self._trusted.drafts, *ours.values()) for draft in drafts}
        with confined(self._scratch / "head"):
            theirs = {
                word: self._proposed.resolve(word) for word in words if self._proposed is not self._trusted
            }
        new = {
            word: [draft for draft in drafts if draft.name not in known] for word, drafts in theirs.items()
        }
        old = [word for word in words if ours[word] or not new.get(word)]
        chosen = self._selected(Selection(stage_list=old)) if old else []
        return chosen + [self._compose_new(draft) for drafts in new.values() for draft in drafts]

    def _selected(self, selection: Selection) -> list[Composed]:
        with confined(self._root):
            drafts, _ = choose_drafts(selection, self._folder, keep_waives=False)
        return [item for item in map(self._compose, drafts) if not item.stage.waived]

    def _compose(self, ours: Draft) -> Composed:
        """`ours` may be narrowed to some cases, or freed of its waiver."""
        whole, theirs = (drafts.get(ours.name, ours) for drafts in self._by_name)
        written, offered = _cases(whole), _cases(theirs)
        if len(offered) == len(written) == 1:
            offered = dict(zip(written, offered.values(), strict=True))
        cases, differences, changed = [], [], False
        for selector, case in _cases(ours).items():
            before = written.get(selector, case)
            proposed = offered.get(selector, before)
            cases.append(_combined(case, proposed))
            changed |= text.flatten(cases[-1]) != text.flatten(_combined(case, before))
            where = f"{selector}: " * (len(written) > 1)
            differences += [where + line for line in _differences(before, proposed, cases[-1])]
        differences += [f"{name}: a new case, not run" for name in offered if name not in written]
        return Composed(self._build(ours, cases), tuple(differences), changed)

    def _compose_new(self, draft: Draft) -> Composed:
        cases = [_only(case, WORKLOAD | _IDENTITY) for case in _cases(draft).values()]
        note = "a new stage; its own gate, evidence, limits and mounts apply once it is merged"
        return Composed(self._build(draft, cases), (note,))

    def _build(self, draft: Draft, cases: Sequence[Map]) -> Stage:
        own = [without(case, compose.STAGE_KEYS) for case in cases]
        document = merge(_only(cases[0], set(compose.STAGE_KEYS)), {"cases": own})
        stage, problems = replace(draft, document=document).build(overlay=self._overlay)
        if stage is None:
            raise UserError(problem for problem in problems if problem.severity == "error")
        if str(self._scratch) in json.dumps(stage.document, ensure_ascii=False):
            message = f"{stage.name} has a path that is relative to its file, which the cluster cannot see"
            raise UserError([Problem(message, "give a path on the cluster, or an alias", draft.file)])
        return stage


def _exported(clone: BareClone, commit: str, path: str, into: Path) -> Path | None:
    return into / path if posixpath.isabs(path) or clone.export(commit, path, into) else None


def _overlay(clone: BareClone, commit: str, path: str, into: Path) -> Sequence[Mapping[str, Any]]:
    file = _exported(clone, commit, path, into)
    if file is None:
        raise UserError(f"the target branch has no overlay {path}", "correct the setting `overlay`")
    return read_overlay(file)


def _cases(draft: Draft) -> dict[str, Map]:
    return dict(zip(draft.selectors, compose.split_cases(draft.document), strict=False))


def _only(case: Mapping[str, Any], keys: set[str]) -> Map:
    return without(case, case.keys() - keys)


def _combined(ours: Map, theirs: Map) -> Map:
    case = merge(without(ours, WORKLOAD), _only(theirs, WORKLOAD))
    for role in (role for role in WORKER_ROLES if isinstance(case.get(role), dict)):
        proof = _only(ours.get(role) or {}, {"shutdown_log"})  # evidence, though it is written in the role
        case[role] = merge(without(case[role], ["shutdown_log"]), proof)
    return case


def _differences(ours: Map, theirs: Map, used: Map) -> Iterator[str]:
    before, proposed, after = (text.flatten(case) for case in (ours, theirs, used))
    for key in sorted((before.keys() | proposed.keys()) - {"description"}):
        if before.get(key) != proposed.get(key):
            old, new = (text.setting(side[key]) if key in side else "unset" for side in (before, proposed))
            taken = after.get(key) == proposed.get(key)
            yield f"{key}: {old} -> {new}" if taken else f"{key}: stays {old}; ignored: {new}"


def _wanted(stage: Stage, flags: Mapping[str, Any]) -> bool:
    several = any(sum(role.workers * role.gpus for role in case.roles.values()) > 1 for case in stage.cases)
    early = stage.when == "pre-merge"
    if flags.get("only_multi_gpu_test") and not (several and early != bool(flags.get("post_merge"))):
        return False
    if flags.get("disable_multi_gpu_test") and several and early:
        return False
    asked = {backend.lower() for backend in _words(flags.get("test_backend"))}
    named = backends(stage.name)
    return not asked or not named or bool(asked & named)


def _words(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, (list, tuple)) else listed(value))]

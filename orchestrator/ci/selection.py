"""Which stages a build runs and which a pull request must pass, each composed under the trust rules."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.ci import trust
from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.checkouts import Checkouts, DefinitionPaths, temporary_checkouts
from orchestrator.ci.trust import ComposedStage
from orchestrator.definitions.native.documents import raise_errors
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.names import backends
from orchestrator.definitions.selection import Selection
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage

Flags = Mapping[str, Any]  # of `/bot run`, by names such as `stage_list`


@contextlib.contextmanager
def read_stages(clone: BareClone, paths: DefinitionPaths, target: str, head: str) -> Iterator[StageSelector]:
    """Read the stages of the target commit and of the head, for use within the block."""
    with temporary_checkouts(clone, paths) as checkouts:
        yield StageSelector(checkouts, target, head)


class StageSelector:
    """Selects among the stages of the target commit, which are trusted, and those that the head proposes."""

    def __init__(self, checkouts: Checkouts, target: str, head: str) -> None:
        self._checkouts = checkouts
        self._trusted = checkouts.stages_of_target(target)
        self._overlay = checkouts.overlay_of_target(target, self._trusted)
        self._proposed = self._trusted
        if head != target:
            self._proposed = checkouts.stages_of_head(head) or self._trusted

    def required(self) -> dict[str, ComposedStage | None]:
        """The stages that must pass, by name. One that is broken is None, so that it cannot pass."""
        required: dict[str, ComposedStage | None] = {}
        for problem in self._trusted.problems:  # a broken file may hide a required stage
            required[f"the stages of {Path(problem.file or '').name}"] = None
        for draft in self._trusted.drafts:
            if draft.when != "pre-merge":
                continue
            try:
                composed = self._compose(draft)
                if not composed.stage.waived:
                    self._check_paths(composed.stage)
                    required[draft.name] = composed
            except UserError:
                required[draft.name] = None
        return required

    def matching(self, patterns: Sequence[str]) -> list[ComposedStage]:
        """The stages that the patterns match, whether CI can run them or not."""
        return _distinct(self._named(patterns))

    def choose(self, flags: Flags) -> list[ComposedStage]:
        """The stages that the flags of `/bot run` select."""
        self._check_proposed_files()
        if stage_list := _words(flags.get("stage_list")):
            chosen = self._named(stage_list)
        elif flags.get("skip_test"):
            chosen = []
        else:
            chosen = self._by_default(flags)
        chosen += self._named(_words(flags.get("extra_stage")))
        if not chosen and not flags.get("skip_test"):
            raise UserError("the selection leaves no stage to run", "widen it")
        for composed in chosen:
            self._check_paths(composed.stage)
        return _distinct(chosen)

    def _check_proposed_files(self) -> None:
        """Refuse a file that the pull request broke: its stages would quietly be the target branch's."""
        relative = self._checkouts.as_in_repository
        known = {relative(problem) for problem in self._trusted.problems}
        raise_errors(problem for problem in self._proposed.problems if relative(problem) not in known)

    def _check_paths(self, stage: Stage) -> None:
        """Refuse a stage whose jobs would need a file of the checkout, which is gone before they start."""
        if str(self._checkouts.scratch) in json.dumps(stage.document, ensure_ascii=False):
            message = f"{stage.name} has a path that is relative to its file, which the cluster cannot see"
            fix = "give a path on the cluster or an alias, or set `stages` to a checkout on shared storage"
            raise UserError([Problem(message, fix, stage.file)])

    def _by_default(self, flags: Flags) -> list[ComposedStage]:
        selection = Selection(
            gpu_type=_words(flags.get("gpu_type")), pre_merge=True, post_merge=bool(flags.get("post_merge"))
        )
        return [
            composed
            for composed in self._select(selection)
            if _fits_multi_gpu_flags(composed.stage, flags) and _fits_backend_flag(composed.stage, flags)
        ]

    def _named(self, words: Sequence[str]) -> list[ComposedStage]:
        """The target branch's stages that these words mean, and then those that only the pull request has."""
        trusted = {word: self._trusted.resolve(word) for word in words}
        known = {*self._trusted.by_name, *(draft.name for drafts in trusted.values() for draft in drafts)}
        trusted_words = []
        new_drafts: list[Draft] = []
        for word in words:
            new = [draft for draft in self._proposed.resolve(word) if draft.name not in known]
            new_drafts += new
            if trusted[word] or not new:  # selecting a word that means nothing says what is wrong with it
                trusted_words.append(word)
        chosen = self._select(Selection(stage_list=trusted_words)) if trusted_words else []
        return chosen + [trust.compose_new_stage(draft, self._overlay) for draft in new_drafts]

    def _select(self, selection: Selection) -> list[ComposedStage]:
        stages = [self._compose(draft) for draft in self._trusted.select(selection)]
        return [composed for composed in stages if not composed.stage.waived]

    def _compose(self, selected: Draft) -> ComposedStage:
        trusted = self._trusted.by_name.get(selected.name, selected)
        proposed = self._proposed.by_name.get(selected.name, selected)
        return trust.compose_stage(selected, trusted, proposed, self._overlay)


def _fits_multi_gpu_flags(stage: Stage, flags: Flags) -> bool:
    gpus = max(sum(role.workers * role.gpus for role in case.roles.values()) for case in stage.cases)
    is_pre_merge = stage.when == "pre-merge"
    if flags.get("disable_multi_gpu_test") and gpus > 1 and is_pre_merge:
        return False
    if not flags.get("only_multi_gpu_test"):
        return True
    if flags.get("post_merge"):
        return gpus > 1 and not is_pre_merge
    return gpus > 1 and is_pre_merge


def _fits_backend_flag(stage: Stage, flags: Flags) -> bool:
    asked = {backend.lower() for backend in _words(flags.get("test_backend"))}
    in_name = backends(stage.name)
    return not asked or not in_name or bool(asked & in_name)


def _distinct(stages: Sequence[ComposedStage]) -> list[ComposedStage]:
    """The first stage of each name."""
    by_name: dict[str, ComposedStage] = {}
    for composed in stages:
        by_name.setdefault(composed.stage.name, composed)
    return list(by_name.values())


def _words(value: Any) -> list[str]:
    """The value of a flag as a list. PERF_OPTIONS may hold a single word in place of one."""
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        return [str(item) for item in value]
    return [str(value)]

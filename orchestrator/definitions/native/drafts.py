"""A stage that has been read but not yet checked, which is enough to choose it."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.definitions.native.names import matches
from orchestrator.definitions.native.stages import examine
from orchestrator.definitions.native.tree import listed, merge, place_of, problem_at
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage


@dataclass(frozen=True, eq=False)
class Draft:
    document: Mapping[str, Any]  # in the native format
    file: str
    # What the reading found, by the selector of the case that it concerns. None is the whole stage.
    problems: Mapping[str | None, Sequence[Problem]] = field(default_factory=dict)
    variants: tuple[str, ...] = ()  # what FILE:VARIANT may call it
    foreign: bool = False
    number: int = 0  # among the stages of its file

    @functools.cached_property
    def key(self) -> tuple[str, str, int]:
        """The same for two readings of one stage, even where its file gives that name twice."""
        return os.path.realpath(self.file), self.name, self.number

    @functools.cached_property
    def name(self) -> str:
        return _text(self.document, "name")

    @property
    def cases(self) -> list[Mapping[str, Any]]:
        return [case for case in listed(self.document.get("cases")) if isinstance(case, dict)]

    @functools.cached_property
    def selectors(self) -> list[str]:
        default = _text(self.document, "selector") or self.name
        return [_text(case, "selector") or default for case in self.cases] or [default]

    @property
    def when(self) -> str:
        """A value that is wrong counts as pre-merge, so that its error is seen."""
        written = _text(self.document, "when").lower().replace("_", "-")
        return written if written in ("post-merge", "on-demand") else "pre-merge"

    @property
    def gpu(self) -> str:
        hardware = self.document.get("hardware")
        return _text(hardware, "gpu").upper() if isinstance(hardware, dict) else ""

    @property
    def gpu_names(self) -> set[str]:
        """TensorRT-LLM's names start with the kind of machine, such as DGX_B200."""
        machine = self.name.partition("-")[0].upper()
        return {self.gpu, machine} if self.gpu in machine else {self.gpu}

    @property
    def waives(self) -> list[str]:
        reasons = (_text(part, "waived") for part in (self.document, *self.cases) if part.get("waived"))
        return list(dict.fromkeys(reasons))

    def changed(self, **settings: Any) -> Draft:
        return replace(self, document=merge(self.document, settings))

    def unwaived(self) -> Draft:
        cases = {"cases": [merge(case, {"waived": None}) for case in self.cases]} if self.cases else {}
        return self.changed(waived=None, **cases)

    def narrowed(self, pattern: str) -> Draft | None:
        """This stage if the pattern matches its name, else with the cases whose selectors it matches."""
        hits = [matches(pattern, selector) for selector in self.selectors]
        if matches(pattern, self.name) or all(hits):
            return self
        cases = [case for case, hit in zip(self.cases, hits, strict=False) if hit]
        return self.changed(cases=cases) if cases else None

    def joined(self, other: Draft) -> Draft:
        """With the cases of another part of the same stage."""
        pairs = zip(other.cases, other.selectors, strict=False)
        more = [case for case, selector in pairs if selector not in self.selectors]
        return self.changed(cases=self.cases + more) if more else self

    def build(
        self, sets: Sequence[str] = (), overlay: Sequence[Mapping[str, Any]] = ()
    ) -> tuple[Stage | None, list[Problem]]:
        stage, problems = None, [p for key in (None, *self.selectors) for p in self.problems.get(key, ())]
        if not (self.foreign and _has_error(problems)):  # a reader's stand-ins would give further errors
            try:
                stage, found = examine(self.document, sets, self.file, overlay)
                problems += found
            except UserError as error:
                problems += error.problems
        problems = [problem if problem.file else problem._replace(file=self.file) for problem in problems]
        return None if _has_error(problems) else stage, problems


def _has_error(problems: Iterable[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _text(data: Mapping[str, Any], key: str) -> str:
    value = data.get(key)
    return value if isinstance(value, str) else "" if value is None else place_of(data, key)[2] or ""


def duplicates(drafts: Iterable[Draft], keys: Sequence[str] = ("name", "selector")) -> Iterator[Problem]:
    """Names and selectors identify stages in reports and in history, so no two may share one."""
    owners: dict[tuple[str, str], Draft] = {}
    for draft in drafts:
        words = {"name": [draft.name], "selector": draft.selectors}
        for key, word in [(kind, word) for kind in keys for word in words[kind] if word]:
            if (first := owners.setdefault((key, word), draft)) is not draft:
                line = problem_at(first.document, key, "").line
                message = f"duplicate {key} {word!r}: {first.file}:{line or 1} has it too"
                problem = problem_at(draft.document, key, message, f"give each stage a {key} of its own")
                yield problem._replace(file=draft.file, line=problem.line or 1)
                break


def told_apart(drafts: Sequence[Draft]) -> list[Draft]:
    """Other tools let files share a name. Where such stages meet, each name gets its file's."""
    folders = collections.defaultdict(list)
    for draft in drafts:
        folders[draft.name].append(Path(draft.key[0]).parent)
    common = {name: os.path.commonpath(paths) for name, paths in folders.items() if len(paths) > 1}

    def renamed(draft: Draft) -> Draft:
        where = Path(draft.key[0]).relative_to(common[draft.name]).with_suffix("")
        name = ":".join([f"{draft.name}@{where}", *draft.variants[-1:]]).replace(",", "_")
        return draft.changed(name=name, selector=draft.selectors[0])

    return [renamed(draft) if draft.foreign and draft.name in common else draft for draft in drafts]

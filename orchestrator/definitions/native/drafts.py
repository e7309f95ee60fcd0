"""A stage that has been read but not yet checked, which is enough to choose it."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.definitions.native import compose
from orchestrator.definitions.native.documents import errors_among
from orchestrator.definitions.native.names import matches
from orchestrator.definitions.native.stages import check_and_build
from orchestrator.definitions.native.tree import listed, merge, place_of, problem_at, text_at
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage


@dataclass(frozen=True, eq=False)
class Draft:
    """One stage as its file gives it. The document may be wrong in any way, so no property trusts it."""

    document: Mapping[str, Any]  # in the native format
    file: str
    # What the reading found, by the selector of the case that it concerns. None is the whole stage.
    problems: Mapping[str | None, Sequence[Problem]] = field(default_factory=dict)
    variants: tuple[str, ...] = ()  # what FILE:VARIANT may call it
    foreign: bool = False  # it was read from another harness's file
    number: int = 0  # among the stages of its file
    only_by_name: bool = False  # no pattern or folder chooses it

    @functools.cached_property
    def real_path(self) -> str:
        """The file, with links resolved."""
        return os.path.realpath(self.file)

    @property
    def key(self) -> tuple[str, str, int]:
        """What is the same for two readings of one stage, even where its file gives that name twice."""
        return self.real_path, self.name, self.number

    @functools.cached_property
    def name(self) -> str:
        """The stage's name, or empty text where it has none."""
        return text_at(self.document, "name")

    @property
    def cases(self) -> list[Mapping[str, Any]]:
        """What is written under `cases`. A stage without that key has none here."""
        return [case for case in listed(self.document.get("cases")) if isinstance(case, dict)]

    @functools.cached_property
    def selectors(self) -> list[str]:
        """The selector of each case."""
        default = text_at(self.document, "selector") or self.name
        return [text_at(case, "selector") or default for case in self.cases] or [default]

    @property
    def names(self) -> list[str]:
        """All that it can be called: its name and its selectors."""
        return list(dict.fromkeys([self.name, *self.selectors]))

    def when(self, overlay: Sequence[Mapping[str, Any]]) -> str:
        """When the stage runs. A value that is wrong counts as pre-merge, so that its error is seen."""
        written = text_at(self.document, "when").lower().replace("_", "-")
        for entry in overlay:
            names = (self.name, self.selectors[0])  # a stage takes its own keys from its first case
            if "when" in entry and any(
                matches(each, name) for each in listed(entry["match"]) for name in names
            ):
                written = entry["when"]
        return written if written in ("post-merge", "on-demand") else "pre-merge"

    @property
    def gpu(self) -> str:
        """`hardware.gpu`, in upper case."""
        hardware = self.document.get("hardware")
        return text_at(hardware, "gpu").upper() if isinstance(hardware, dict) else ""

    @property
    def gpu_names(self) -> set[str]:
        """What --gpu-type may call its GPU. TensorRT-LLM's names start with a machine, such as DGX_B200."""
        machine = self.name.partition("-")[0].upper()
        return {self.gpu, machine} if self.gpu in machine else {self.gpu}

    @property
    def waives(self) -> list[str]:
        """The reasons for which the stage, or a case of it, is skipped."""
        reasons = (text_at(part, "waived") for part in (self.document, *self.cases) if part.get("waived"))
        return list(dict.fromkeys(reasons))

    def changed(self, **settings: Any) -> Draft:
        """A copy with these settings merged in."""
        return replace(self, document=merge(self.document, settings))

    def unwaived(self) -> Draft:
        """A copy in which nothing is waived."""
        draft = self.changed(waived=None)
        if self.cases:
            return draft.changed(cases=[merge(case, {"waived": None}) for case in self.cases])
        return draft

    def narrowed(self, pattern: str) -> Draft | None:
        """This stage if the pattern matches its name, else with only the cases whose selectors it matches."""
        hits = [matches(pattern, selector) for selector in self.selectors]
        if matches(pattern, self.name) or all(hits):
            return self
        cases = [case for case, hit in zip(self.cases, hits, strict=False) if hit]
        return self.changed(cases=cases) if cases else None

    def joined(self, other: Draft) -> Draft:
        """A copy that also has the cases of another part of the same stage."""
        pairs = zip(other.cases, other.selectors, strict=False)
        more = [case for case, selector in pairs if selector not in self.selectors]
        return self.changed(cases=self.cases + more) if more else self

    def build(
        self, sets: Sequence[str] = (), overlay: Sequence[Mapping[str, Any]] = ()
    ) -> tuple[Stage | None, list[Problem]]:
        """The stage, or None where it has errors, with its errors and warnings."""
        stage = None
        problems = [problem for key in (None, *self.selectors) for problem in self.problems.get(key, ())]
        has_stand_ins = self.foreign and errors_among(problems)  # which would give further errors
        if not has_stand_ins:
            try:
                stage, found = check_and_build(self.document, sets, self.file, overlay)
                problems += found
            except UserError as error:
                problems += error.problems
        problems = [problem if problem.file else problem._replace(file=self.file) for problem in problems]
        if errors_among(problems):
            return None, problems
        return stage, problems

    def locate(
        self,
        selector: str | None,
        path: str,
        sets: Sequence[str] = (),
        overlay: Sequence[Mapping[str, Any]] = (),
    ) -> tuple[str, int | None]:
        """The file and line of a case's setting, by its dotted path. The stage must be one that builds."""
        cases = compose.final_cases(self.document, sets, overlay)
        chosen = [case for case in cases if text_at(case, "selector") == selector] or cases
        found = problem_at(chosen[0], path, "")
        return found.file or self.file, found.line


def duplicates(drafts: Iterable[Draft], keys: Sequence[str] = ("name", "selector")) -> Iterator[Problem]:
    """An error for each stage that has an earlier one's name or selector. Both identify it in history."""
    owners: dict[tuple[str, str], Draft] = {}
    for draft in drafts:
        values = {"name": [draft.name], "selector": draft.selectors}
        claims = [(key, value) for key in keys for value in values[key] if value]
        for key, value in claims:
            first = owners.setdefault((key, value), draft)
            if first is not draft:
                message = f"duplicate {key} {value!r}: {first.file}:{_line_of(first, key)} has it too"
                yield Problem(
                    message, f"give each stage a {key} of its own", draft.file, _line_of(draft, key)
                )
                break


def duplicates_as_built(stages: Iterable[Stage]) -> Iterator[Problem]:
    """An error for each built stage that has an earlier one's name, as --set can give it."""
    return duplicates([Draft({"name": stage.name}, stage.file or "") for stage in stages], ["name"])


def _line_of(draft: Draft, key: str) -> int:
    return place_of(draft.document, key).line or 1


def with_distinct_names(drafts: Sequence[Draft]) -> list[Draft]:
    """The drafts, with NAME@FILE for foreign ones that share a name, as their own tools allow."""
    folders = collections.defaultdict(list)
    for draft in drafts:
        folders[draft.name].append(Path(draft.real_path).parent)
    common_folder = {name: os.path.commonpath(paths) for name, paths in folders.items() if len(paths) > 1}

    def renamed(draft: Draft) -> Draft:
        if not draft.foreign or draft.name not in common_folder:
            return draft
        file = Path(draft.real_path).relative_to(common_folder[draft.name]).with_suffix("")
        name = f"{draft.name}@{file}"
        if draft.variants:
            name += f":{draft.variants[-1]}"
        return draft.changed(name=name.replace(",", "_"), selector=draft.selectors[0])

    return [renamed(draft) for draft in drafts]

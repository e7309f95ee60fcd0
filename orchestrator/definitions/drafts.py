"""A stage that has been read but not yet checked, which is enough to choose it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.definitions.names import matches
from orchestrator.definitions.stages import examine
from orchestrator.definitions.tree import listed, merge, place_of, problem_at
from orchestrator.errors import Problem, UserError
from orchestrator.model.stage import Stage


@dataclass(frozen=True, eq=False)
class Draft:
    document: Mapping[str, Any]  # in the native format
    file: str
    problems: tuple[Problem, ...] = ()  # found while reading

    @property
    def name(self) -> str:
        return self._text(self.document, "name")

    @property
    def selectors(self) -> list[str]:
        cases = [case for case in listed(self.document.get("cases")) if isinstance(case, dict)]
        return [self._text(case, "selector") or self.name for case in cases or [self.document]]

    @property
    def when(self) -> str:
        """A value that is wrong counts as pre-merge, so that its error is seen."""
        written = self._text(self.document, "when").lower().replace("_", "-")
        return written if written in ("post-merge", "on-demand") else "pre-merge"

    @property
    def gpu_names(self) -> set[str]:
        hardware = self.document.get("hardware")
        gpu = self._text(hardware, "gpu") if isinstance(hardware, dict) else ""
        return {gpu.upper(), self.name.partition("-")[0].upper()} - {""}

    @staticmethod
    def _text(data: Mapping[str, Any], key: str) -> str:
        value = data.get(key)
        return value if isinstance(value, str) else "" if value is None else place_of(data, key)[2] or ""

    def narrowed(self, pattern: str) -> Draft | None:
        """This stage if the pattern matches its name, else with the cases whose selectors it matches."""
        if matches(pattern, self.name):
            return self
        return self.with_cases([selector for selector in self.selectors if matches(pattern, selector)])

    def with_cases(self, selectors: Sequence[str]) -> Draft | None:
        if not selectors or set(selectors) >= set(self.selectors):
            return self if selectors else None
        pairs = zip(self.document["cases"], self.selectors, strict=False)
        cases = [case for case, selector in pairs if selector in selectors]
        return replace(self, document=merge(self.document, {"cases": cases}))

    def build(
        self, sets: Sequence[str] = (), overlay: Sequence[Mapping[str, Any]] = ()
    ) -> tuple[Stage | None, list[Problem]]:
        try:
            stage, problems = examine(self.document, sets, self.file, overlay)
        except UserError as error:
            stage, problems = None, list(error.problems)
        problems = [p if p.file else p._replace(file=self.file) for p in (*self.problems, *problems)]
        return None if any(problem.severity == "error" for problem in problems) else stage, problems


def duplicates(drafts: Iterable[Draft]) -> Iterator[Problem]:
    """Names and selectors identify stages in reports and in history, so no two may share one."""
    owners: dict[tuple[str, str], Draft] = {}
    for draft in drafts:
        words = [("name", draft.name), *(("selector", selector) for selector in draft.selectors)]
        for key, word in words if draft.name else ():
            if (first := owners.setdefault((key, word), draft)) is not draft:
                other = problem_at(first.document, key, "")
                message = f"duplicate {key} {word!r}: {first.file}:{other.line or 1} has it too"
                problem = problem_at(draft.document, key, message, f"give each stage a {key} of its own")
                yield problem._replace(file=problem.file or draft.file)
                break

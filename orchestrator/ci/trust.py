"""The trust rules: a pull request's workload runs under the target branch's gates, evidence and limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator import redaction
from orchestrator.definitions.native import compose
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.tree import Map, merge, only, without
from orchestrator.errors import UserError
from orchestrator.model.stage import WORKER_ROLES, Stage
from orchestrator.reports import text

# What a pull request may set. A key that is not listed is the target branch's, whatever it may come to mean.
WORKLOAD_KEYS = {
    *WORKER_ROLES,
    "model",
    "image",
    "env",
    "frontend",
    "benchmark",
    "placement",
    "build",
    "setup",
    "simulator",
}
_EVIDENCE_IN_A_ROLE = {"shutdown_log"}  # the target branch's, though the rest of a role is workload
_NEW_STAGE_KEYS = {"version", "name", "selector", "hardware", "engine"}  # a new stage has no other source

Overlay = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class ComposedStage:
    """A stage as CI runs it, and how the pull request's version differs from the target branch's."""

    stage: Stage
    differences: tuple[str, ...]
    changed_workload: bool = False  # so the target branch's gates were set for another one

    def describe(self) -> list[str]:
        """The stage's name, and under it a line for each difference."""
        return [self.stage.name, *(f"  {line}" for line in self.differences)]


def compose_stage(selected: Draft, trusted: Draft, proposed: Draft, overlay: Overlay) -> ComposedStage:
    """Give a stage of the target branch the pull request's workload.

    `trusted` and `proposed` are the whole stage on the target branch and in the pull request. `selected` is
    what was asked for of `trusted`: it may be narrowed to some cases, or freed of its waiver.
    """
    trusted_cases = _cases_by_selector(trusted)
    proposed_cases = _cases_by_selector(proposed)
    if len(trusted_cases) == len(proposed_cases) == 1:  # the same case, even under another selector
        proposed_cases = dict(zip(trusted_cases, proposed_cases.values(), strict=True))

    cases = []
    differences = []
    changed_workload = False
    for selector, selected_case in _cases_by_selector(selected).items():
        trusted_case = trusted_cases.get(selector, selected_case)
        proposed_case = proposed_cases.get(selector, trusted_case)
        case = _with_workload(selected_case, proposed_case)
        cases.append(case)
        if text.flatten(case) != text.flatten(_with_workload(selected_case, trusted_case)):
            changed_workload = True
        prefix = f"{selector}: " if len(trusted_cases) > 1 else ""
        differences += [prefix + line for line in _differences(trusted_case, proposed_case, case)]
    differences += [f"{name}: a new case, not run" for name in proposed_cases if name not in trusted_cases]
    return ComposedStage(_build(selected, cases, overlay), tuple(differences), changed_workload)


def compose_new_stage(proposed: Draft, overlay: Overlay) -> ComposedStage:
    """Give a stage that only the pull request has the default gate and limits, and the target's overlay."""
    allowed = WORKLOAD_KEYS | _NEW_STAGE_KEYS
    cases = [only(case, allowed) for case in _cases_by_selector(proposed).values()]
    note = "a new stage; its own gate, evidence, limits and mounts apply once it is merged"
    return ComposedStage(_build(proposed, cases, overlay), (note,))


def _with_workload(trusted: Map, proposed: Map) -> Map:
    """The trusted case, with the workload of the proposed one."""
    case = merge(without(trusted, WORKLOAD_KEYS), only(proposed, WORKLOAD_KEYS))
    for role in WORKER_ROLES:
        if isinstance(case.get(role), dict):
            evidence = only(trusted.get(role) or {}, _EVIDENCE_IN_A_ROLE)
            case[role] = merge(without(case[role], _EVIDENCE_IN_A_ROLE), evidence)
    return case


def _differences(trusted: Map, proposed: Map, composed: Map) -> Iterator[str]:
    """A line for each setting in which the pull request differs, which says whether it was taken."""
    old = text.flatten(trusted)
    new = text.flatten(proposed)
    used = text.flatten(composed)
    redactor = redaction.Redactor([trusted, proposed])
    shown_old = redaction.redacted_throughout(old, redactor)
    shown_new = redaction.redacted_throughout(new, redactor)
    for key in sorted((old.keys() | new.keys()) - {"description"}):
        if old.get(key) == new.get(key):
            continue
        if used.get(key) == new.get(key):
            yield f"{key}: {_shown(shown_old, key)} -> {_shown(shown_new, key)}"
        else:
            yield f"{key}: stays {_shown(shown_old, key)}; ignored: {_shown(shown_new, key)}"


def _shown(settings: Mapping[str, Any], key: str) -> str:
    return text.setting(settings[key]) if key in settings else "unset"


def _build(draft: Draft, cases: Sequence[Map], overlay: Overlay) -> Stage:
    """Check and build the stage that has these cases. Each holds the settings of the whole stage too."""
    stage_settings = only(cases[0], compose.STAGE_KEYS)
    document = merge(stage_settings, {"cases": [without(case, compose.STAGE_KEYS) for case in cases]})
    stage, problems = replace(draft, document=document).build(overlay=overlay)
    if stage is None:
        raise UserError(problem for problem in problems if problem.severity == "error")
    return stage


def _cases_by_selector(draft: Draft) -> dict[str, Map]:
    return dict(zip(draft.selectors, compose.split_cases(draft.document), strict=False))

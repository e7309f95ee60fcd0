"""What a pull request does to a stage. That is found against its merge base, so being behind is no edit."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from orchestrator import files, redaction
from orchestrator.ci.checkouts import Checkouts
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.tree import Map, Seq, merge, place_of, without
from orchestrator.reports import text

_DIGEST_LENGTH = 32  # the author writes both contents, so it must withstand a search for a collision
_ABSENT = object()


@dataclass(frozen=True)
class StageEdit:
    """A stage that the pull request edits, adds or removes."""

    name: str
    kind: Literal["edited", "added", "removed"]
    digest: str  # of the content, which is what an approval is bound to
    differences: tuple[str, ...]  # from the target branch's stage, without secrets
    merged: Draft | None  # the stage as the target branch will have it after the merge
    approved: bool = False


def find_edit(
    checkouts: Checkouts, base: Draft | None, head: Draft | None, target: Draft | None
) -> StageEdit | None:
    """Compare the three versions of one stage. Gives None where merging would leave it as it is."""

    def content(draft: Draft | None) -> dict[str, Any] | None:
        if draft is None:
            return None
        written = json.dumps(without(_keyed(draft), ["description"]), default=str, ensure_ascii=False)
        return dict(json.loads(checkouts.without_scratch(written)))

    if content(head) == content(base):
        return None
    if head is None:
        if target is None:
            return None
        return StageEdit(target.name, "removed", _digest([target.name, None]), ("is removed",), None)
    if target is None:
        return StageEdit(head.name, "added", _digest(content(head)), ("is new",), head)

    merged = head
    if base is not None and content(base) != content(target):
        merged = _merged(base, head, target)
    old = content(target) or {}
    new = content(merged) or {}
    if old == new:
        return None
    return StageEdit(head.name, "edited", _digest(new), tuple(_differences(old, new)), merged)


def _digest(content: object) -> str:
    return files.digest(content)[:_DIGEST_LENGTH]


def _keyed(draft: Draft) -> Map:
    """The stage's document with its cases by selector, so that each is compared with its own."""
    document = Map(draft.document)
    if draft.cases:
        document["cases"] = dict(zip(draft.selectors, draft.cases, strict=True))
    return document


def _merged(base: Draft, head: Draft, target: Draft) -> Draft:
    """The target's stage with the head's changes, so that an edit takes back nothing that came since."""
    document = _with_changes(_keyed(base), _keyed(head), _keyed(target))
    if isinstance(document.get("cases"), dict):
        document = merge(document, {"cases": Seq(document["cases"].values())})
    return replace(head, document=document)


def _with_changes(base: Mapping[str, Any], head: Mapping[str, Any], target: Mapping[str, Any]) -> Map:
    """A three-way merge, setting by setting. Where both sides changed one, the head's value wins."""
    result = without(target, base.keys() - head.keys())
    for key, value in head.items():
        before = base.get(key, _ABSENT)
        if value == before:
            continue
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            value = _with_changes(before if isinstance(before, dict) else {}, value, target[key])
        result.put(key, value, place_of(head, key))
    return result


def _differences(target: Mapping[str, Any], merged: Mapping[str, Any]) -> Iterator[str]:
    """A line for each setting that differs."""
    old = text.flatten(target)
    new = text.flatten(merged)
    redactor = redaction.Redactor([target, merged])
    shown_old = redaction.redacted_throughout(old, redactor)
    shown_new = redaction.redacted_throughout(new, redactor)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key, _ABSENT) != new.get(key, _ABSENT):
            yield f"{key}: {_shown(shown_old, key)} -> {_shown(shown_new, key)}"


def _shown(settings: Mapping[str, Any], key: str) -> str:
    return text.setting(settings[key]) if key in settings else "unset"

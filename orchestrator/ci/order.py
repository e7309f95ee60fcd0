"""What a build is asked to do, and what it leaves for whoever asked."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.result import RunResult

RESULTS = "stagectl-results"  # the folder in the workspace that Jenkins archives
OUTCOME = f"{RESULTS}/{formats.BUILD_OUTCOME.name}"
COMPARISON_RUNS = 8  # at most, half of them for each arm

_COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"
_FORMS = {
    "request": (r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", "letters, digits, dots and dashes"),
    "pull_request": (r"[1-9][0-9]{0,9}", "a number"),
    "commit": (_COMMIT, "the full id of a commit"),
    "target_branch": (r"[^\s~^:?*\[\\-][^\s~^:?*\[\\]*", "the name of a branch"),
    "target_commit": (_COMMIT, "the full id of a commit"),
    "stage_list": (r"[^\0]*", "names of stages"),
}


@dataclass(frozen=True)
class Order:
    """Each field is a parameter of the Jenkins job: `commit` is PERF_COMMIT. Empty means the default."""

    request: str = ""  # names the run, so that a second build of one request attaches to the first
    pull_request: str = ""
    commit: str = ""
    target_branch: str = ""
    target_commit: str = ""  # the trusted side
    stage_list: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # "command", and the flags of the comment

    def parameters(self) -> dict[str, str]:
        texts = {f"PERF_{name.upper()}": getattr(self, name) for name in _FORMS}
        return texts | {"PERF_OPTIONS": json.dumps(dict(self.options))}

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Order:
        texts = {name: environment.get(f"PERF_{name.upper()}", "").strip() for name in _FORMS}
        for name, (pattern, form) in _FORMS.items():
            if texts[name] and not re.fullmatch(pattern, texts[name]):
                raise UserError(f"PERF_{name.upper()} is {texts[name][:80]!r}", f"give {form}")
        try:
            options = json.loads(environment.get("PERF_OPTIONS", "").strip() or "{}")
        except (ValueError, RecursionError):
            options = None
        if not isinstance(options, dict):
            raise UserError("PERF_OPTIONS is no JSON object", 'write it like {"disable_fail_fast": true}')
        return cls(**texts, options=options)


@dataclass(frozen=True)
class Comparison:
    headline: str
    markdown: str


@dataclass(frozen=True)
class BuildOutcome:
    """What outcome.json holds."""

    exit_code: int
    request: str = ""
    commit: str = ""
    errors: tuple[str, ...] = ()  # why there is no result
    result: RunResult | None = None  # of a run
    comparison: Comparison | None = None  # of `/bot compare`

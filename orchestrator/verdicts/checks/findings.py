"""A check, together with the reason that it gives when it fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from orchestrator.errors import Blame
from orchestrator.model.result import Check, Proof, Reason


class Finding(NamedTuple):
    check: Check
    reason: Reason | None = None


def passed(name: str, detail: str, proofs: Sequence[Proof] = ()) -> Finding:
    return Finding(Check(name, "passed", detail, proofs=tuple(proofs)))


def unknown(name: str, detail: str = "the run ended before this could be decided") -> Finding:
    return Finding(Check(name, "unknown", detail))


def failed(
    name: str, code: str, message: str, proofs: Sequence[Proof] = (), blame: Blame = "product", **more: Any
) -> Finding:
    """The first proof is the one that the reason points at."""
    if proofs:
        first = proofs[0]
        more = {"log": first.log, "line": first.line, "excerpt": (first.text,) if first.text else (), **more}
    return Finding(Check(name, "failed", message, proofs=tuple(proofs)), Reason(code, blame, message, **more))

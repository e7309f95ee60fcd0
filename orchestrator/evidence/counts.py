"""A quick look at a client's result, so that no further load runs after one that cannot be valid."""

from __future__ import annotations

import re
from pathlib import Path

from orchestrator.evidence import logs
from orchestrator.model.plan import LoadPlan


def contradiction(load: LoadPlan, case_folder: Path) -> tuple[str, str] | None:
    """A reason's code and message. What the start of the file does not show is left to the judge."""
    if not load.counts:
        return None
    name, *patterns = load.counts
    _, head = next(logs.blocks(case_folder / load.step.name / name), (0, b""))
    requests, tokens = (re.search(pattern, logs.text(head)) for pattern in patterns)
    if requests and float(requests[1]) < load.requests:
        return "failed_requests", f"{requests[1]} of {load.requests} requests succeeded"
    least, most = (load.requests * bound for bound in load.output_tokens)
    if tokens and not least <= float(tokens[1]) <= most:
        return "invalid_metric", f"{tokens[1]} tokens were generated, and {least} to {most} planned"
    return None

"""A quick look at a client's result, so that no further load runs after one that cannot be valid."""

from __future__ import annotations

import re
from pathlib import Path

from orchestrator.evidence import logs
from orchestrator.model import codes
from orchestrator.model.plan import LoadPlan


def contradiction(load: LoadPlan, case_folder: Path) -> tuple[str, str] | None:
    """A reason's code and message, if the counts of requests or tokens contradict the plan.

    Only the start of the result file is read. What that does not show is left to the judge.
    """
    if not load.counts:
        return None
    file_name, requests_pattern, tokens_pattern = load.counts
    _, first_block = next(logs.blocks(case_folder / load.step.name / file_name), (0, b""))
    head = logs.text(first_block)

    requests = re.search(requests_pattern, head)
    if requests and float(requests[1]) < load.requests:
        return codes.FAILED_REQUESTS, f"{requests[1]} of {load.requests} requests succeeded"

    tokens = re.search(tokens_pattern, head)
    least, most = (load.requests * bound for bound in load.output_tokens)
    if tokens and not least <= float(tokens[1]) <= most:
        return codes.INVALID_METRIC, f"{tokens[1]} tokens were generated, and {least} to {most} planned"
    return None

"""Check: as many requests succeeded as were planned, and the client reports no failure."""

from __future__ import annotations

from orchestrator.model import codes
from orchestrator.model.result import Proof
from orchestrator.verdicts.checks.api import Finding, LoadCheck, failed, passed, unknown
from orchestrator.verdicts.facts import LoadResult, NoResult, blame_of

NAME = "requests"


def all_succeeded(result: LoadResult) -> bool:
    """Whether this check passes. Where it does not, the load's counts and rates mean nothing."""
    return result.report.succeeded == result.load.requests and not result.report.flaws


def without_result(missing: NoResult) -> Finding:
    """This check for a load that has no result. No other check of the load can run then."""
    if missing.why is None:
        return unknown(NAME)
    client = missing.load.step
    message = f"the client's result is missing: {missing.why}"
    proofs = [Proof(missing.log)] if missing.log else []
    return failed(
        NAME, codes.INVALID_METRIC, message, proofs, role=client.role, worker=client.name, **blame_of(client)
    )


def _decide(result: LoadResult) -> Finding:
    load, report, proofs = result.load, result.report, [result.source]
    count = f"{report.succeeded} of {load.requests} requests succeeded"
    if all_succeeded(result):
        return passed(NAME, count, proofs)
    if report.succeeded > load.requests:
        message = f"{count}: the client did not run the plan"
        return failed(NAME, codes.INVALID_METRIC, message, proofs, **blame_of(load.step))
    message = "; ".join((count, *report.flaws))
    return failed(NAME, codes.FAILED_REQUESTS, message, proofs, **blame_of(load.step))


CHECK = LoadCheck(_decide)

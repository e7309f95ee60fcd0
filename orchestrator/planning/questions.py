"""Whether the servers of a case are asked for plain continuations, and how often."""

from __future__ import annotations

from orchestrator.engines import arguments, fidelity
from orchestrator.engines.api import Address
from orchestrator.model.plan import Questions
from orchestrator.model.stage import Case

_MOST_COPIES = 8


def plan(case: Case, endpoint: Address) -> Questions:
    """Each question is sent once for each worker of the largest role, so that a broken one stands out."""
    obstacle = fidelity.shortcut(case) or fidelity.against_short_requests(case)
    return Questions(
        address=str(endpoint),
        model=arguments.served_name(case),
        copies=min(_MOST_COPIES, max(role.workers for role in case.roles.values())),
        why_not=str(obstacle) if obstacle else None,
        unless_set=tuple(fidelity.VARIABLES),
    )

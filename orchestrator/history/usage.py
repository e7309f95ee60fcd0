"""Where the GPU-hours went, and which causes of censored attempts come back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from orchestrator.history import tables

_A = tables.attempts.c
_CAUSE = ("code", "blame", "signature")


def summary(connection: sa.Connection, *, since: float, simulated: bool) -> dict[str, Any]:
    """Of the real attempts; of the simulated ones where asked, or where there are no others."""
    hours = sa.func.sum(_A.gpu_hours).label("gpu_hours")
    query = sa.select(_A.simulated, _A.outcome, sa.func.count().label("attempts"), hours)
    sums = connection.execute(
        query.where(_A.time >= since).group_by(_A.simulated, _A.outcome).order_by(hours.desc())
    ).all()
    simulated = simulated or {one.simulated for one in sums} == {True}
    counted = [one for one in sums if one.simulated == simulated]
    return {
        "simulated": simulated,
        **_cost(sum(one.attempts for one in counted), sum(one.gpu_hours for one in counted)),
        "attempts_left_out": sum(one.attempts for one in sums if one.simulated != simulated),
        "outcomes": [{"outcome": one.outcome, **_cost(one.attempts, one.gpu_hours)} for one in counted],
        "causes": _causes(connection, since, simulated),
    }


def _causes(connection: sa.Connection, since: float, simulated: bool) -> list[dict[str, Any]]:
    """The costliest first."""
    query = sa.select(*(_A[name] for name in (*_CAUSE, "gpu_hours", "pull_request", "stage", "message")))
    query = query.filter_by(outcome="censored", simulated=simulated).where(_A.time >= since)
    groups = defaultdict(list)
    for attempt in connection.execute(query.order_by(_A.time, _A.number)):
        groups[attempt[: len(_CAUSE)]].append(attempt)
    return sorted(map(_cause, groups.values()), key=lambda cause: -cause["gpu_hours"])


def _cause(attempts: Sequence[Any]) -> dict[str, Any]:
    requests = list(dict.fromkeys(one.pull_request for one in attempts if one.pull_request))
    return {
        **{name: getattr(attempts[0], name) for name in _CAUSE},
        **_cost(len(attempts), sum(one.gpu_hours for one in attempts)),
        "pull_requests": requests,
        "recurs": len(requests) > 1,
        "stages": sorted({one.stage for one in attempts}),
        "latest_message": attempts[-1].message,
    }


def _cost(attempts: int, gpu_hours: float) -> dict[str, Any]:
    return {"attempts": attempts, "gpu_hours": round(gpu_hours, 4)}

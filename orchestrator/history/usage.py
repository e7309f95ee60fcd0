"""Where the GPU-hours went, and which causes of censored attempts come back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from orchestrator.history import tables

_CAUSE = ("code", "blame", "signature")


def summary(connection: sa.Connection, *, since: float, simulated: bool) -> dict[str, Any]:
    """Of the real attempts; of the simulated ones where asked, or where there are no others."""
    column = tables.attempts.c
    query = tables.attempts.select().where(column.time >= since).order_by(column.time, column.number)
    everything = connection.execute(query).all()
    simulated = simulated or {one.simulated for one in everything} == {True}
    attempts = [one for one in everything if one.simulated == simulated]
    causes = _groups([one for one in attempts if one.outcome == "censored"], _CAUSE)
    return {
        "simulated": simulated,
        **_cost(attempts),
        "attempts_left_out": len(everything) - len(attempts),  # the simulated ones, or else the real ones
        "outcomes": [{**names, **_cost(group)} for names, group in _groups(attempts, ("outcome",))],
        "causes": [{**names, **_cost(group), **_spread(group)} for names, group in causes],
    }


def _groups(attempts: Sequence[Any], names: Sequence[str]) -> list[tuple[dict[str, Any], list[Any]]]:
    """The costliest first."""
    groups = defaultdict(list)
    for attempt in attempts:
        groups[tuple(getattr(attempt, name) for name in names)].append(attempt)
    ordered = sorted(groups.items(), key=lambda item: -sum(one.gpu_hours for one in item[1]))
    return [(dict(zip(names, key, strict=True)), group) for key, group in ordered]


def _cost(attempts: Sequence[Any]) -> dict[str, Any]:
    return {"attempts": len(attempts), "gpu_hours": round(sum(one.gpu_hours for one in attempts), 4)}


def _spread(attempts: Sequence[Any]) -> dict[str, Any]:
    requests = list(dict.fromkeys(one.pull_request for one in attempts if one.pull_request))
    return {
        "pull_requests": requests,
        "recurs": len(requests) > 1,
        "stages": sorted({one.stage for one in attempts}),
        "latest_message": attempts[-1].message,
    }

"""Dynamo's mocker: real discovery, routing and shutdown around an engine that makes up its tokens."""

from __future__ import annotations

from orchestrator.engines import arguments
from orchestrator.engines.api import Engine
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case


def _worker(case: Case, seat: WorkerPlacement) -> Program:
    flags = {
        "model-path": case.model,
        **arguments.dashed(case.roles[seat.role].config),
        "served-model-name": None,
        "model-name": arguments.served_name(case),
        "disaggregation-mode": arguments.PHASES.get(seat.role),
    }
    command = ("python3", "-m", "dynamo.mocker", *arguments.flags(flags))
    return arguments.one_per_node(case, seat, [command] * len(seat.nodes))


def _instances(case: Case, seat: WorkerPlacement) -> int:
    return len(seat.nodes) * int(arguments.dashed(case.roles[seat.role].config).get("num-workers") or 1)


_NOTICE = (
    "the mocker runs no model: its tokens and delays are made up, so its figures say nothing of hardware"
)

ENGINE = Engine(None, _worker, dynamo_instances=_instances, notice=_NOTICE, package="dynamo.mocker")

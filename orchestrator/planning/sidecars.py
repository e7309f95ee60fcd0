"""The stage's `sidecars`: observers that run beside the servers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from orchestrator.engines.api import Deployment, PlacedProgram
from orchestrator.model.plan import SIDECAR
from orchestrator.model.stage import Case, Sidecar
from orchestrator.planning.steps import shell

# A step ends with its shell, and takes all else along. So the shell outlives what it has started: a program
# in the background, and one that still writes its results after SIGTERM.
_OUTLIVE_CHILDREN = "trap wait EXIT; trap 'wait; exit 143' TERM; "


def placed(sidecar: Sidecar, case: Case, deployment: Deployment, job_nodes: int) -> PlacedProgram:
    """A sidecar, with one task on each of its nodes."""
    nodes = {node for choice in sidecar.nodes for node in _nodes(choice, deployment, job_nodes)}
    env = {"STAGECTL_MODEL": case.model, "STAGECTL_URL": f"http://{deployment.endpoint}"}
    program = dataclasses.replace(shell(_OUTLIVE_CHILDREN + sidecar.command), env=env)
    name = f"{SIDECAR}-{sidecar.name}"
    return PlacedProgram(name, SIDECAR, program, tuple(sorted(nodes)), kind="observer", blame="definition")


def _nodes(choice: str, deployment: Deployment, job_nodes: int) -> Sequence[int]:
    if choice == "all":
        return range(job_nodes)
    if choice == "first":
        return [0]
    if choice == "frontend":
        return [deployment.endpoint.node]
    return [node for server in deployment.programs if server.role == choice for node in server.nodes]

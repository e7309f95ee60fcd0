import dataclasses
import json

import pytest

from orchestrator.supervisor.journal import Fault
from orchestrator.supervisor.nodes import Nodes
from orchestrator.supervisor.processes import RunningStep
from tests.supervisor import jobs


@pytest.mark.parametrize(
    ("gpus", "used", "code"),
    [(2, 100, None), (2, 101, "node_failure"), (1, 0, "wrong_allocation"), (3, 0, None)],
)
def test_a_node_needs_the_planned_gpus_with_at_most_a_tenth_of_their_memory_in_use(
    standins, gpus, used, code
):
    plan = dataclasses.replace(jobs.plan_of(standins.stage()), sbatch={"gpus-per-node": 2})
    nodes = Nodes(plan, plan.cases[0], RunningStep(plan.agent, ()))
    report = {"name": "node1", "gpus": ["0"] * gpus, "gpu_memory": [[0, 1000], [used, 1000]], "missing": []}
    nodes.receive(0, "part", json.dumps(report))
    nodes.receive(0, "node", "")
    try:
        nodes.inspect()
        found = None
    except Fault as fault:
        found = fault.reason.code
    assert found == code

"""The supervisor's side of the agents: what each node has, and whether it still answers."""

from __future__ import annotations

import collections
import json
import os
import time
from pathlib import Path
from typing import Any

from orchestrator.evidence import patterns
from orchestrator.model import codec
from orchestrator.model.plan import PORT, CasePlan, Plan
from orchestrator.supervisor.journal import Fault
from orchestrator.supervisor.processes import RunningStep
from orchestrator.supervisor.scripts import Placeholders

_PING_INTERVAL = 1.0
_TASK_FAILED = r"srun: error: (?P<node>[^\s:]+): tasks? [\d,-]+: (?!Terminated)"
_CLEAN_GPU = 0.1  # the share of its memory that may be in use before anything of ours has started


def shape(plan: Plan) -> dict[str, int]:
    """The nodes and tasks that the job was given."""
    if plan.scheduler != "slurm":
        return {"nodes": plan.nodes, "tasks": plan.tasks}
    return {"nodes": int(os.environ["SLURM_JOB_NUM_NODES"]), "tasks": int(os.environ.get("SLURM_NTASKS", 0))}


def agent_request(plan: Plan, case: CasePlan, mark: str) -> dict[str, Any]:
    ports: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for name, node, count in PORT.findall(json.dumps(codec.encode(case.steps))):
        ports[node][name] = int(count or 1)
    return {
        "host": "127.0.0.1" if plan.scheduler == "local" else None,
        # A later case may find the memory of an earlier one still being freed.
        "gpu_memory": plan.scheduler == "slurm" and not plan.simulated and case is plan.cases[0],
        "paths": [item.path for item in case.inputs],
        "ports": ports,
        "mark": mark,
    }


class Nodes:
    def __init__(self, plan: Plan, case: CasePlan, agent: RunningStep) -> None:
        self.reports: dict[int, dict[str, Any]] = {}
        self.agent, self.patience = agent, plan.node_silence
        self._plan, self._case = plan, case
        self._unanswered: dict[int, float] = {}  # since when
        self._heard: dict[int, float] = {}  # when last
        self._pinged = time.monotonic()
        self._parts: dict[int, str] = collections.defaultdict(str)  # of the reports

    def hear(self, node: int, word: str, text: str) -> None:
        self._unanswered.pop(node, None)
        self._heard[node] = time.monotonic()
        if word == "part":
            self._parts[node] += text
        elif word == "node":
            self.reports[node] = json.loads(self._parts[node])

    def name(self, node: int) -> str | None:
        return self.reports.get(node, {}).get("name")

    def ping(self, *, now: bool = False) -> None:
        if now or time.monotonic() - self._pinged >= _PING_INTERVAL:
            self._pinged = time.monotonic()
            self._unanswered = dict.fromkeys(self.reports, self._pinged) | self._unanswered
            self.agent.tell("ping")

    def silent(self, seconds: float) -> list[int]:
        return [node for node, since in self._unanswered.items() if time.monotonic() - since >= seconds]

    def have_reported(self, folder: Path) -> bool:
        """srun carries on without an agent that could not start, and only its log says so."""
        if len(self.reports) == self._plan.nodes:
            return True
        if hit := patterns.compiled(_TASK_FAILED).first(folder / self.agent.step.log("srun")):
            node = hit.groups["node"]
            advice = "`workdir` and `python` must exist on every node; `stagectl doctor` checks them"
            raise _bad_node(f"stagectl could not start on {node}", worker="agent", node=node, advice=advice)
        return False

    def answered(self, asked: float) -> bool:
        return all(self._heard.get(node, 0) >= asked for node in self.reports)

    def lost(self, seconds: float) -> list[int]:
        """Where no node answers, not even this one, it is the step that has failed and not the nodes."""
        silent = self.silent(seconds)
        return silent if len(silent) < len(self.reports) else []

    @property
    def watched(self) -> bool:
        return self.agent.status is None and not self.agent.exits

    def fill_in(self, values: Placeholders) -> None:
        """Give the placeholders their values, once every node has reported."""
        per_node = self._plan.gpus_per_node
        gpus: dict[int, list[str]] = {}
        for node, report in self.reports.items():
            values.names[f"node.{node}"] = report["name"]
            values.names |= {f"{key}.{node}": report[key] for key in ("host", "ip")}
            values.names |= {name: str(port) for name, port in report["ports"].items()}
            first = node * per_node if self._plan.scheduler == "local" else 0  # local nodes share one machine
            own = report["gpus"][first:]
            gpus[node] = own if len(own) >= per_node else [str(first + gpu) for gpu in range(per_node)]
        values.gpus = gpus

    def inspect(self) -> None:
        """Refuse nodes on which the case could not give a valid result."""
        asked_for_gpus = {"gres", "gpus-per-node"} & self._plan.sbatch.keys()
        for report in self.reports.values():
            node, planned = report["name"], self._plan.gpus_per_node
            if asked_for_gpus and len(report["gpus"]) < planned:
                message = f"{node} gave the job {len(report['gpus'])} GPUs, and {planned} are planned"
                advice = "check `gpu_request` in the profile, and the node's GPUs in `scontrol show node`"
                raise Fault("wrong_allocation", "infrastructure", message, node=node, advice=advice)
            for item in (item for item in self._case.inputs if item.path in report["missing"]):
                advice = "put it on storage that the compute nodes mount"
                message = f"the {item.what} {item.path} does not exist on {node}"
                raise Fault("setup_failed", "definition", message, node=node, advice=advice)
            for used, total in (gpu for gpu in report["gpu_memory"] if gpu[0] > _CLEAN_GPU * gpu[1]):
                message = f"a GPU of {node} had {used:.0f} of {total:.0f} MiB in use before anything started"
                advice = "have the node's administrators end what an earlier job left there"
                raise _bad_node(message, node=node, advice=advice)


def _bad_node(message: str, **where: str | None) -> Fault:
    return Fault("node_failure", "infrastructure", message, retry=True, blames_node=True, **where)

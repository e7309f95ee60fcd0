"""Any client, started by the stage's own shell command. It reports the metrics that the stage declares."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from orchestrator import files
from orchestrator.engines import arguments
from orchestrator.engines.api import CLIENT_UNSET, Address, Client, ClientReport, Provided
from orchestrator.model.metrics import ACCURACY, SAMPLES
from orchestrator.model.plan import LoadPlan, Program
from orchestrator.model.stage import Case, Load

RESULT = "result.json"
_LARGEST_RESULT = 16 * 2**20  # bytes
_LARGEST_VALUE = 1e30  # beyond it and its inverse, the ratio of two values would overflow


def _program(case: Case, load: Load, server: Address, folder: str) -> Program:
    script = (load.command or "").rstrip()
    if load.args:
        script += ' "$@"'
    env = {
        "STAGECTL_URL": f"http://{server}",
        "STAGECTL_HOST": server.host,
        "STAGECTL_PORT": server.port,
        "STAGECTL_MODEL": arguments.served_name(case),
        "STAGECTL_MODEL_PATH": case.model,
        "STAGECTL_CONCURRENCY": str(load.concurrency),
        "STAGECTL_OUTPUT": folder,
        "STAGECTL_RESULT": f"{folder}/{RESULT}",
    }
    command = ("bash", "-e", "-o", "pipefail", "-c", script, "client", *load.args)
    return Program(command, env=env, unset=CLIENT_UNSET)


def _provides(case: Case, load: Load) -> Provided:
    return Provided(frozenset(load.metrics))


def _read(folder: Path, load: LoadPlan) -> ClientReport:
    """The declared metrics. A command that declares none need write nothing."""
    path = folder / RESULT
    stated = _stated_metrics(path) if load.declared else {}
    flaws = {name: flaw for name in load.declared if (flaw := _flaw(name, stated))}
    metrics = {name: float(stated[name]) for name in load.declared if name not in flaws}
    return ClientReport(path, 0, None, None, metrics, flaws=tuple(flaws.values()))


def _stated_metrics(path: Path) -> dict[str, Any]:
    with files.open_plain(path) as file:
        text = file.read(_LARGEST_RESULT + 1)
    if len(text) > _LARGEST_RESULT:
        raise ValueError(f"it is larger than {_LARGEST_RESULT >> 20} MiB")
    data = json.loads(text)
    metrics = data.get("metrics") if isinstance(data, dict) else None
    if not isinstance(metrics, dict):
        raise ValueError('it is not of the form {"metrics": {NAME: NUMBER}}')
    return metrics


def _flaw(name: str, stated: dict[str, Any]) -> str | None:
    """Why the result has no usable value of a declared metric."""
    if name not in stated:
        return f"{name} is missing"
    value = stated[name]
    if type(value) not in (int, float):
        return f"{name} is not a number"
    if value != 0 and not 1 / _LARGEST_VALUE < abs(value) < _LARGEST_VALUE:  # NaN too
        return f"{name} is {value!s:.30}, which is out of range"
    if name == ACCURACY and not 0 <= value <= 1:
        return f"{name} is {value:g}, and must lie from 0 to 1"
    if name == SAMPLES and (value < 1 or value % 1):
        return f"{name} is {value:g}, and must be a count"
    return None


CLIENT = Client(
    _program,
    _read,
    _provides,
    required_keys=("command",),
    own_keys=("command", "metrics", "needs", "mount_at"),
    simulated=True,  # the command itself runs, against the simulated servers
)

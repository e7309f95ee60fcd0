"""The settings of a case that cannot work together. Such a case still plans, and `run` refuses it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from orchestrator.engines import CLIENTS, ENGINES
from orchestrator.model.plan import Step
from orchestrator.model.stage import Case

_MOUNT = re.compile(r'[^\s,:"$`\\]+(:[^\s,:"$`\\]+){1,2}')
_OWN_FOLDER = re.compile(r"\$\{(run|artifact)\.dir\}")


def unmountable(mount: str) -> str | None:
    """pyxis splits at commas and colons, and pastes the rest into a script of bash that writes an fstab."""
    if _MOUNT.fullmatch(_OWN_FOLDER.sub("/", mount)):
        return None
    return 'pyxis cannot mount a path with white space or one of , : " $ ` \\'


def of_mounts(mounts: Sequence[str]) -> list[str]:
    return [f"the mount {mount!r} ({why})" for mount in mounts if (why := unmountable(mount))]


def of(case: Case, servers: Sequence[Step], nodes: int, *, simulate: bool) -> Iterator[str]:
    engine = ENGINES[case.engine]
    yield from map(str, engine.refusals(case))
    if simulate and not engine.simulated:
        yield f"--simulate (the simulator cannot stand in for `engine: {case.engine}`; use --cluster local)"
    if case.mode.startswith("gen_only") and not engine.step_times:
        yield f"benchmark.mode: {case.mode} ({case.engine} reports no device step time)"
    for step in (step for step in servers if step.nodes[-1] >= nodes):
        yield f"hardware.nodes: {nodes} ({step.name} is to have a node of its own)"
    yield from _rules(case, servers)
    for load in case.loads:
        client = CLIENTS[load.client]
        yield from map(str, client.refusals(load))
        for name, holds in () if simulate else client.folders.items():
            if not {**case.env, **load.env}.get(name):
                where = "under `env` in the cluster profile or the stage"
                yield f"benchmark.client: {load.client} (set {name} {where} to the path of {holds})"


def _rules(case: Case, servers: Sequence[Step]) -> Iterator[str]:
    for rule in case.evidence:
        tasks = [step.tasks for step in servers if step.role == rule.role]
        if rule.role == "frontend" and not tasks and rule.ranks != "none":
            yield f"evidence rule {rule.name} (it is for the frontend, and none runs)"
        elif tasks and isinstance(rule.ranks, tuple) and max(rule.ranks) >= min(tasks):
            yield f"evidence rule {rule.name} (a {rule.role} worker has only ranks 0 to {min(tasks) - 1})"

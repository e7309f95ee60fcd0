"""Chosen ranks under Nsight Systems."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from orchestrator.errors import UserError
from orchestrator.model.plan import CasePlan, Step
from orchestrator.model.stage import WORKER_ROLES

SHUTDOWN = 600  # the least `limits.shutdown`: a report is written after its server has ended

_CHOICE = re.compile(r"([a-z]+\d*)(?::(\d{1,5})(?:-(\d{1,5}))?)?")
_FLAGS = (
    "--trace=cuda,nvtx --sample=none --cuda-graph-trace=node --kill=none --wait=all --force-overwrite=true"
)


def wrapped(step: Step, choices: Iterable[str]) -> Step:
    """nsys goes outside the launcher, so that the server alone is still the one that is told to stop."""
    ranks = sorted({rank for choice in _split(choices) for rank in _ranks(choice, step)})
    if not ranks:
        return step
    profile = f'nsys profile {_FLAGS} $NSYS_ARGS --output="nsys/{step.name}.$STAGECTL_RANK" "$@"'
    chosen = "|".join(map(str, ranks))
    script = f'case $STAGECTL_RANK in {chosen}) mkdir -p nsys; set -f; exec {profile} ;; esac; exec "$@"'
    launcher = ("sh", "-c", script, "nsys", *step.program.launcher)
    return dataclasses.replace(
        step, program=dataclasses.replace(step.program, launcher=launcher, lingers=True)
    )


def check(name: str, choices: Iterable[str], cases: Sequence[CasePlan]) -> None:
    workers = [step for case in cases for step in case.servers if step.role in WORKER_ROLES]
    for choice in _split(choices):
        if not any(_ranks(choice, step) for step in workers):
            there = dict.fromkeys(f"{s.name}:0" + f"-{s.tasks - 1}" * (s.tasks > 1) for s in workers)
            raise UserError(f"--nsys {choice} names no rank of {name}", f"choose among {', '.join(there)}")


def _split(choices: Iterable[str]) -> list[str]:
    """`gen0:0,2,ctx` is gen0:0, gen0:2 and ctx."""
    found: list[str] = []
    for word in (word.strip().lower() for choice in choices for word in choice.split(",")):
        found.append(f"{found[-1].partition(':')[0]}:{word}" if found and word[:1].isdecimal() else word)
    return found


def _ranks(choice: str, step: Step) -> range:
    parts = _CHOICE.fullmatch(choice)
    if not parts or step.role not in WORKER_ROLES or parts[1] not in (step.name, step.role):
        return range(0)
    first, last = int(parts[2] or 0), int(parts[3] or parts[2] or step.tasks - 1)
    return range(first, last + 1) if last < step.tasks else range(0)

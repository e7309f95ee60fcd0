"""Chosen ranks under Nsight Systems."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from orchestrator.errors import UserError
from orchestrator.model.plan import CasePlan, Step
from orchestrator.model.stage import WORKER_ROLES

SHUTDOWN = 600  # the least `limits.shutdown`: a report is written after its server has ended

_CHOICE = re.compile(r"(?P<who>[a-z]+\d*)(?::(?P<first>\d{1,5})(?:-(?P<last>\d{1,5}))?)?")
_FLAGS = (
    "--trace=cuda,nvtx --sample=none --cuda-graph-trace=node --kill=none --wait=all --force-overwrite=true"
)


def wrapped(step: Step, choices: Iterable[str]) -> Step:
    """The step with its chosen ranks under nsys.

    nsys goes outside the launcher, so that the server alone is still the one that is told to stop.
    """
    ranks = sorted({rank for choice in _split(choices) for rank in _ranks(choice, step)})
    if not ranks:
        return step
    profile = f'nsys profile {_FLAGS} $NSYS_ARGS --output="nsys/{step.name}.$STAGECTL_RANK" "$@"'
    chosen = "|".join(map(str, ranks))
    script = f'case $STAGECTL_RANK in {chosen}) mkdir -p nsys; set -f; exec {profile} ;; esac; exec "$@"'
    launcher = ("sh", "-c", script, "nsys", *step.program.launcher)
    program = dataclasses.replace(step.program, launcher=launcher, lingers=True)
    return dataclasses.replace(step, program=program)


def check(stage_name: str, choices: Iterable[str], cases: Sequence[CasePlan]) -> None:
    """Refuse a choice that names no rank in any case."""
    workers = [step for case in cases for step in case.servers if step.role in WORKER_ROLES]
    for choice in _split(choices):
        if not any(_ranks(choice, step) for step in workers):
            possible = ", ".join(dict.fromkeys(map(_all_ranks, workers)))
            raise UserError(f"--nsys {choice} names no rank of {stage_name}", f"choose among {possible}")


def _all_ranks(step: Step) -> str:
    return f"{step.name}:0-{step.tasks - 1}" if step.tasks > 1 else f"{step.name}:0"


def _split(choices: Iterable[str]) -> list[str]:
    """Each choice on its own: `gen0:0,2,ctx` is gen0:0, gen0:2 and ctx."""
    found: list[str] = []
    for choice in choices:
        for part in choice.lower().split(","):
            word = part.strip()
            if found and word[:1].isdecimal():
                previous_worker = found[-1].partition(":")[0]
                word = f"{previous_worker}:{word}"
            found.append(word)
    return found


def _ranks(choice: str, step: Step) -> range:
    """The ranks of a step that one choice names."""
    parts = _CHOICE.fullmatch(choice)
    if not parts or step.role not in WORKER_ROLES or parts["who"] not in (step.name, step.role):
        return range(0)
    if parts["first"] is None:
        return range(step.tasks)
    last = int(parts["last"] or parts["first"])
    return range(int(parts["first"]), last + 1) if last < step.tasks else range(0)

"""A plan as text for people."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.model.plan import CasePlan, Plan, Step
from orchestrator.planning.steps import as_arguments


def describe(plans: Sequence[Plan]) -> str:
    lines = [line for plan in plans for line in (*_plan(plan), "")]
    cost = sum(plan.gpu_hours for plan in plans if not plan.waived)
    return "\n".join([*lines, f"{len(plans)} stage{'s' * (len(plans) > 1)}, at most {cost:g} GPU-hours"])


def _plan(plan: Plan) -> Iterator[str]:
    workers = ", ".join(f"{count} {role.upper()}" for role, count in plan.workers.items() if count)
    yield plan.name + " (simulated)" * plan.simulated
    yield f"  cluster   {plan.cluster}"
    yield f"  size      {plan.nodes} nodes, {plan.tasks} tasks, {plan.gpus_per_node} GPUs a node"
    yield f"  workers   {workers}"
    yield f"  cost      at most {plan.gpu_hours:g} GPU-hours"
    if plan.sbatch:
        yield f"  sbatch    {_line(as_arguments(plan.sbatch))}"
    if plan.waived:
        yield f"  waived    {plan.waived}"
    yield from (f"  refused   {setting}" for setting in plan.unsupported)
    yield from (f"  note      {notice}" for notice in plan.notices)
    for case in plan.cases:
        yield from ("", f"  case {case.selector}", *(f"    {line}".rstrip() for line in _case(case)))


def _case(case: CasePlan) -> Iterator[str]:
    if case.image_file:
        yield f"image     {case.image} is imported once, to {case.image_file}"
    if case.build:
        yield f"build     before any GPU is held, in {case.build.folder}"
        yield from (f"          {_line(step.program.command)}" for step in case.build.job.cases[0].setup[:1])
    yield from (f"needs     the {item.what} {item.path}" for item in case.inputs)
    yield from (
        f"load      {load.requests} requests at concurrency {load.concurrency}" for load in case.loads
    )
    yield f"stall     {f'{case.stall:g} s without progress is a deadlock' if case.stall else 'off'}"
    for rule in case.evidence:
        ranks = rule.ranks if isinstance(rule.ranks, str) else ", ".join(map(str, rule.ranks))
        yield f"evidence  {rule.name}: {rule.role} ranks {ranks}, during {rule.during}: {rule.log}"
    for gate in case.gates:
        tolerance = "" if gate.tolerance is None else f", tolerance {gate.tolerance * 100:g}%"
        yield f"gate      {gate.metric} against {gate.reference or 'history'}{tolerance}"
    for step in case.steps:
        yield from ("", *_step(step))
    for name, text in {n: t for step in case.steps for n, t in step.program.files.items()}.items():
        yield from ("", f"file {name}", *textwrap.indent(text, "  ").splitlines())


def _step(step: Step) -> Iterator[str]:
    program = step.program
    nodes = f"node{'s' * (len(step.nodes) > 1)} {', '.join(map(str, step.nodes))}"
    gpus = f", GPUs {','.join(map(str, step.gpus))}" if step.gpus else ""
    yield f"step {step.name}: {step.tasks} task{'s' * (step.tasks > 1)} on {nodes}{gpus}"
    if step.srun:
        yield f"  srun    {_line(step.srun)}"
    yield f"  command {_line((*program.launcher, *program.command))}"
    yield from (f"  rank {rank:<2} {_line(command)}" for rank, command in enumerate(program.rank_commands, 1))
    if program.unset:
        yield f"  unset   {' '.join(program.unset)}"
    yield f"  env     {' '.join(f'{name}={_line([value])}' for name, value in program.env.items())}"


def _line(words: Iterable[str]) -> str:
    """Quoted for a shell, except that a placeholder alone is no cause for quotes."""
    plain = re.compile(r"(?:[\w@%+=:,./#-]|\$\{\w+\.[\w.-]+\})+")
    return " ".join(word if plain.fullmatch(word) else shlex.quote(word) for word in words)

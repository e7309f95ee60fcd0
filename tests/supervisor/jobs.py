"""Runs the real supervisor on a plan that a test may change first."""

import dataclasses
import shlex
import subprocess
import sys

from orchestrator.definitions.selection import Selection, select
from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.cluster import Cluster
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.runs.schedulers import runtime


def plan_of(stage_file, scheduler="local", sets=()):
    [stage] = select(Selection([str(stage_file)]), None, sets).stages
    return planner.plan(stage, Cluster("site", scheduler=scheduler), Host.here())


def with_case(plan, **changes):
    return dataclasses.replace(plan, cases=(dataclasses.replace(plan.cases[0], **changes),))


def start(plan, run):
    """Returns the attempt's folder and the supervisor's process."""
    attempt = AttemptFolder(run / "stages" / plan.name / "attempt-1")
    attempt.path.mkdir(parents=True)
    formats.PLAN.save(attempt.path.parent, plan)
    runtime.install(run, slurm=False, simulator=plan.simulated)
    command = [*runtime.boot_command(run, sys.executable), str(attempt.path)]
    if plan.scheduler == "slurm":
        shape = [
            f"--{flag}={plan.sbatch[flag]}"
            for flag in ("nodes", "ntasks", "ntasks-per-node", "gpus-per-node")
        ]
        command = [
            "sbatch",
            "--wait",
            f"--output={attempt.path}/job.log",
            *shape,
            "--wrap",
            shlex.join(command),
        ]
    return attempt, subprocess.Popen(command)


def run_to_end(plan, run):
    attempt, supervisor = start(plan, run)
    try:
        supervisor.wait(90)
    finally:
        supervisor.kill()
    return attempt

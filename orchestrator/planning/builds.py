"""The job without GPUs that builds a case's artifact."""

from __future__ import annotations

import dataclasses
import shlex
from pathlib import Path

from orchestrator.model.cluster import Flags
from orchestrator.model.plan import Build, CasePlan, Program
from orchestrator.model.stage import Case, Hardware, Limits
from orchestrator.planning import jobs
from orchestrator.planning.locations import Locations
from orchestrator.planning.steps import StepBuilder, setup_task, shell

_BROKEN_IMPORT = 42  # the exit status of supervisor/version.py
_FAILS_ONLY_ON_IMPORT = ("sh", "-c", f'"$@"; [ $? != {_BROKEN_IMPORT} ]', "import")


def plan(
    case: Case, folder: Path, steps: StepBuilder, version: Program | None, locations: Locations
) -> Build:
    """The build, and then what can be proved without a GPU: that the artifact installs and imports."""
    script = f"cd {shlex.quote(str(folder / 'source'))}\n{case.build}"
    without_stage_env = dataclasses.replace(steps, env={})  # it is not in the cache's key
    tasks = [without_stage_env.step(setup_task("build", shell(script), (0,)))]
    if case.setup and case.image:  # without a container it would change the machine, not a copy
        tasks.append(steps.step(setup_task("setup", shell(case.setup), (0,))))
    if version and (case.image or not case.setup):
        imports = dataclasses.replace(version, command=(*_FAILS_ONLY_ON_IMPORT, *version.command))
        tasks.append(steps.step(setup_task("import", imports, (0,))))

    cluster = locations.cluster
    sbatch: Flags = {
        "exclusive": False,
        "mem": cluster.build.memory or False,
        "partition": cluster.build.partition or cluster.partition or False,
        "cpus-per-task": cluster.build.cpus,
        **cluster.build.sbatch,
    }
    image_file = locations.image_file(case.image)
    only_case = CasePlan("build", "case-1", setup=tuple(tasks), image=case.image, image_file=image_file)
    limits = Limits(total=cluster.build.time, startup=cluster.build.time)
    job = jobs.job("build", (only_case,), cluster, locations.host, Hardware("", 0), limits, sbatch)
    return Build(str(folder), job)

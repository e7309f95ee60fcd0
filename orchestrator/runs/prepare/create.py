"""Setting up a run folder, or attaching to the same run if it is there already."""

from __future__ import annotations

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.errors import Problem, UserError
from orchestrator.model import formats, identity
from orchestrator.model.plan import Plan
from orchestrator.model.stage import Stage
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.runs.folder import full_disk
from orchestrator.runs.folder.run import Manifest, Run, Settings, new_id, refuse_foreign
from orchestrator.runs.prepare import preflight
from orchestrator.runs.schedulers import runtime, scheduler_of


def from_stages(folder: Path, stages: Sequence[Stage], settings: Settings, run_id: str | None = None) -> Run:
    """Plan the stages into the folder, or attach to the same run if it is there already."""

    @functools.cache
    def plans() -> list[Plan]:
        host = Host.here()
        return [planner.plan(stage, settings.cluster, host, simulate=settings.simulate) for stage in stages]

    manifest = _manifest(stages, [_portable(stage) for stage in stages], settings, run_id)
    return _set_up(folder, manifest, plans, stages)


def from_plans(folder: Path, plans: Sequence[Plan], settings: Settings, run_id: str | None = None) -> Run:
    """Set up a run of jobs that no stage file defines, such as builds."""
    return _set_up(folder, _manifest(plans, plans, settings, run_id), lambda: plans, ())


def _set_up(
    folder: Path, manifest: Manifest, plans: Callable[[], Sequence[Plan]], stages: Sequence[Stage]
) -> Run:
    """Write the folder. Each step may be repeated, so the same call finishes what a killed one began."""
    folder, settings = Path(os.path.normpath(folder.absolute())), manifest.settings
    if not formats.RUN.exists(folder):
        refuse_foreign(folder)
        scheduler_of(settings.cluster).check(str(folder))
        preflight.check(plans(), folder)
    with full_disk.explained(folder):
        run = _claim(folder, manifest)
        full_disk.prepare(folder)
        runtime.install(folder, slurm=settings.cluster.scheduler == "slurm", simulator=settings.simulate)
        if not run.is_set_up():
            for file, values in ((formats.STAGE, stages), (formats.PLAN, plans())):
                for value, stage in zip(values, run.stages, strict=False):
                    _save_once(file, stage.path, value)
    return run


def _claim(folder: Path, manifest: Manifest) -> Run:
    _save_once(formats.RUN, folder, manifest)
    stored = formats.RUN.load(Manifest, folder)
    if stored is None or stored.identity != manifest.identity:
        fix = "choose another --out or --run-id, or repeat that run's own command to attach to it"
        raise UserError(
            [Problem("this folder holds a different run, which is left as it is", fix, str(folder))]
        )
    return Run(folder, stored)


def _save_once(file: formats.Format, folder: Path, value: object) -> None:
    if not file.exists(folder):
        file.save(folder, value, exclusive=True)


def _manifest(
    stages: Sequence[Stage | Plan], asked: object, settings: Settings, run_id: str | None
) -> Manifest:
    digest = identity.of_request([asked, settings.cluster, settings.simulate, settings.origin])
    return Manifest(run_id or new_id(), time.time(), digest, settings, tuple(s.name for s in stages))


def _portable(stage: Stage) -> Stage:
    """The stage without its paths: a fresh workspace has its files elsewhere, and must still attach."""
    cases = (dataclasses.replace(c, source=dataclasses.replace(c.source, repo=None)) for c in stage.cases)
    return dataclasses.replace(stage, file=None, document={}, cases=tuple(cases))

"""Building an artifact as a job without GPUs. The build is a run of its own, kept in the cache.

So it is submitted once, retried and resumed like any other, and runs that need the same build share it.
"""

from __future__ import annotations

import dataclasses
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from orchestrator import files, locks, sources
from orchestrator.errors import Blame, InfrastructureError, UserError
from orchestrator.model import formats
from orchestrator.model.plan import CasePlan
from orchestrator.model.result import Reason, RunResult
from orchestrator.runs.folder.run import Run, Settings, request_cancel
from orchestrator.runs.prepare import create

Watch = Callable[[Run], RunResult]


def build(run: Run, case: CasePlan, watch: Watch, unwanted: threading.Event) -> Reason | None:
    while not unwanted.is_set():
        try:
            job = _attach(run, case, unwanted)
        except UserError as error:
            blame: Blame = "infrastructure" if isinstance(error, InfrastructureError) else "definition"
            return Reason("setup_failed", blame, error.problems[0].message, case=case.selector)
        if job is None:
            break
        stage = watch(job).stages[0]
        if not stage.reasons:
            return None
        if not job.cancellation():  # else another run that shared it was cancelled, and this one builds anew
            return _adopted(run, job, case, stage.reasons[0])
    return Reason("cancelled", "user", "the build was cancelled")


def cancel_unfinished(run: Run, watch: Watch) -> None:
    """Of the builds that this run started or joined."""
    for link in (run.path / "builds").glob("*.job"):
        folder = Path(link.read_text())
        if formats.RUN.exists(folder) and not (job := Run.open(folder)).is_over():
            request_cancel(folder, "the run that needed this build has ended")
            watch(job)


def _attach(run: Run, case: CasePlan, unwanted: threading.Event) -> Run | None:
    """The build job that this run joined before, else a good or unfinished one, else a new one."""
    assert case.build
    cache = Path(case.build.folder)
    link = run.path / "builds" / f"{cache.name}.job"
    with locks.holding(cache / ".lock", wait=True):
        cache.touch()  # `clean` keeps what is in use
        made = sorted(
            cache.glob(f"job-*/stages/*/{formats.PLAN.name}"), key=lambda plan: plan.parents[2].name
        )
        job = Run.open(made[-1].parents[2]) if made else None
        if job is None or _is_spent(job, joined=link.exists() and link.read_text() == str(job.path)):
            job = _start(run, case, cache / f"job-{len(made) + 1:04}")
        files.write_text(link, str(job.path))
    return None if unwanted.is_set() else job


def _is_spent(job: Run, *, joined: bool) -> bool:
    """Never before it is over: a new build takes the folders that its job is still writing in."""
    result = job.result()
    return result is not None and result.outcome != "passed" and (not joined or bool(job.cancellation()))


def _start(run: Run, case: CasePlan, folder: Path) -> Run:
    assert case.build
    for path in (folder, folder.parent / "source", folder.parent / "artifact"):
        shutil.rmtree(path, ignore_errors=True)
    sources.check_out(case.source, folder.parent / "source")
    (folder.parent / "artifact").mkdir()
    settings = Settings(
        run.settings.cluster, run.settings.simulate, clean_env=run.settings.clean_env, recorded=False
    )
    return create.from_plans(folder, [case.build.job], settings)


def _adopted(run: Run, job: Run, case: CasePlan, reason: Reason) -> Reason:
    """The build's reason as this run's own, with its log copied, since the cache may be cleaned."""
    log = None
    if reason.log and (job.path / reason.log).exists():
        log = f"builds/{job.path.parent.name}.log"
        shutil.copyfile(job.path / reason.log, run.path / log)
    code = "setup_failed" if reason.blame in ("product", "definition") else reason.code
    message = f"the build of {(case.source.commit or '')[:12]} failed: {reason.message}"
    return dataclasses.replace(
        reason, code=code, message=message, case=case.selector, log=log, role=None, rank=None
    )

"""How far a run is, read from its folder, so that any process can tell."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files, locks
from orchestrator.errors import UserError
from orchestrator.model.attempt import AttemptFolder
from orchestrator.runs.folder import Run, StageFolder


@dataclass(frozen=True)
class View:
    name: str
    state: str  # waiting, submitting, queued, the supervisor's phase, ended, or the outcome
    detail: str = ""
    attempt: int = 0
    job_id: str | None = None
    requests_done: int = 0
    requests_planned: int = 0
    finish: float | None = None  # when the present load should end
    over: bool = False
    after: str | None = None  # why there is a further attempt


def is_over(stage: StageFolder) -> bool:
    return (stage.path / "result.json").exists()


def view(stage: StageFolder) -> View:
    if result := stage.result():
        why = result.notices if result.outcome == "skipped" else [reason.code for reason in result.reasons]
        detail = next(iter(why), "")
        return View(stage.name, result.outcome, detail, result.attempts, result.job_id, over=True)
    attempts = stage.attempts()
    job = attempts[-1].job() if attempts else None
    if job is None:
        return View(stage.name, "waiting", _waits_for(stage))
    attempt, after = attempts[-1], _cause(attempts[-2]) if attempts[1:] else None
    seen = View(stage.name, "queued", job.detail or "", attempt.number, job.id, after=after)
    if job.ended or attempt.end():
        return dataclasses.replace(seen, state="ended", detail="")
    if (status := attempt.status()) is None:
        return seen if job.id else dataclasses.replace(seen, state="submitting")
    return dataclasses.replace(
        seen,
        state=status.phase,
        detail=status.case if len(stage.plan.cases) > 1 else "",
        requests_done=status.requests_done,
        requests_planned=status.requests_planned,
        finish=status.finish,
    )


def _waits_for(stage: StageFolder) -> str:
    if any(case.build for case in stage.plan.cases):
        return "for its build"
    images = (Path(case.image_file) for case in stage.plan.cases if case.image_file)
    return "" if all(image.exists() for image in images) else "for its image"


def _cause(earlier: AttemptFolder) -> str:
    reasons = (files.read_json(earlier.path / "verdict.json") or {}).get("reasons")
    return str(reasons[0]["code"]) if reasons else "a marginal loss"


def runs_in(folder: Path) -> list[Run]:
    """The run in a folder, or the runs of an experiment or hunt, oldest first."""
    if (folder / "run.json").exists():
        return [Run.open(folder)]
    found = []
    for path in (*folder.glob("*/run.json"), *folder.glob("*/*/run.json")):
        with contextlib.suppress(UserError):  # it is being set up, and has no job yet
            found.append(Run.open(path.parent))
    return sorted(found, key=lambda run: run.manifest.created)


def state(folder: Path) -> str:
    """Of a run, experiment or hunt: over, running, or unwatched."""
    if (folder / "result.json").exists():
        return "over"
    return "running" if locks.is_held(folder / locks.WATCHER) else "unwatched"

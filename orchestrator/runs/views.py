"""How far a run is, read from its folder, so that any process can tell."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from orchestrator import locks
from orchestrator.runs.folder import Run, StageFolder


@dataclass(frozen=True)
class View:
    name: str
    state: str  # waiting, queued, the supervisor's phase, ended, or the outcome
    detail: str = ""
    attempt: int = 0
    job_id: str | None = None
    requests_done: int = 0
    requests_planned: int = 0
    finish: float | None = None  # when the present load should end
    over: bool = False


def view(stage: StageFolder) -> View:
    if result := stage.result():
        why = [reason.code for reason in result.reasons] or (
            result.notices if result.outcome == "skipped" else ()
        )
        return View(
            stage.name, result.outcome, next(iter(why), ""), result.attempts, result.job_id, over=True
        )
    attempt = next(reversed(stage.attempts()), None)
    job = attempt.job() if attempt else None
    if attempt is None or job is None:
        builds, images = (any(getattr(c, key) for c in stage.plan.cases) for key in ("build", "image_file"))
        return View(stage.name, "waiting", "for its build" if builds else "for its image" if images else "")
    seen = View(stage.name, "queued", job.detail or "", attempt.number, job.id)
    if job.ended or attempt.end():
        return dataclasses.replace(seen, state="ended", detail="")
    if (status := attempt.status()) is None:
        return seen
    return dataclasses.replace(
        seen,
        state=status.phase,
        detail=status.case if len(stage.plan.cases) > 1 else "",
        requests_done=status.requests_done,
        requests_planned=status.requests_planned,
        finish=status.finish,
    )


def runs_in(folder: Path) -> list[Run]:
    """The run in a folder, or the runs of an experiment or hunt, oldest first."""
    if (folder / "run.json").exists():
        return [Run.open(folder)]
    found = (
        Run.open(path.parent) for pattern in ("*/run.json", "*/*/run.json") for path in folder.glob(pattern)
    )
    return sorted(found, key=lambda run: run.manifest.created)


def state(folder: Path) -> str:
    """Of a run, experiment or hunt: over, running, or unwatched."""
    if (folder / "result.json").exists():
        return "over"
    return "running" if locks.is_held(folder / locks.WATCHER) else "unwatched"

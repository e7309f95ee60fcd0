"""How far a run is, read from its folder, so that any process can tell. `status --json` prints these."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator import locks
from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.attempt import AttemptFolder
from orchestrator.model.result import Outcome, StageResult
from orchestrator.runs.folder.index import Entry
from orchestrator.runs.folder.run import Run, StageFolder

State = Literal["running", "unwatched", "over"]


@dataclass(frozen=True)
class RunStatus:
    """Of a run, an experiment or a hunt."""

    id: str
    folder: str
    tags: tuple[str, ...]
    state: State
    outcome: str | None = None  # of a run that is over
    status: str | None = None  # of an experiment or hunt that is over, as in its result.json
    headline: str | None = None  # what an experiment or hunt has found so far


@dataclass(frozen=True)
class StageStatus:
    name: str
    state: str  # waiting, submitting, queued, the supervisor's phase, ended (and not yet judged), or over
    outcome: Outcome | None = None
    detail: str = ""
    message: str | None = None  # of the root cause
    attempts: int = 0
    job_id: str | None = None
    requests_done: int = 0
    requests_planned: int = 0
    expected_end: float | None = None  # of the present load
    retried_after: str | None = None  # the code that ended the attempt before, or `marginal_loss`


@dataclass(frozen=True)
class _Said:
    """The part of result.json or progress.json that a status shows."""

    outcome: str | None = None
    status: str | None = None
    headline: str | None = None


def state(folder: Path) -> State:
    if formats.RUN_RESULT.exists(folder):
        return "over"
    return "running" if locks.is_held(folder / locks.WATCHER) else "unwatched"


def of_run(entry: Entry) -> RunStatus:
    now = state(entry.path)
    result = formats.STUDY_RESULT if entry.is_study else formats.RUN_RESULT
    said = (result if now == "over" else formats.STUDY_PROGRESS).load(_Said, entry.path) or _Said()
    return RunStatus(entry.id, entry.folder, entry.tags, now, said.outcome, said.status, said.headline)


def runs_of(entry: Entry) -> list[Run]:
    """The run itself, or the rounds of an experiment or hunt, oldest first."""
    if not entry.is_study:
        return [Run.open(entry.path)]
    found = []
    for path in entry.path.glob(f"rounds/*/{formats.RUN.name}"):
        with contextlib.suppress(UserError):  # it is being set up, and has no job yet
            found.append(Run.open(path.parent))
    return sorted(found, key=lambda run: run.manifest.created)


def of_stage(stage: StageFolder) -> StageStatus:
    if result := stage.result():
        why = result.notices if result.outcome == "skipped" else [reason.code for reason in result.reasons]
        detail, message = next(iter(why), ""), next((reason.message for reason in result.reasons), None)
        return StageStatus(
            stage.name, "over", result.outcome, detail, message, result.attempts, result.job_id
        )
    attempts = stage.attempts()
    if (job := attempts[-1].job() if attempts else None) is None:
        return StageStatus(stage.name, "waiting", detail=_waits_for(stage))
    attempt, cause = attempts[-1], _cause(attempts[-2]) if attempts[1:] else None
    seen = StageStatus(stage.name, "ended", attempts=attempt.number, job_id=job.id, retried_after=cause)
    if job.ended or attempt.end():
        return seen
    if (progress := attempt.status()) is None:
        return dataclasses.replace(seen, state="queued" if job.id else "submitting", detail=job.detail or "")
    return dataclasses.replace(
        seen,
        state=progress.phase,
        detail=progress.case if len(stage.outline.cases) > 1 else "",
        requests_done=progress.requests_done,
        requests_planned=progress.requests_planned,
        expected_end=progress.finish,
    )


def _waits_for(stage: StageFolder) -> str:
    cases = stage.outline.cases
    if any(case.image_file and not Path(case.image_file).exists() for case in cases):
        return "for its image"
    return "for its build" if any(case.build for case in cases) else ""


def _cause(earlier: AttemptFolder) -> str:
    verdict = formats.VERDICT.load(StageResult, earlier.path)
    return verdict.reasons[0].code if verdict and verdict.reasons else "marginal_loss"

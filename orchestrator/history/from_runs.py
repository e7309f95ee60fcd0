"""A run's result as the rows that the history keeps."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from orchestrator.history import perf_records, store
from orchestrator.model import formats
from orchestrator.model.history import Record, Series, fed_branch, key_of
from orchestrator.model.result import Attempt, CaseResult, Measurement, Requests, RunResult, StageResult

_NO_REQUESTS = Requests(0, 0, 0)
_BISECT_TAKES = ("--stages", "--overlay", "--set", "--cluster", "--image", "--repo")


def save(connection: sa.Connection, run: RunResult, folder: Path | None) -> tuple[list[Record], int]:
    """Put the run's stages in the place of their earlier records. Gives the records, and how many are new."""
    saved, new = [], 0
    for stage in run.stages:
        ended = stage.ended or max((span.end for span in stage.timeline), default=0) or _published(folder)
        records = [_record(run, stage, one, ended, folder) for one in _measurements(stage)]
        new += store.replace_stage(
            connection, run.id, stage.name, records, list(_attempts(run, stage, ended))
        )
        saved += records
    return saved, new


def _published(folder: Path | None) -> float:
    """The time of a stage that never had a job. A later import must not move it to that day."""
    result = formats.RUN_RESULT.path(folder) if folder else None
    return result.stat().st_mtime if result and result.exists() else time.time()


def _measurements(stage: StageResult) -> list[Measurement]:
    """A load that a censored stage never finished is on record too, in its own series."""
    if stage.outcome != "censored":
        return list(stage.measurements)
    measured = {(one.case, one.fingerprint) for one in stage.measurements}
    unfinished = [
        Measurement(case.selector, "", concurrency, _NO_REQUESTS, {}, valid=False, fingerprint=fingerprint)
        for case in stage.cases
        for fingerprint, concurrency in case.fingerprints.items()
        if (case.selector, fingerprint) not in measured
    ]
    return [*stage.measurements, *unfinished] or [
        Measurement(stage.name, "", 0, _NO_REQUESTS, {}, valid=False)
    ]


def _record(
    run: RunResult, stage: StageResult, one: Measurement, ended: float, folder: Path | None
) -> Record:
    unnamed = CaseResult(one.case, valid=stage.outcome != "censored")
    case = next((case for case in stage.cases if case.selector == one.case), unnamed)
    series, valid = Series.of(stage, one), one.valid and case.valid and not stage.profiled
    record = Record(
        key=key_of(run.id, stage.name, series, ended),
        series=series,
        time=round(ended * 1000) / 1000,
        valid=valid,
        feeds=fed_branch(run.origin) if valid and not case.patch_id else None,
        target_branch=run.origin.target_branch,
        metrics={name: value for name, value in one.metrics.items() if math.isfinite(value)},
        gated={gate.metric: gate.tolerance for gate in one.gates},
        run_id=run.id,
        stage=stage.name,
        pull_request=run.origin.pull_request,
        commit=case.commit or run.origin.commit,
        tree=case.tree,
        image=case.image,
        artifact=case.artifact,
        folder=str(folder.absolute()) if folder else None,
        bisect_arguments=_bisect_arguments(stage, one),
    )
    return replace(record, exported=perf_records.line_of(record, run.origin, stage, one))


def _bisect_arguments(stage: StageResult, one: Measurement) -> str | None:
    """The command that repeats the stage, narrowed to one load and stripped of its commit."""
    try:
        words = [word for word in shlex.split(stage.repeat or "") if word != "--simulate"]
    except ValueError:
        return None
    if words[:2] != ["stagectl", "run"] or not words[2:]:
        return None
    kept = [one.case if len(stage.cases) > 1 else words[2]]
    for flag, value in zip(words[3::2], words[4::2], strict=False):
        kept += [flag, value] if flag in _BISECT_TAKES else []
    if sum(other.case == one.case for other in stage.measurements) > 1:
        kept += ["--concurrency", str(one.concurrency)]
    return shlex.join(kept)


def _attempts(run: RunResult, stage: StageResult, ended: float) -> Iterator[dict[str, Any]]:
    cause = stage.reasons[0] if stage.reasons else None
    only = Attempt(max(stage.attempts, 1), stage.outcome, "", gpu_hours=stage.gpu_hours)
    only = replace(only, code=cause.code, blame=cause.blame, message=cause.message) if cause else only
    attempts = stage.attempt_list or ((only,) if stage.outcome != "skipped" or stage.gpu_hours else ())
    for attempt in attempts:
        last = attempt is attempts[-1]
        yield {
            **{
                name: getattr(attempt, name)
                for name in ("number", "outcome", "gpu_hours", "code", "blame", "message")
            },
            "run_id": run.id,
            "stage": stage.name,
            "time": ended,
            "cluster": stage.cluster,
            "simulated": stage.simulated,
            "signature": cause.signature if cause and last else None,
            "branch": run.origin.branch,
            "pull_request": run.origin.pull_request,
            "commit": next((case.commit for case in stage.cases if case.commit), run.origin.commit),
            "image": next((case.image for case in stage.cases if case.image), None),
            "nodes": ",".join(stage.nodes) if last else None,
        }

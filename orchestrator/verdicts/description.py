"""How a case went along, for the reports: where it ran, what it ran, and how it advanced."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence

from orchestrator.evidence import patterns
from orchestrator.model.attempt import Event, Job
from orchestrator.model.plan import CasePlan, LoadPlan
from orchestrator.model.result import CaseResult, Projection, Rank, Sample, Span
from orchestrator.verdicts.record import CaseRecord


def planned(case: CasePlan, *, valid: bool) -> CaseResult:
    """What the plan alone says."""
    source = case.source
    return CaseResult(
        selector=case.selector,
        valid=valid,
        engine=case.engine,
        image=case.image,
        artifact=case.artifact,
        commit=source.commit,
        tree=source.tree,
        patch_id=source.patch_id,
        diff_sha256=source.diff_sha256,
        fingerprints={load.fingerprint: load.concurrency for load in case.loads},
    )


def describe(record: CaseRecord, *, valid: bool, simulated: bool) -> CaseResult:
    begun = [load for load in record.case.loads if record.all("load", load.step.name)]
    version, projection = _version(record), _projection(record, begun[-1]) if begun else None
    if projection and simulated:  # the simulator's tokens a second are in its own time, and these are not
        projection = dataclasses.replace(projection, steady_output_tokens_per_s=None)
    return dataclasses.replace(
        planned(record.case, valid=valid),
        engine_version=version.get("engine_version"),
        engine_location=version.get("engine_location"),
        ranks=tuple(_ranks(record)),
        progress=tuple(sample for load in begun for sample in _samples(record, load)),
        projection=projection,
    )


def _ranks(record: CaseRecord) -> Iterator[Rank]:
    for step in record.case.servers:
        started = {event.rank or 0: event for event in record.all("started", step.name)}
        for rank, event in sorted(started.items()):
            gpus = event.text if step.gpus else ""
            yield Rank(step.name, rank, event.node or "", gpus or "", record.relative(step.log(rank)))


def _version(record: CaseRecord) -> dict[str, str]:
    pattern = patterns.compiled(r'^(?P<json>\{"engine_version": .*\})$')
    hit = record.case.version and pattern.first(record.path(record.case.version.log(0)))
    with contextlib.suppress(ValueError):
        return json.loads(hit.groups["json"]) if hit else {}
    return {}


def _samples(record: CaseRecord, load: LoadPlan) -> list[Sample]:
    began = Sample(record.all("load", load.step.name)[0].time, load.concurrency, 0)
    noted = ((event.time, event.data or {}) for event in record.all("progress", load.step.name))
    return [
        began,
        *(Sample(time, load.concurrency, data["requests"], data["tokens"]) for time, data in noted),
    ]


def _projection(record: CaseRecord, load: LoadPlan) -> Projection | None:
    """Only for a load that was cut off. One that had stalled was heading nowhere."""
    if record.exit_status(load.step.name) is not None:
        return None
    samples = _samples(record, load)
    if record.fault and record.fault.code == "deadlock":
        return Projection(samples[-1].requests, load.requests)
    return project(load, samples)


def project(load: LoadPlan, samples: Sequence[Sample]) -> Projection:
    """The steady rate leaves out the wait for the first request, where there is more to go on."""
    start, done = samples[0], samples[-1].requests
    first = next((sample for sample in samples if 0 < sample.requests < done), start)
    last = next(sample for sample in samples if sample.requests == done)
    if last.time <= first.time:
        return Projection(done, load.requests)
    rate = (done - first.requests) / (last.time - first.time)
    duration = last.time - start.time + (load.requests - done) / rate
    return Projection(done, load.requests, rate, rate * sum(load.output_tokens) / 2, duration)


def timeline(job: Job | None, events: Sequence[Event], ended: float) -> tuple[Span, ...]:
    marks = [("queue", job.submitted)] if job else []
    marks += [(event.text or "", event.time) for event in events if event.kind == "phase"]
    ends = [*(start for _, start in marks[1:]), ended]
    return tuple(
        Span(phase, start, max(start, end)) for (phase, start), end in zip(marks, ends, strict=False)
    )

"""How a case went along, for the reports: where it ran, what it ran, and how it advanced."""

from __future__ import annotations

import json
from collections.abc import Sequence

from orchestrator.evidence import patterns
from orchestrator.model.attempt import Event, Job
from orchestrator.model.plan import LoadPlan
from orchestrator.model.result import CaseResult, Projection, Rank, Sample, Span
from orchestrator.verdicts.story import Story


def describe(story: Story, *, valid: bool) -> CaseResult:
    case, source = story.case, story.case.source
    servers = {step.name: step for step in case.servers}
    ranks = (
        Rank(
            step.name,
            e.rank or 0,
            e.node or "",
            (e.text or "") if step.gpus else "",
            story.relative(step.log(e.rank or 0)),
        )
        for step in servers.values()
        for e in sorted(story.all("started", step.name), key=lambda event: event.rank or 0)
    )
    samples = [(load, _samples(story, load)) for load in case.loads if story.all("load", load.step.name)]
    cut_off = samples and not any(
        e.kind == "exited" and e.step == samples[-1][0].step.name and e.status == 0
        for e in story.before_shutdown
    )
    version = _version(story)
    return CaseResult(
        selector=case.selector,
        valid=valid,
        engine=case.engine,
        engine_version=version.get("engine_version"),
        engine_location=version.get("engine_location"),
        image=case.image,
        artifact=case.artifact,
        commit=source.commit,
        tree=source.tree,
        patch_id=source.patch_id,
        diff_sha256=source.diff_sha256,
        ranks=tuple(ranks),
        progress=tuple(sample for _, series in samples for sample in series),
        projection=project(*samples[-1]) if cut_off else None,
    )


def _version(story: Story) -> dict[str, str]:
    pattern = patterns.compiled(r'^(?P<json>\{"engine_version.*\})$')
    hit = story.case.version and pattern.first(story.path(story.case.version.log(0)))
    return json.loads(hit.groups["json"]) if hit else {}


def _samples(story: Story, load: LoadPlan) -> list[Sample]:
    """Counted from the load's own start."""
    began = story.all("load", load.step.name)[0]
    earlier = [event.data or {} for event in story.all("progress") if event.time <= began.time]
    before = earlier[-1]["tokens"] if earlier else {}
    samples = [Sample(began.time, load.concurrency, 0)]
    for event in story.all("progress", load.step.name):
        data = event.data or {}
        tokens = {role: count - before.get(role, 0) for role, count in data["tokens"].items()}
        samples.append(Sample(event.time, load.concurrency, data["requests"], tokens))
    return samples


def project(load: LoadPlan, samples: Sequence[Sample]) -> Projection:
    """The steady rate leaves out the time before the first request finished, where there is more to go on."""
    start, last = samples[0], samples[-1]
    first = next((sample for sample in samples if 0 < sample.requests < last.requests), start)
    if not last.requests or last.time <= first.time:
        return Projection(last.requests, load.requests)
    rate = (last.requests - first.requests) / (last.time - first.time)
    duration = last.time - start.time + (load.requests - last.requests) / rate
    return Projection(last.requests, load.requests, rate, rate * sum(load.output_tokens) / 2, duration)


def timeline(job: Job | None, events: Sequence[Event], ended: float) -> tuple[Span, ...]:
    marks = [("queue", job.submitted)] if job else []
    marks += [(event.text or "", event.time) for event in events if event.kind == "phase"]
    ends = [*(start for _, start in marks[1:]), ended]
    return tuple(
        Span(phase, start, max(start, end)) for (phase, start), end in zip(marks, ends, strict=False)
    )

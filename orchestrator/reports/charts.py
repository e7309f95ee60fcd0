"""The charts of a run's report."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from orchestrator.model.result import CaseResult, Measurement, Point, Sample, StageResult
from orchestrator.reports import svg, text, wording

HISTORY = 60  # earlier points in a chart
WINDOWS = 20  # over which a load's throughput is averaged
FEWEST = 6  # samples that give a load a shape
PER_STAGE = 6  # charts of one kind
_COLORS = {"passed": svg.GREEN, "improved": svg.GREEN, "regressed": svg.RED}
_PHASES = {"benchmark": svg.BLUE}
_SWEEP = ("user_tokens_per_s", "output_tokens_per_s_per_gpu")


class Phase(NamedTuple):
    name: str
    seconds: float
    share: float
    strip: Markup


def of_stage(stage: StageResult) -> list[Markup]:
    histories = (history(stage, figure) for figure in wording.worst_first(stage.measurements))
    courses = (chart for case in stage.cases for chart in progress(stage, case))
    kinds = (histories, [_sweep_of_stage(stage)], courses)
    return [chart for kind in kinds for chart in itertools.islice(filter(None, kind), PER_STAGE)]


def history(stage: StageResult, figure: wording.Figure) -> Markup:
    """The figure after the earlier ones of its series, with its reference and the limit of its gate."""
    gate = figure.gate
    if gate is None or figure.value is None or (gate.reference is None and not gate.history):
        return Markup()
    points = gate.history[-HISTORY:]
    earlier = [
        svg.Dot(
            x, p.value, f"{text.quantity(figure.key, p.value)}, {text.moment(p.time)} {(p.commit or '')[:12]}"
        )
        for x, p in enumerate(points)
    ]
    now = svg.Dot(len(points), figure.value, figure.quantity, text.number(figure.value))
    lines = (
        ("reference" if gate.basis == "fixed" else "baseline", gate.reference, svg.GREY),
        ("limit", gate.limit, svg.RED),
    )
    at = f" at concurrency {figure.measurement.concurrency}" * (len(stage.measurements) > 1)
    return svg.chart(
        f"{text.capital(figure.label)}{at} against its {'history' if points else 'reference'}",
        [
            svg.Series("earlier runs", earlier, radius=2.5),
            svg.Series("this run", [now], _COLORS.get(gate.decision, svg.AMBER), radius=5),
        ],
        y_label=_unit(stage, text.metric(figure.key).unit),
        levels=[svg.Level(f"{name} {text.number(y)}", y, color) for name, y, color in lines if y is not None],
        x_names=_names(points),
        from_zero=not points,
        note=figure.measurement.case * (len(stage.cases) > 1),
    )


def _names(points: Sequence[Point]) -> dict[float, str]:
    """A few of the earlier runs by commit or day, each name once."""
    positions: dict[str, int] = {}
    for x in range(0, len(points) * 4 // 5, len(points) // 4 + 1):
        positions.setdefault((points[x].commit or "")[:7] or text.moment(points[x].time, "%b %d"), x)
    return {x: name for name, x in (*positions.items(), ("this run", len(points)))}


def progress(stage: StageResult, case: CaseResult) -> Iterator[Markup]:
    """Throughput as the supervisor saw it, and requests done where those tell more."""
    if len(case.progress) < 2:
        return
    start, span = case.progress[0].time, case.progress[-1].time - case.progress[0].time
    scale, unit = (60, "minutes") if span > 300 else (1, "seconds")
    loads = [list(group) for _, group in itertools.groupby(case.progress, lambda s: s.concurrency)]
    roles = {role for sample in case.progress for role, tokens in sample.tokens.items() if tokens}
    role = min(roles, key=lambda role: (role not in ("gen", "agg"), role), default="")
    measured = {m.concurrency: m for m in stage.measurements if m.case == case.selector and m.valid}
    rates, done = [], []
    for samples, color in zip(loads, itertools.cycle(svg.PALETTE)):
        name = f"concurrency {samples[0].concurrency}" * (len(loads) > 1)
        average = _average(stage, measured.get(samples[0].concurrency), samples) if measured else 100
        dots = [svg.Dot((time - start) / scale, average * pace) for time, pace in _paces(samples, role)]
        rates.append(svg.Series(name, dots, color, radius=0))
        dots = [svg.Dot((s.time - start) / scale, s.requests) for s in _thinned(samples, 4 * WINDOWS)]
        done.append(svg.Series(name, dots, color, radius=0))
    x_label = f"{unit} into the benchmark" + ", which the simulator compresses" * stage.simulated
    note = wording.of_case(stage, case.selector) + "A diagnostic of a censored case. " * (not case.valid)
    method = f"From the {role} workers' token counts{', scaled to the measured figure' * bool(measured)}."
    y_label = _unit(stage, "output tok/s" if measured else "% of its average")
    yield svg.chart("Throughput over the run", rates, x_label=x_label, y_label=y_label, note=note + method)
    if not (case.valid and any(series.dots for series in rates)):
        planned = [svg.Level("planned", case.projection.requests_planned)] if case.projection else []
        y_label = _unit(stage, "requests")
        yield svg.chart("Requests done", done, x_label=x_label, y_label=y_label, levels=planned, note=note)


def _average(stage: StageResult, measurement: Measurement | None, samples: Sequence[Sample]) -> float:
    """Output tokens a second over the samples, which also span the client's start."""
    metrics = measurement.metrics if measurement else {}
    seconds = samples[-1].time - samples[0].time
    busy = 1 if stage.simulated or seconds <= 0 else metrics.get("duration_s", seconds) / seconds
    return metrics.get("output_tokens_per_s", math.nan) * busy


def _thinned(samples: Sequence[Sample], windows: int) -> list[Sample]:
    """The first, the last, and between them none so close to another that its rate would be noise."""
    gap = (samples[-1].time - samples[0].time) / windows
    kept = [samples[0]]
    for sample in samples:
        if sample.time - kept[-1].time > gap and samples[-1].time - sample.time > gap / 2:
            kept.append(sample)
    return [*kept, samples[-1]]


def _paces(samples: Sequence[Sample], role: str) -> Iterator[tuple[float, float]]:
    """Time and token rate, as a multiple of the average: a probe may see just one rank's share."""
    counts = [(sample.time, sample.tokens.get(role, 0)) for sample in _thinned(samples, WINDOWS)]
    seconds, tokens = counts[-1][0] - counts[0][0], counts[-1][1] - counts[0][1]
    if len(counts) < FEWEST or tokens <= 0:
        return
    for (begin, before), (end, after) in itertools.pairwise(counts):
        if end > begin and after >= before:
            yield (begin + end) / 2, (after - before) / (end - begin) * seconds / tokens


def of_run(stages: Sequence[StageResult]) -> list[Markup]:
    """A sweep chart for each workload that several stages share, with a curve for each set of servers."""
    workloads: dict[str, list[tuple[StageResult, Measurement]]] = {}
    for stage in stages:
        for measurement in filter(_swept, stage.measurements):
            workloads.setdefault(_workload(stage, measurement), []).append((stage, measurement))
    shared = [name for name, found in workloads.items() if name and found[0][0] is not found[-1][0]]
    return [_sweep_of_workload(name, workloads[name]) for name in shared[:PER_STAGE]]


def _sweep_of_workload(workload: str, found: Sequence[tuple[StageResult, Measurement]]) -> Markup:
    curves: dict[str, tuple[str, list[Measurement]]] = {}
    for stage, measurement in found:
        servers = repr([value for key, value in measurement.settings.items() if key != "load"])
        curves.setdefault(servers, (stage.name, []))[1].append(measurement)
    return _sweep(found[0][0], list(curves.values()), workload)


def _workload(stage: StageResult, measurement: Measurement) -> str:
    settings = measurement.settings
    if not isinstance(load := settings.get("load"), Mapping):
        return ""
    lengths = f"{load.get('input_tokens')} tokens in and {load.get('output_tokens')} out"
    return _unit(stage, f"{settings.get('model')}, {settings.get('mode')}, {lengths}") + ". "


def _sweep_of_stage(stage: StageResult) -> Markup:
    curves: dict[str, list[Measurement]] = {}
    for measurement in filter(_swept, stage.measurements):
        curves.setdefault(measurement.case, []).append(measurement)
    return _sweep(stage, list(curves.items())) if any(curve[1:] for curve in curves.values()) else Markup()


def _swept(measurement: Measurement) -> bool:
    return measurement.valid and all(key in measurement.metrics for key in _SWEEP)


def _sweep(stage: StageResult, curves: Sequence[tuple[str, list[Measurement]]], note: str = "") -> Markup:
    labelled, named = sum(len(curve) for _, curve in curves) <= 16, 1 < len(curves) <= len(svg.PALETTE)
    series = [
        svg.Series(
            name * named, [_sweep_dot(m, labelled) for m in sorted(curve, key=lambda m: m.concurrency)], color
        )
        for (name, curve), color in zip(curves, itertools.cycle(svg.PALETTE if named else [svg.BLUE]))
    ]
    return svg.chart(
        "Throughput per GPU against speed per user",
        series,
        x_label="tok/s per user",
        y_label=_unit(stage, "output tok/s per GPU"),
        note=f"{note}Each dot is one concurrency. Up and to the right is better.",
    )


def _sweep_dot(measurement: Measurement, labelled: bool) -> svg.Dot:
    x, y = (measurement.metrics[key] for key in _SWEEP)
    tip = f"{measurement.case} at concurrency {measurement.concurrency}: {text.number(y)}, {text.number(x)}"
    return svg.Dot(x, y, tip, str(measurement.concurrency) * labelled)


def timeline(stage: StageResult) -> list[Phase]:
    """Where the allocation's time went. The queue holds no GPU, so it is left out."""
    spans = [span for span in stage.timeline if span.phase != "queue"]
    start = min((span.start for span in spans), default=0)
    whole = max((span.end for span in spans), default=0) - start
    phases = []
    for name in dict.fromkeys(span.phase for span in spans if whole > 0):
        parts = [((s.start - start) / whole, (s.end - start) / whole) for s in spans if s.phase == name]
        share = sum(end - begin for begin, end in parts)
        phases.append(Phase(name, share * whole, share, svg.strip(parts, _PHASES.get(name, svg.GREY))))
    return phases


def _unit(stage: StageResult, unit: str) -> str:
    return unit + " (simulated)" * stage.simulated

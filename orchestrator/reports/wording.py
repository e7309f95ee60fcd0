"""What every format says of a result, in plain sentences. Each format escapes and lays them out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.model.result import (
    Attempt,
    CaseResult,
    GateResult,
    Measurement,
    Projection,
    Reason,
    RunResult,
    StageResult,
)
from orchestrator.reports import text

# Worst first. "not gated" is a valid stage whose history could not be reached, which is no pass.
VERDICTS = ("censored", "regressed", "not gated", "passed", "skipped")
TROUBLE = VERDICTS[:3]
SIMULATED = "Simulated: the figures come from the simulator, not from GPUs."
UNTRUSTED = "censored, so untrusted: it enters no gate or baseline"
EXCERPT = 20  # lines of a reason that are shown

_DECISIONS = ("regressed", "unavailable", "inconclusive", "no_baseline", "improved", "passed")
_DECISION_WORDS = {"unavailable": "not gated", "no_baseline": "no baseline"}
_BLAME = {
    "product": "the product (the code under test)",
    "definition": "the definition (the stage or the cluster profile)",
    "infrastructure": "the infrastructure, not the code under test",
    "user": "nobody, it was stopped from outside",
}


class Figure(NamedTuple):
    """One metric of a measurement, with the gate that judged it if there was one."""

    measurement: Measurement
    key: str
    gate: GateResult | None

    @property
    def label(self) -> str:
        return text.metric(self.key).label

    @property
    def value(self) -> float | None:
        return self.measurement.metrics.get(self.key)

    @property
    def quantity(self) -> str:
        return text.quantity(self.key, self.value)

    @property
    def decision(self) -> str:
        if not self.measurement.valid:
            return "untrusted"
        return _DECISION_WORDS.get(self.gate.decision, self.gate.decision) if self.gate else "no gate"

    @property
    def against(self) -> str:
        """What the value was held against, or why against nothing."""
        if not self.measurement.valid:
            return f"({UNTRUSTED})"
        if self.gate is None:
            return "(no gate)"
        if self.gate.decision == "unavailable":
            return "(not gated: the history could not be reached)"
        if self.gate.reference is None:
            return "(no baseline yet)"
        basis = "reference" if self.gate.basis == "fixed" else "baseline"
        doubt = ", inconclusive" * (self.gate.decision == "inconclusive")
        change = text.percent(self.gate.change_pct)
        return f"against a {basis} of {text.number(self.gate.reference)} ({change}{doubt})"

    @property
    def remarks(self) -> list[str]:
        if self.gate is None:
            return []
        side = "least" if text.metric(self.key).higher_is_better else "most"
        limit, seen = self.gate.limit, self.gate.detectable_pct
        remarks = (
            self.gate.note,
            limit is not None and f"The gate asks for at {side} {text.quantity(self.key, limit)}.",
            seen is not None
            and not self.gate.note
            and f"This history can show a loss of {seen:.1f}% or more.",
            self.gate.marginal and "One more run should confirm it.",
        )
        return [remark for remark in remarks if remark]

    def __str__(self) -> str:
        return f"{self.label} {self.quantity} {self.against}"


def figures(measurement: Measurement) -> list[Figure]:
    """The gated metrics, or else the one that says most."""
    if measurement.valid and measurement.gates:
        return [Figure(measurement, gate.metric, gate) for gate in measurement.gates]
    keys = sorted(measurement.metrics, key=lambda key: key != "output_tokens_per_s")
    return [Figure(measurement, key, None) for key in keys[:1]]


def stage_figures(stage: StageResult) -> list[Figure]:
    return [figure for measurement in stage.measurements for figure in figures(measurement)]


def worst_first(measurements: Iterable[Measurement]) -> list[Figure]:
    def rank(figure: Figure) -> tuple[int, float]:
        if figure.gate is None:
            return len(_DECISIONS), -(figure.value or 0)  # of an ungated sweep, the peak says most
        sign = 1 if text.metric(figure.key).higher_is_better else -1
        return _DECISIONS.index(figure.gate.decision), sign * (figure.gate.change_pct or 0)

    return sorted((figure for m in measurements for figure in figures(m)), key=rank)


def verdict(stage: StageResult) -> str:
    gates = (gate for measurement in stage.measurements for gate in measurement.gates)
    ungated = stage.outcome == "passed" and any(gate.decision == "unavailable" for gate in gates)
    return "not gated" if ungated else stage.outcome


def run_verdict(result: RunResult) -> str:
    ungated = result.outcome == "passed" and any(verdict(stage) == "not gated" for stage in result.stages)
    return "not gated" if ungated else result.outcome


def by_severity(stages: Iterable[StageResult], *, reverse: bool = False) -> list[StageResult]:
    """Worst first, but a stage that was merely cancelled comes after those with something to tell."""
    return sorted(stages, key=lambda s: 2.5 if _cancelled(s) else VERDICTS.index(verdict(s)), reverse=reverse)


def _cancelled(stage: StageResult) -> bool:
    return bool(stage.reasons) and stage.reasons[0].blame == "user"


def tally(stages: Iterable[StageResult]) -> str:
    counts = Counter(map(verdict, stages))
    return ", ".join(f"{counts[word]} {word}" for word in VERDICTS if counts[word]) or "no stages"


def simulated(result: RunResult) -> bool:
    return any(stage.simulated for stage in result.stages)


def headline(stage: StageResult) -> str:
    """The reason for the verdict, in one line."""
    if stage.outcome == "censored" and stage.reasons:
        return cause(stage.reasons[0])
    if stage.outcome == "skipped":
        return stage.notices[0] if stage.notices else "it was not run"
    worst = worst_first(stage.measurements)
    if not worst:
        return "no figure was measured"
    figure = worst[0]
    at = f" at concurrency {figure.measurement.concurrency}" * (len(stage.measurements) > 1)
    return f"{figure.label} {figure.quantity}{at} {figure.against}"


def standing(stage: StageResult) -> str:
    """Whose fault it is, where there is trouble but no reason."""
    return {
        "regressed": "The measurement is valid, so the only failure is the performance gate.",
        "not gated": f"The measurement is valid. At fault is {_BLAME['infrastructure']}.",
    }.get(verdict(stage), "") * (not stage.reasons)


def notices(stage: StageResult) -> list[str]:
    """Those that the headline has not used."""
    profiled = ["It ran under a profiler, so it enters no baseline."] if stage.profiled else []
    return [*stage.notices[stage.outcome == "skipped" :], *profiled]


def cause(reason: Reason) -> str:
    return f"{reason.code}: {text.clip(reason.message, 2 * text.LINE)}"


def blame(reason: Reason) -> str:
    return _BLAME.get(reason.blame, reason.blame)


def where(reason: Reason) -> str:
    parts = (
        reason.worker or reason.role,
        reason.rank is not None and f"rank {reason.rank}",
        reason.node and f"on {reason.node}",
    )
    return " ".join(part for part in parts if part)


def excerpt(reason: Reason, most: int = EXCERPT) -> list[str]:
    """Its start and, above all, its end."""
    lines = list(reason.excerpt)
    if len(lines) > most:
        lines[most // 4 : most // 4 + 1 - most] = [f"[{len(lines) - most + 1} lines left out]"]
    return [text.clip(line) for line in lines]


def load(measurement: Measurement) -> str:
    """How the requests went."""
    requests, took = measurement.requests, measurement.metrics.get("duration_s")
    return (
        f"{requests.succeeded}/{requests.planned} requests at concurrency {measurement.concurrency}, "
        f"{requests.failed} failed{'' if took is None else f', in {text.number(took)} s'}"
    )


def other_rates(measurement: Measurement) -> str:
    """The throughputs that `figures` leaves out."""
    told = {figure.key for figure in figures(measurement)}
    units = {
        "output_tokens_per_s": "output tok/s",
        "total_tokens_per_s": "total tok/s",
        "requests_per_s": "req/s",
    }
    keys = [key for key in units if key in measurement.metrics and key not in told]
    return ", ".join(f"{text.number(measurement.metrics[key])} {units[key]}" for key in keys)


def projection(stage: StageResult, cut: Projection) -> str:
    rates = ((cut.steady_output_tokens_per_s, "output tok/s"), (cut.steady_requests_per_s, "req/s"))
    steady = " and ".join(f"{text.number(rate)} {unit}" for rate, unit in rates if rate is not None)
    total = cut.projected_duration_s
    parts = (
        f"Cut off after {cut.requests_done} of {cut.requests_planned} requests.",
        steady and f"It was running at {steady}.",
        total is not None and f"At that pace it would have taken {text.duration(total)} in all.",
        stage.simulated and steady and "That is in wall time, which the simulator compresses.",
        "This is a diagnostic, and is never gated.",
    )
    return " ".join(part for part in parts if part)


def projections(stage: StageResult) -> list[str]:
    return [of_case(stage, c.selector) + projection(stage, c.projection) for c in stage.cases if c.projection]


def of_case(stage: StageResult, selector: str | None) -> str:
    """A prefix that names the case, where there are several."""
    return f"{selector}: " if selector and len(stage.cases) > 1 else ""


def attempt(one: Attempt) -> str:
    job = f" (job {one.job_id})" if one.job_id else ""
    why = f", {one.code} ({one.blame})" if one.code else ""
    message = f": {text.clip(one.message)}" if one.message else ""
    return f"Attempt {one.number}{job}: {one.outcome}{why}{message}"


def attempts(stage: StageResult) -> list[str]:
    """Nothing where there was just one."""
    return [attempt(one) for one in stage.attempt_list] if len(stage.attempt_list) > 1 else []


def gpu_hours(stage: StageResult) -> float:
    return sum(one.gpu_hours for one in stage.attempt_list) or stage.gpu_hours


def allocation(stage: StageResult) -> str:
    gpus = text.count(stage.gpus, "simulated " * stage.simulated + f"{stage.gpu} GPU".lstrip())
    parts = (
        stage.job_id and f"job {stage.job_id}",
        stage.cluster and f"cluster {stage.cluster}",
        stage.gpus and (f"{gpus} on {text.count(len(stage.nodes), 'node')}" if stage.nodes else gpus),
        gpu_hours(stage) and f"{text.number(gpu_hours(stage))} GPU-hours",
    )
    return ", ".join(part for part in parts if part)


def provenance(case: CaseResult) -> dict[str, str]:
    """What was measured, by the names that result.json gives."""
    keys = "engine engine_version engine_location image artifact commit tree patch_id diff_sha256"
    return {key: value for key in keys.split() if (value := getattr(case, key))}


def source(case: CaseResult) -> str:
    parts = (
        f"{case.engine} {case.engine_version or ''}".strip(),
        case.commit and f"commit {case.commit[:12]}",
        case.patch_id and f"patch {case.patch_id[:12]}",
        case.image and f"image {case.image}",
    )
    return ", ".join(part for part in parts if part)


def sources(stage: StageResult) -> list[str]:
    return [one for one in dict.fromkeys(map(source, stage.cases)) if one]

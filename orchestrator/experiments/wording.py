"""Phrases that the reports of experiments and of hunts share."""

from __future__ import annotations

from orchestrator.experiments.inference import Interval, Noise
from orchestrator.experiments.ledger import Ledger, Trial
from orchestrator.reports import text


def change(percent: Interval) -> str:
    return f"{text.percent(percent.value)} (95% interval {percent.low:+.1f}% to {percent.high:+.1f}%)"


def noise(known: Noise) -> str:
    if known.known:
        return f"{known.sigma:.1%} between runs, from {text.count(known.dof + 1, 'run')} in history"
    return "not in history, so assumed until runs are repeated"


def cost(ledger: Ledger) -> str:
    return f"{text.count(ledger.runs, 'run')}, {ledger.gpu_hours:.3g} GPU-hours"


def failure(trial: Trial) -> str:
    reason = trial.reasons[0]
    return f"{reason.code} ({reason.blame}): {text.clip(reason.message, 200)}"


def link(trial: Trial) -> str:
    return f"{trial.folder}/report.html"

"""Figures and foreign text, made fit to show in any format."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from orchestrator.model.metrics import METRICS, Metric

LINE = 400  # characters of a log line that are shown
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-9A-B])")
_BREAKS = re.compile("\r\n|[\r\n\t\v\f\x85\u2028\u2029]")
# Controls, marks that reorder text, and what XML forbids.
_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def clean(value: object) -> str:
    """One line, with nothing in it that a terminal would obey or an XML parser refuse."""
    text = str(value)
    return text if text.isprintable() else _UNFIT.sub("\ufffd", _BREAKS.sub(" ", _ESCAPES.sub("", text)))


def clip(value: object, width: int = LINE) -> str:
    """A clean line that loses its middle if need be: a log line's end tells as much as its start."""
    text = clean(value).rstrip()
    tail = (width - 5) // 3
    return text if len(text) <= width else f"{text[: width - 5 - tail]} ... {text[len(text) - tail :]}"


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:.3g}" if abs(value) < 1 else f"{value:.2f}".removesuffix(".00")


def percent(value: float | None) -> str:
    return "n/a" if value is None or not math.isfinite(value) else f"{round(value, 2) + 0.0:+.2f}%"


def metric(key: str) -> Metric:
    """Also for a metric that only a newer stagectl knows."""
    return METRICS.get(key) or Metric(key, "", True)


def quantity(key: str, value: float | None) -> str:
    return number(value) if value is None else f"{number(value)} {metric(key).unit}".rstrip()


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "n/a"
    if seconds < 59.5:
        return f"{seconds:.2g} s" if seconds >= 0.01 else "0 s"
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes, "min"), (rest, "s")) if minutes < 60 else ((minutes // 60, "h"), (minutes % 60, "min"))
    return " ".join(f"{amount} {unit}" for amount, unit in parts if amount)


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M UTC") -> str:
    return time.strftime(form, time.gmtime(seconds)) if 0 <= seconds < 1e11 else "n/a"


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"


def marked(label: str, simulated: bool) -> str:
    """The label, with the mark that a simulated figure carries wherever it appears."""
    return f"{label} (simulated)" if simulated else label


def is_web_address(url: str) -> bool:
    """Whether a link to it is safe to follow, as one to `javascript:` is not."""
    return url.startswith(("http://", "https://"))


def place(log: str, line: int | None) -> str:
    return f"{log}:{line}" if line else log


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def setting(value: object) -> str:
    """As JSON, so that the text "1" and the number 1 look different."""
    return clip(json.dumps(value, ensure_ascii=False, default=str))

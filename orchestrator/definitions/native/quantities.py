"""Durations and percentages, in the forms that the schemas allow."""

from __future__ import annotations

import re

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds(value: str | float) -> float:
    """90, `90s`, `1h30m`, `12:00:00` or `1-12:00:00` as seconds."""
    text = str(value).lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text):
        parts = zip(clock.groups("0"), _UNITS.values(), strict=True)
        return float(sum(int(count) * unit for count, unit in parts))
    terms = re.findall(r"([\d.]+) *([dhms])", text)
    if terms:
        return sum(float(count) * _UNITS[unit] for count, unit in terms)
    return float(value)


def fraction(value: str | float) -> float:
    """`10%` or 0.1 as 0.1."""
    text = str(value)
    if text.endswith("%"):
        return float(f"{text[:-1].strip()}e-2")  # dividing by 100 would round twice
    return float(text)

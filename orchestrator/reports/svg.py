"""Small charts as inline SVG. They are styled by attributes alone, which Jenkins's policy allows.

Text and rules take the page's colour, and the palette holds on light and dark grounds alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from orchestrator.reports import text

BLUE, GREEN, RED, AMBER, PURPLE, TEAL, GREY = (
    "#3d7fd9",
    "#2a9a5b",
    "#dd4b4b",
    "#c4820e",
    "#9568d8",
    "#1a9aa3",
    "#818a96",
)
PALETTE = (BLUE, PURPLE, TEAL, AMBER, GREEN, RED)
WIDTH, HEIGHT = 480, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, WIDTH - 18, 26, HEIGHT - 40


class Dot(NamedTuple):
    x: float
    y: float
    tip: str = ""  # shown under the pointer
    label: str = ""  # written above the dot


class Series(NamedTuple):
    name: str  # for the legend; empty leaves it out
    dots: Sequence[Dot]
    color: str = BLUE
    line: bool = True
    radius: float = 3  # 0 draws the line alone


class Level(NamedTuple):
    """A dashed horizontal line, named in the legend."""

    name: str
    y: float
    color: str = GREY


class _Scale(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def chart(
    title: str,
    series: Sequence[Series],
    *,
    x_label: str = "",
    y_label: str = "",
    levels: Sequence[Level] = (),
    x_names: Mapping[float, str] | None = None,
    from_zero: bool = True,
    note: str = "",
) -> Markup:
    """A <figure> with caption and legend, or nothing without data. `x_names` replaces the numbered x axis."""
    series = [
        s._replace(dots=[dot for dot in s.dots if _drawable(dot.x) and _drawable(dot.y)]) for s in series
    ]
    series, levels = [s for s in series if s.dots], [level for level in levels if _drawable(level.y)]
    if not series:
        return Markup()
    xs = [dot.x for s in series for dot in s.dots]
    ys = [dot.y for s in series for dot in s.dots] + [level.y for level in levels]
    y_ticks = ticks([*ys, 0] if from_zero else ys)
    y = _Scale(min(y_ticks), max(y_ticks), _BOTTOM, _TOP)
    if x_names is None:
        x_names = ticks([*xs, 0])
        x = _Scale(min(x_names), max(x_names), _LEFT, _RIGHT)
    else:
        low, high = min([*xs, *x_names]), max([*xs, *x_names])
        margin = (high - low) * 0.06 or 1
        x = _Scale(low - margin, high + margin, _LEFT, _RIGHT)
    marks = [
        *(_rule(y(at), stroke="currentColor", opacity=0.12) for at in y_ticks),
        *(_text(name, _LEFT - 8, y(at) + 4, "end") for at, name in y_ticks.items()),
        *(_text(name, x(at), _BOTTOM + 17) for at, name in x_names.items()),
        _text(y_label, 0, 12, "start"),
        _text(x_label, (_LEFT + _RIGHT) / 2, HEIGHT - 5),
        *(
            _rule(y(level.y), stroke=level.color, stroke_dasharray="5 4", stroke_width=1.3)
            for level in levels
        ),
        *(mark for s in series for mark in _marks(s, x, y)),
    ]
    picture = _tag("svg", *marks, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title, font_size=11)
    remark = _tag("p", note, class_="note") if note else ""
    return _tag("figure", _tag("figcaption", title), picture, _legend(series, levels), remark)


def strip(spans: Iterable[tuple[float, float]], color: str = BLUE) -> Markup:
    """One row of a timeline, as wide as its container. A span is two fractions of the whole."""
    size = {"height": 14, "rx": 2}
    bars = (
        _tag("rect", x=f"{min(start, 0.996):.2%}", width=f"{max(end - start, 0.004):.2%}", fill=color, **size)
        for start, end in spans
    )
    track = _tag("rect", width="100%", fill="currentColor", opacity=0.06, **size)
    return _tag("svg", track, *bars, width="100%", height=14, aria_hidden="true")


def ticks(values: Sequence[float]) -> dict[float, str]:
    """Round numbers that enclose `values`, with their labels."""
    low, high = min(values), max(values)
    if high - low <= max(abs(high) * 1e-6, 1e-9):
        low, high = (low - abs(low) * 0.05, high + abs(high) * 0.05) if abs(high) > 1e-6 else (0, 1)
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= 5)
    steps = range(math.floor(low / step), math.ceil(high / step) + 1)
    unit, suffix = next(((u, s) for u, s in ((1e6, "M"), (1e3, "k")) if abs(high) >= 10 * u), (1.0, ""))
    return {n * step: f"{n * step / unit:.8g}{suffix if n else ''}" for n in steps}


def _drawable(value: float) -> bool:
    return abs(value) < 1e30  # false for NaN too


def _marks(series: Series, x: _Scale, y: _Scale) -> Iterable[Markup]:
    if series.line and len(series.dots) > 1:
        points = " ".join(f"{x(dot.x)},{y(dot.y)}" for dot in series.dots)
        yield _tag("polyline", points=points, fill="none", stroke=series.color, stroke_width=1.8)
    radius = series.radius or (3 if len(series.dots) == 1 else 0)
    for dot in series.dots if radius else ():
        tip = _tag("title", dot.tip) if dot.tip else ""
        yield _tag("circle", tip, cx=x(dot.x), cy=y(dot.y), r=radius, fill=series.color)
        if dot.label:
            yield _text(dot.label, x(dot.x), y(dot.y) - radius - 5)


def _legend(series: Sequence[Series], levels: Sequence[Level]) -> Markup:
    dashes = {"x2": 14, "y1": 5, "y2": 5, "stroke_width": 2, "stroke_dasharray": "5 3"}
    keys = [(s.name, _tag("circle", cx=7, cy=5, r=4, fill=s.color)) for s in series if s.name]
    keys += [(level.name, _tag("line", stroke=level.color, **dashes)) for level in levels]
    items = [
        _tag("li", _tag("svg", key, width=14, height=10, aria_hidden="true"), name) for name, key in keys
    ]
    return _tag("ul", *items, class_="legend") if items else Markup()


def _rule(y: float, **attributes: object) -> Markup:
    return _tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, **attributes)


def _text(content: str, x: float, y: float, anchor: str = "middle") -> Markup:
    return _tag("text", content, x=x, y=round(y, 1), text_anchor=anchor, fill="currentColor", opacity=0.75)


def _tag(name: str, /, *children: str, **attributes: object) -> Markup:
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_safe(v)}"' for key, v in attributes.items())
    return Markup(f"<{name}{pairs}>{''.join(map(_safe, children))}</{name}>")


def _safe(value: object) -> str:
    return value if isinstance(value, Markup) else escape(text.clean(value))

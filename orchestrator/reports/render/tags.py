"""Elements of HTML and SVG. Text enters a page through `tag` alone, which escapes it."""

from __future__ import annotations

from markupsafe import Markup, escape

from orchestrator.reports import text


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element whose children are escaped unless they are Markup already.

    In an attribute's name `_` stands for `-`, and `class_` for `class`. An empty attribute is left out.
    """
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value != ""
    )
    return Markup(f"<{name}{pairs}>{fragment(*children)}</{name}>")


def fragment(*children: str) -> Markup:
    """The children in a row, without an element around them."""
    return Markup("".join(map(_escaped, children)))


def _escaped(value: str) -> str:
    return value if isinstance(value, Markup) else escape(text.clean(value))

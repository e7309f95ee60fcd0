"""HTML pages that need no script and no inline style, and so look right under Jenkins's policy."""

from __future__ import annotations

import functools
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from orchestrator import files
from orchestrator.reports import text

TEMPLATES = Path(__file__).with_name("templates")
STYLESHEET = "report.css"
IN_FULL = 25  # stages, worst first, that get charts, placement and every figure


def render(template: str, **values: object) -> str:
    """Values are escaped unless they are Markup."""
    return _environment().get_template(template).render(values, text=text)


def write_page(path: Path, html: str) -> None:
    """The page, and beside it the stylesheet that it links."""
    files.write_text(path.with_name(STYLESHEET), (TEMPLATES / STYLESHEET).read_text(encoding="utf-8"))
    files.write_text(path, html)


def href(path: str, line: str = "") -> str:
    """A link to a file below the page, or "" for any other. Browsers scroll to the text of `line`."""
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        return ""
    start = text.clean(line)[:200]
    words = start.split()[: -1 if len(start) == 200 else None]
    fragment = "#:~:text=" + quote(" ".join(words), safe="").replace("-", "%2D") if words else ""
    return quote(path, errors="replace") + fragment


def _shown(value: object) -> object:
    if value is None:
        return ""
    return text.clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (text.number, text.percent, text.duration, text.moment, text.clip, text.capital, href)
    environment.filters |= {function.__name__: function for function in filters}
    return environment

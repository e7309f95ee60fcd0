"""stagectl history: query and keep the baselines."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator import files
from orchestrator.cli import options, routing
from orchestrator.errors import UserError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from orchestrator.history.tracks import Row, Track


def _fraction(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if text.endswith("%") and 0 <= float(text[:-1]) < 100:
            return float(text[:-1]) / 100
    raise click.BadParameter(f"{text!r} is not a percentage under 100, such as 5%")


_common = options.together(options.history, options.as_json)
_series = click.argument("names", metavar="[SERIES]...", nargs=-1)
_narrowing = options.together(
    click.option(
        "--metric", "metrics", multiple=True, metavar="NAME", help="The default is those that are gated."
    ),
    click.option("--branch", metavar="NAME", help="Only this branch."),
    click.option(
        "--tolerance",
        metavar="PERCENT",
        callback=_fraction,
        help="The least change that counts. The default is the gate's, else 5%.",
    ),
    _common,
)


@click.group("history", epilog=options.examples("stagectl history status --open"))
def history_group() -> None:
    """Query and keep the baselines.

    A series is one configuration on one cluster. SERIES is its id, its case, its stage, or a pattern with *.
    """


@history_group.command("import", epilog=options.examples("stagectl history import runs/ perf-records.jsonl"))
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@_common
def import_(paths: tuple[Path, ...], history: str | None, as_json: bool) -> None:
    """Read run folders and TensorRT-LLM's perf records.

    A PATH is a run folder, a folder of them, or a JSON or JSON Lines file. Importing again adds nothing.
    """
    from orchestrator.history import importing

    done = importing.import_paths(history, paths)
    line = f"Records stored: {done.records}. Already there: {done.known}. Run folders read: {done.runs}."
    invalid = f" Invalid or without a figure, and so in no baseline: {done.invalid}." * bool(done.invalid)
    _show(as_json, done._asdict(), [line + invalid])


@history_group.command(epilog=options.examples("stagectl history export --out perf-records.jsonl"))
@_series
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Instead of stdout."
)
@_common
def export(names: tuple[str, ...], out: Path | None, history: str | None, as_json: bool) -> None:
    """Write TensorRT-LLM's perf records, as JSON Lines.

    A FILE that ends in .json gets one array. A censored or profiled run has b_is_valid false.
    """
    from orchestrator.history import store, tracks

    with _opened(history) as connection:
        lines = store.exported(connection, tracks.chosen_series(connection, names))
    if out is None:
        _show(as_json, {"records": map(json.loads, lines)}, lines)
        return
    array = out.suffix == ".json"
    files.write_text(out, "[\n" + ",\n".join(lines) + "\n]\n" if array else "".join(f"{x}\n" for x in lines))
    _show(as_json, {"file": str(out), "written": len(lines)}, [f"Records written to {out}: {len(lines)}."])


@history_group.command(epilog=options.examples("stagectl history status '*deepseek-r1*' --branch main"))
@_series
@click.option("--open", "only_open", is_flag=True, help="Only the series with an open regression.")
@_narrowing
@routing.forwarded
def status(only_open: bool, history: str | None, as_json: bool, **selection: Any) -> None:
    """List the series, their baselines and open regressions."""
    from orchestrator.history import tracks
    from orchestrator.reports import history as report

    rows = _rows(history, selection, lambda track: [tracks.status(track)])
    rows = (row for row in rows if row["regression"] or not only_open)
    _show(as_json, {"series": rows}, report.status(rows))


@history_group.command(epilog=options.examples("stagectl history changes '*deepseek-r1*' --tolerance 2%"))
@_series
@_narrowing
@routing.forwarded
def changes(history: str | None, as_json: bool, **selection: Any) -> None:
    """Find the steps in series, and the command that bisects each."""
    from orchestrator.history import tracks
    from orchestrator.reports import history as report

    rows = _rows(history, selection, tracks.changes)
    _show(as_json, {"changes": rows}, report.changes(rows))


@history_group.command(
    epilog=options.examples("stagectl history backtest --metric p99_ttft_ms --tolerance 10%")
)
@_series
@_narrowing
@routing.forwarded
def backtest(history: str | None, as_json: bool, **selection: Any) -> None:
    """Show what the gate would have said of each record.

    It is given only the earlier records, and no confirming run.
    """
    from orchestrator.history import tracks
    from orchestrator.reports import history as report

    rows = _rows(history, selection, tracks.backtest)
    _show(as_json, {"points": rows}, report.backtest(rows))


@history_group.command(
    epilog=options.examples("stagectl history accept 3f9c2a7d1b04 --reason 'exact softmax'")
)
@click.argument("names", metavar="SERIES...", nargs=-1, required=True)
@click.option("--reason", required=True, metavar="TEXT", help="Why the loss is right. It is kept on record.")
@click.option(
    "--author",
    envvar=["STAGECTL_AUTHOR", "USER", "LOGNAME"],
    default="unknown",
    metavar="NAME",
    help="The default is $USER.",
)
@_narrowing
@routing.forwarded
def accept(reason: str, author: str, history: str | None, as_json: bool, **selection: Any) -> None:
    """Close open regressions, and make their level the baseline."""
    from orchestrator.history import tracks
    from orchestrator.reports import history as report

    if not reason.strip():
        raise UserError("the reason is empty", "say with --reason why the new level is right")
    with _opened(history, write=True) as connection:
        rows = tracks.accept(connection, tracks.Selection(**selection), reason.strip(), author)
    _show(as_json, {"accepted": rows}, report.accepted(rows))


@history_group.command(epilog=options.examples("stagectl history usage --days 30"))
@click.option("--days", type=click.IntRange(1, 36500), metavar="N", help="Only the last N days.")
@click.option(
    "--simulate", is_flag=True, envvar="STAGECTL_SIMULATE", help="Count the simulated runs instead."
)
@_common
@routing.forwarded
def usage(days: int | None, simulate: bool, history: str | None, as_json: bool) -> None:
    """Show where the GPU-hours went, and which causes recur."""
    from orchestrator.history.usage import summary
    from orchestrator.reports import history as report

    with _opened(history) as connection:
        spent = summary(connection, since=time.time() - days * 86400 if days else 0, simulated=simulate)
    _show(as_json, spent, report.usage(spent))


@contextlib.contextmanager
def _opened(location: str | None, *, write: bool = False) -> Iterator[Connection]:
    """A mistyped file name must not read as an empty history."""
    from orchestrator.history import database

    url = database.locate(location)
    if location and url.drivername == "sqlite" and not Path(str(url.database)).exists():
        raise UserError(
            f"there is no history at {url.database}", "a run or `stagectl history import` makes one"
        )
    with database.connect(location, write=write, atomic=write) as connection:
        yield connection


def _rows(
    location: str | None, selection: dict[str, Any], ask: Callable[[Track], Iterable[Row]]
) -> Iterator[Row]:
    from orchestrator.history import tracks

    with _opened(location) as connection:
        for track in tracks.read(connection, tracks.Selection(**selection)):
            yield from ask(track)


def _show(as_json: bool, data: dict[str, Any], lines: Iterable[str]) -> None:
    """`data` and `lines` may draw on one iterator, since only one of them is read."""
    from orchestrator.reports.text import clean

    if as_json:
        options.print_json({key: list(v) if isinstance(v, Iterator) else v for key, v in data.items()})
        return
    for line in lines:
        click.echo(clean(line))

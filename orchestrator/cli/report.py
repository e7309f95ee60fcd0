"""report and compare: commands that read finished runs."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator import files
from orchestrator.cli import options
from orchestrator.errors import Problem, UserError
from orchestrator.model import codec, formats

if TYPE_CHECKING:
    from orchestrator.model.result import RunResult


@click.command(epilog=options.examples("stagectl report", "stagectl report out/nightly --markdown"))
@click.argument("run", required=False, shell_complete=options.complete_path)
@click.option("--markdown", is_flag=True, help="Print summary.md instead of the verdict.")
@options.as_json
def report(run: str | None, markdown: bool, as_json: bool) -> None:
    """Write the reports of RUN again from its result.json, and print the verdict.

    RUN is a run folder or a run's id; the default is the latest. The exit code is 0 whatever the verdict.
    """
    from orchestrator.reports.markdown import summary
    from orchestrator.reports.terminal import print_result
    from orchestrator.reports.write import write_reports

    folder, result = _load(run)
    try:
        write_reports(folder, result)
    except PermissionError:
        options.notice(f"{folder}: warning: the folder is not writable, so its reports stay as they were")
    if as_json:
        options.print_json(codec.encode(result))
    elif markdown:
        click.echo(summary(result).encode(), nl=False)
    else:
        print_result(result, folder)


@click.command(epilog=options.examples("stagectl compare out/main out/branch --html comparison.html"))
@click.argument("a", metavar="RUN_A", shell_complete=options.complete_path)
@click.argument("b", metavar="RUN_B", shell_complete=options.complete_path)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write a page, with report.css beside it.",
)
@options.as_json
def compare(a: str, b: str, html: Path | None, as_json: bool) -> None:
    """Put two runs side by side, with what differed in their settings and provenance.

    Each is a run folder or a run's id. Changes are those of RUN_B against RUN_A.
    """
    from orchestrator.reports import comparison, comparison_report
    from orchestrator.reports.html import write_page

    compared = comparison.compare(_load(a)[1], _load(b)[1], (a, b))
    if html:
        write_page(html, comparison_report.comparison_page(compared))
    if as_json:
        options.print_json(codec.encode(compared))
    else:
        comparison_report.print_comparison(compared)


def _load(run: str | None) -> tuple[Path, RunResult]:
    """A result.json is enough, such as one copied from a build's artifacts."""
    from orchestrator.model.result import RunResult

    if run and Path(run).is_file():
        path = Path(run)
    elif run and formats.RUN_RESULT.path(Path(run)).is_file():
        path = formats.RUN_RESULT.path(Path(run))
    else:
        from orchestrator.runs.folder.index import locate

        path = formats.RUN_RESULT.path(locate(run))
    if isinstance(data := files.read_json(path), dict) and data.keys() & {"conclusion", "regressions"}:
        fix = f"`stagectl watch {shlex.quote(str(path.parent))}` prints its report and writes it again"
        raise UserError([Problem("this is an experiment or a bisection, not a run", fix, str(path.parent))])
    result = formats.RUN_RESULT.load_file(RunResult, path)
    if result is None and not (formats.RUN.exists(path.parent) or formats.STUDY_PROGRESS.exists(path.parent)):
        problem = Problem(
            "there is no run in this folder", "name a folder that `run` wrote", str(path.parent)
        )
        raise UserError([problem])
    if result is None:
        fix = f"wait for it with: stagectl watch {run or ''}".rstrip()
        raise UserError([Problem("the run has no result yet", fix, str(path.parent))])
    return path.parent, result

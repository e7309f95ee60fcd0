"""`status`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import click

from orchestrator.cli import options, progress, session
from orchestrator.errors import UserError
from orchestrator.model import codec
from orchestrator.reports.blocks import Block, Code, Document, Notice, Paragraph, Section, Table
from orchestrator.reports.render import terminal
from orchestrator.runs.folder.status import RunStatus, StageStatus
from orchestrator.service import status as status_service
from orchestrator.service.progress_log import describe, describe_outage
from orchestrator.service.routing import ClusterChoice
from orchestrator.service.status import WorkStatus


@click.command(epilog=options.examples("stagectl status", "stagectl status --all"))
@options.run_argument
@click.option("--all", "everything", is_flag=True, help="List every run that is known here.")
@session.cluster_choice
@options.as_json
def status(run: str | None, everything: bool, cluster: ClusterChoice, as_json: bool) -> None:
    """Show how far a run is. RUN is a folder or an id; the default is the latest."""
    if everything and run is not None:
        raise UserError("give either RUN or --all, not both")
    with session.caller() as caller:
        if everything:
            _show_list(status_service.list_runs(cluster, caller), as_json)
        else:
            _show_one(status_service.show(run, cluster, caller), as_json)


def _show_list(runs: Sequence[RunStatus], as_json: bool) -> None:
    if as_json:
        options.print_json({"runs": codec.encode(runs)})
    elif runs:
        rows = [(run.id, _standing(run), run.folder, ", ".join(run.tags)) for run in runs]
        terminal.show(Document([Table(("ID", "STATE", "FOLDER", "TAGS"), rows)]))
    else:
        click.echo("no runs yet")


def _show_one(work: WorkStatus, as_json: bool) -> None:
    if as_json:
        data = codec.encode(work.whole)
        if work.outage:
            data["outage"] = codec.encode(work.outage)
        options.print_json({**data, "stages": codec.encode(work.stages)})
    else:
        terminal.show(_document(work))


def _document(work: WorkStatus) -> Document:
    whole = work.whole
    blocks: list[Block] = [
        Paragraph((f"{whole.id}: {_standing(whole)}, in ", Code(whole.folder))),
        Paragraph(whole.headline or ""),
        *map(_stage_section, work.stages),
    ]
    if len(work.stages) > 1:
        blocks.append(Paragraph(progress.totals(work.stages)))
    if work.outage:
        blocks.append(Notice(describe_outage(work.outage)))
    if whole.state == "unwatched":
        blocks.append(
            Notice((f"{progress.UNWATCHED} Attach: ", Code(f"stagectl watch {shlex.quote(whole.id)}")))
        )
    return Document(blocks)


def _stage_section(stage: StageStatus) -> Section:
    return Section(stage.name, [Paragraph(describe(stage)), Paragraph(stage.message or "")])


def _standing(run: RunStatus) -> str:
    """One word: how it has ended, or else its state."""
    return run.outcome or run.status or run.state

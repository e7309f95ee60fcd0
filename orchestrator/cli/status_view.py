"""What `status` prints."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import click

from orchestrator.cli import options, progress
from orchestrator.model import codec
from orchestrator.reports.blocks import Block, Code, Document, Notice, Paragraph, Section, Table
from orchestrator.reports.render import terminal
from orchestrator.runs.folder.status import RunStatus, StageStatus
from orchestrator.service.progress_log import describe, describe_outage
from orchestrator.service.status import WorkStatus


def show_list(runs: Sequence[RunStatus], as_json: bool) -> None:
    """Print a line for each run and study."""
    if as_json:
        options.print_json({"runs": codec.encode(runs)})
    elif runs:
        rows = [(run.id, _standing(run), run.folder, ", ".join(run.tags)) for run in runs]
        terminal.show(Document([Table(("ID", "STATE", "FOLDER", "TAGS"), rows)]))
    else:
        click.echo("no runs yet")


def show_one(work: WorkStatus, as_json: bool) -> None:
    """Print how far one run or study is, stage by stage."""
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
    return run.verdict or run.status or run.state

"""`judge`."""

from __future__ import annotations

from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.errors import Exit


@click.command(epilog=options.examples("stagectl judge out", "stagectl judge out --set gate.tolerance=2%"))
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--stage", metavar="STAGE", help="Take the evidence rules and gates from this stage.")
@options.definitions
@options.as_json
def judge(
    folder: Path,
    stage: str | None,
    stages_dir: Path | None,
    overlay: Path | None,
    sets: tuple[str, ...],
    as_json: bool,
) -> Exit:
    """Judge a run folder again, from what it holds. Nothing in it is changed."""
    from orchestrator.cli import attend
    from orchestrator.definitions.selection import Selection, select
    from orchestrator.definitions.stages import build_stage
    from orchestrator.runs import again
    from orchestrator.runs.folder import Run

    run = Run.open(folder)
    if stage:
        changed = select(Selection((stage,)), stages_dir, sets, overlay).stages
    else:
        changed = tuple(build_stage(s.document, sets) for f in run.stages if sets and (s := f.stage()))
    return attend.show(again.judge_again(run, changed), folder, as_json)

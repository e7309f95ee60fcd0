"""`bisect`."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options, study
from orchestrator.errors import Exit

if TYPE_CHECKING:
    from orchestrator.model.stage import Stage

_PATCHES: dict[str, Any] = {"multiple": True, "metavar": "FILE", "type": click.Path(path_type=Path)}


@click.command(
    epilog=options.examples(
        "stagectl bisect '*CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1' --good v1.2.0 --bad main",
        "stagectl bisect stage.yaml --bad main --fix consensus.patch --suspect cpp/ --parallel 3 --detach",
    )
)
@click.argument("stage", shell_complete=options.complete_stage)
@click.option("--bad", required=True, metavar="REV", help="A commit that has the regression.")
@click.option("--good", metavar="REV", help="A commit without it. The default is to step back and find one.")
@click.option("--patch", "patches", **_PATCHES, help="Carry this patch wherever it applies.")
@click.option(
    "--fix",
    "fixes",
    **_PATCHES,
    help="Find the first culprit without this patch, then carry it and look for a second regression.",
)
@click.option(
    "--suspect", "suspects", multiple=True, metavar="PATH", help="Try first the commits that touch it."
)
@click.option("--image", metavar="IMAGE", help="The container image of every probe.")
@click.option("--metric", metavar="NAME", help="The figure to judge. The default is the first gate's.")
@click.option(
    "--concurrency",
    type=int,
    metavar="N",
    help="The load to judge. The default is the gate's, else the highest.",
)
@click.option("--parallel", type=click.IntRange(1, 32), default=1, metavar="N", help="Probes in each round.")
@click.option(
    "--max-runs",
    type=click.IntRange(2),
    default=50,
    metavar="N",
    help="Stop before more runs than this (50).",
)
@click.option(
    "--gpu-hours",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Stop before spending more than this.",
)
@study.what_options
@study.how_options
def bisect(repo: Path, max_runs: int, gpu_hours: float | None, **given: Any) -> Exit:
    """Find the commit that caused a regression of STAGE, along the first parents of --bad.

    The same command with the same --out resumes a hunt, and repeats no finished run.
    """
    from orchestrator.studies.bisection import design
    from orchestrator.studies.study import StudyOptions

    how = StudyOptions("hunt", study.take_settings(given), max_runs=max_runs, gpu_hours=gpu_hours)
    stage_options = study.take_stage_options(given)
    given |= {key: design.read_patches(given[key]) for key in ("patches", "fixes")}
    request = design.Request(**{field.name: given.pop(field.name) for field in fields(design.Request)})

    def freeze() -> tuple[object, Stage]:
        hunt = design.freeze(request, repo, stage_options)
        return hunt, hunt.probe(hunt.line[-1].sha)[0]

    return study.start_anywhere(how, [request, stage_options.sets], freeze, repo, **given)

"""`bisect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import experiment, options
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
@experiment.subject
@experiment.attendance
def bisect(
    repo: Path,
    patches: tuple[Path, ...],
    fixes: tuple[Path, ...],
    max_runs: int,
    gpu_hours: float | None,
    **given: Any,
) -> Exit:
    """Find the commit that caused a regression of STAGE, along the first parents of --bad.

    The same command with the same --out resumes a hunt, and repeats no finished run.
    """
    from orchestrator.experiments import hunt
    from orchestrator.experiments.subject import Lookup

    session = experiment.Session.take(given)
    lookup = Lookup(given.pop("stages_dir"), given.pop("overlay"), given.pop("sets"))
    request = hunt.Request(patches=hunt.read_patches(patches), fixes=hunt.read_patches(fixes), **given)

    def freeze() -> tuple[object, Stage]:
        frozen = hunt.freeze(request, repo, lookup)
        return frozen, frozen.probe(frozen.line[-1].sha)[0]

    orders = session.orders("hunt", runs=max_runs, gpu_hours=gpu_hours)
    return session.start(orders, repo, [request, lookup.sets], freeze)

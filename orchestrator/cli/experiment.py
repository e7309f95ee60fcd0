"""`experiment plan` and `experiment run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options, request, study
from orchestrator.errors import Exit
from orchestrator.planning.host import Host

if TYPE_CHECKING:
    from orchestrator.model.stage import Stage

_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.group(epilog=options.examples("stagectl experiment run legacy-gen-selection.yaml --repo ."))
def experiment() -> None:
    """Measure a treatment against a control, as a file states beforehand."""


@experiment.command(epilog=options.examples("stagectl experiment plan legacy-gen-selection.yaml --repo ."))
@_file
@study.what_options
@options.as_json
def plan(file: Path, repo: Path, cluster: str | None, simulate: bool, as_json: bool, **given: Any) -> None:
    """Show the frozen baseline, the treatment, the evidence and the interpretation. Refuse a confound."""
    from orchestrator.definitions.native.experiments import read_experiment
    from orchestrator.planning import planner
    from orchestrator.studies.experiments import design, report

    site = request.load_cluster(cluster, simulate=simulate)
    frozen = design.freeze(*read_experiment(file), repo, study.take_stage_options(given), site)
    pair = planner.plan(frozen.job(design.ARMS), site, Host.here(), simulate=simulate)
    if as_json:
        options.print_json(report.plan_json(frozen, pair))
    else:
        report.plan_document(frozen, pair).show()


@experiment.command(
    epilog=options.examples("stagectl experiment run legacy-gen-selection.yaml --repo . --cluster mysite")
)
@_file
@study.what_options
@click.option("--fresh", is_flag=True, help="Measure both arms, even where an earlier measurement would do.")
@study.how_options
def run(file: Path, repo: Path, fresh: bool, **given: Any) -> Exit:
    """Build both arms, and measure them in turn until the answer is clear.

    It exits 0 with a conclusion, whichever that is, and 3 or 4 without one.
    """
    from orchestrator.definitions.native.experiments import read_experiment
    from orchestrator.studies.experiments import design
    from orchestrator.studies.study import StudyOptions

    how = StudyOptions("experiment", study.take_settings(given), reuse=not fresh)
    stage_options, (written, document) = study.take_stage_options(given), read_experiment(file)

    def freeze() -> tuple[object, Stage]:
        frozen = design.freeze(written, document, repo, stage_options, how.settings.cluster)
        return frozen, frozen.job(design.ARMS)

    asked = [written.sha256, design.patch_texts(written), stage_options.sets]
    return study.start_anywhere(how, asked, freeze, repo, **given)


@experiment.command(hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@options.as_json
def attach(folder: Path, as_json: bool) -> Exit:
    """Go on with the experiment or hunt in a folder. `watch` and --detach run this."""
    return study.attach(folder, as_json)

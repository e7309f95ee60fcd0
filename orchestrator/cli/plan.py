"""`plan`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options, request
from orchestrator.planning.host import Host


@click.command(epilog=options.examples("stagectl plan '*CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1'"))
@request.shared
@options.as_json
def plan(as_json: bool, **given: Any) -> None:
    """Print what `run` would submit and execute, with its cost at most.

    It touches no cluster, model or network.
    """
    from orchestrator.model import codec
    from orchestrator.planning import planner

    asked = request.Request.take(given)
    cluster = asked.load_cluster()
    is_folder = asked.artifact and Path(asked.artifact).is_dir()
    artifact = asked.artifact and (str(Path(asked.artifact).absolute()) if is_folder else "${artifact.dir}")
    plans = [
        planner.plan(stage, cluster, Host.here(), simulate=asked.simulate) for stage in asked.stages(artifact)
    ]
    if as_json:
        options.print_json({"stages": codec.encode(plans)})
    else:
        from orchestrator.reports.plan import describe

        click.echo(describe(plans))

"""`status`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from orchestrator.cli import options, session
from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.service.routing import ClusterChoice


@click.command(epilog=options.examples("stagectl status", "stagectl status --all"))
@options.run_argument
@click.option("--all", "everything", is_flag=True, help="List every run that is known here.")
@session.cluster_choice
@options.as_json
def status(run: str | None, everything: bool, cluster: ClusterChoice, as_json: bool) -> None:
    """Show how far a run is. RUN is a folder or an id; the default is the latest."""
    from orchestrator.cli import status_view
    from orchestrator.service import status as status_service

    if everything and run is not None:
        raise UserError("give either RUN or --all, not both")
    with session.caller() as caller:
        if everything:
            status_view.show_list(status_service.list_runs(cluster, caller), as_json)
        else:
            status_view.show_one(status_service.show(run, cluster, caller), as_json)

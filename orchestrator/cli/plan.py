"""`plan`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from orchestrator.cli import options, run_options

if TYPE_CHECKING:
    from orchestrator.service.inputs import RunRequest


@click.command(epilog=options.examples("stagectl plan '*CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1'"))
@run_options.request
@options.as_json
def plan(request: RunRequest, as_json: bool) -> None:
    """Print what `run` would submit and execute, with its cost at most.

    It touches no cluster, model or network.
    """
    from orchestrator.reports import plan as plan_report
    from orchestrator.service import inputs

    plans = inputs.plans(request, options.notice)
    if as_json:
        options.print_json(plan_report.as_json(plans))
    else:
        from orchestrator.reports.render import terminal

        terminal.show(plan_report.document(plans))

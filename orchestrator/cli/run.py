"""`run` and `rerun`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator import places
from orchestrator.cli import options, request, routing
from orchestrator.errors import Exit, UserError
from orchestrator.runs.prepare import create

if TYPE_CHECKING:
    from orchestrator.model.stage import Stage
    from orchestrator.runs.folder.run import Settings


@click.command(
    epilog=options.examples(
        "stagectl run '*CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1' --simulate --out out",
        "stagectl run --post-merge --gpu-type GB300 --cluster mysite --repo . --commit HEAD --detach",
    )
)
@request.shared
@click.option("--disable-fail-fast", is_flag=True, help="Go on with the other stages after one has failed.")
@click.option(
    "--branch", envvar="STAGECTL_BRANCH", metavar="NAME", help="The branch whose baseline the run feeds."
)
@options.target_branch
@click.option("--pull-request", metavar="N", help="The run tests this pull request, so it feeds no baseline.")
@options.clean_env
@options.attendance
def run(
    disable_fail_fast: bool,
    branch: str | None,
    target_branch: str,
    pull_request: str | None,
    clean_env: bool,
    **given: Any,
) -> int:
    """Submit stages, watch them, judge them and report.

    STAGE is a name, a selector, a pattern with *, or the path of a stage file or folder.
    """
    from orchestrator.cli import watching
    from orchestrator.model.result import Origin
    from orchestrator.runs.folder.run import Settings
    from orchestrator.sources import artifacts

    asked = request.Request.take(given)
    cluster = asked.load_cluster()
    artifact = asked.artifact
    stages = asked.stages(
        artifacts.provide(artifact, cluster) if artifact and not cluster.login else artifact
    )
    origin = Origin(branch, target_branch, pull_request)
    settings = Settings(cluster, asked.simulate, origin, not disable_fail_fast, clean_env)
    settings = dataclasses.replace(settings, command=watching.command_line(), repeat=asked.repeat(stages))
    if cluster.login:
        from orchestrator.cli import over_ssh

        return over_ssh.start_run(stages, settings, artifact, **given)
    return start(stages, settings, **given)


@click.command(epilog=options.examples("stagectl rerun", "stagectl rerun nightly-41 --out again"))
@click.argument("earlier", metavar="[RUN]", required=False, shell_complete=options.complete_path)
@routing.cluster
@options.attendance
def rerun(earlier: str | None, cluster: str | None, history: str | None, **given: Any) -> int:
    """Repeat the stages of a run that did not pass, from the definitions that it recorded."""
    from orchestrator.cli import watching
    from orchestrator.runs.folder import index
    from orchestrator.runs.folder.run import Run

    if remote := routing.destination(earlier, cluster):
        from orchestrator.cli import over_ssh

        return over_ssh.rerun(remote.cluster, remote.run, history=history, **given)
    entry = index.find(earlier)
    if entry.is_study:
        raise UserError(f"{entry.id} is an experiment or a hunt", "repeat its own command, which resumes it")
    before = Run.open(entry.path)
    stages = before.not_passed()
    settings = dataclasses.replace(before.settings, command=watching.command_line(), parent=None)
    return start(stages, settings, history=history or entry.history, **given)


def start(
    stages: Sequence[Stage],
    settings: Settings,
    *,
    out: Path | None,
    run_id: str | None,
    tags: tuple[str, ...],
    history: str | None,
    detach: bool,
    as_json: bool,
) -> Exit:
    from orchestrator.cli import watching
    from orchestrator.runs.folder import index, mirror
    from orchestrator.runs.folder.run import new_id

    name = run_id or new_id()
    folder = out if out and not run_id else places.workdir(settings.cluster.workdir) / "runs" / name
    history = index.checked_history(history)
    if out and run_id:
        mirror.check(out, run_id)
    foreground = None if detach else watching.Foreground(folder)  # from now on, SIGTERM cancels
    started = create.from_stages(folder, stages, settings, name)
    entry = index.register(index.Entry(started.id, str(started.path), tags, history), settings.cluster)
    options.notice(f"run {started.id}{' (simulated)' * settings.simulate} is in {started.path}")
    try:
        result = foreground.watch(started, entry.history) if foreground else None
    except watching.Detached:
        result = None
    if result is None:
        return watching.detach(entry, as_json)
    if out and run_id:
        mirror.copy(started.path, out)
    return watching.show(result, out or started.path, as_json)

"""`status`, `watch`, `logs`, `cancel` and `clean`: work on a run, experiment or hunt from any shell."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from orchestrator.cli import options, routing
from orchestrator.errors import Exit, UserError

if TYPE_CHECKING:
    from orchestrator.runs.folder.index import Entry

_run = click.argument("run", metavar="[RUN]", required=False, shell_complete=options.complete_path)


@click.command(epilog=options.examples("stagectl status", "stagectl status --all"))
@_run
@click.option("--all", "everything", is_flag=True, help="List every run that is known here.")
@routing.cluster
@options.as_json
def status(run: str | None, everything: bool, cluster: str | None, as_json: bool) -> int:
    """Show how far a run is. RUN is a folder or an id; the default is the latest."""
    from orchestrator.runs.folder import index

    if everything and run is not None:
        raise UserError("give either RUN or --all, not both")
    if remote := routing.named(cluster) if everything else routing.destination(run, cluster):
        return routing.forward(remote.cluster, run=remote.run)
    if everything:
        _list(as_json)
    else:
        _show(index.find(run), as_json)
    return Exit.PASSED


def _list(as_json: bool) -> None:
    from orchestrator.cli import progress
    from orchestrator.model import codec
    from orchestrator.runs.folder import index
    from orchestrator.runs.folder.status import of_run
    from orchestrator.service.ssh import records

    runs = []
    for entry in index.entries():
        try:
            runs.append(of_run(entry))
        except UserError as error:  # one damaged run must not hide the others
            options.notice(error)
    if as_json:
        options.print_json({"runs": codec.encode(runs)})
    else:
        click.echo("\n".join(progress.list_runs(runs)) or "no runs yet")
    for name in sorted({record.cluster.name for record in records.known()}):
        options.notice(f"add --cluster to list the runs on {name}")


def _show(entry: Entry, as_json: bool) -> None:
    from orchestrator.cli import progress
    from orchestrator.model import codec
    from orchestrator.runs.folder.status import of_run, of_stage, runs_of

    runs, whole = runs_of(entry), of_run(entry)
    stages = [of_stage(stage) for run in runs for stage in run.stages]
    outage = next(filter(None, (run.outage() for run in runs if whole.state == "running")), None)
    if as_json:
        waiting = {"outage": outage} if outage else {}
        options.print_json(codec.encode({**codec.encode(whole), **waiting, "stages": stages}))
    else:
        click.echo("\n".join(progress.describe_run(whole, stages, outage)))


@click.command(epilog=options.examples("stagectl watch", "stagectl watch nightly-41"))
@_run
@routing.cluster
@options.history
@options.as_json
def watch(run: str | None, cluster: str | None, history: str | None, as_json: bool) -> int:
    """Attach to a run until it ends, and exit as `run` would. Ctrl-C only stops the watching.

    --history counts only where the run's own is not known here.
    """
    from orchestrator.cli import watching
    from orchestrator.runs.folder import index
    from orchestrator.runs.folder.run import Run
    from orchestrator.service import background

    if remote := routing.destination(run, cluster):
        from orchestrator.cli import over_ssh

        return over_ssh.watch(*remote, history, as_json)
    entry = index.find(run)
    if entry.is_study:
        background.become_watcher(entry, *["--json"] * as_json)
    foreground = watching.Foreground(entry.path, cancels=False)
    try:
        result = foreground.watch(Run.open(entry.path), entry.history or history)
    except watching.Detached:
        return watching.say_detached(entry, as_json)
    return watching.show(result, entry.path, as_json)


@click.command(epilog=options.examples("stagectl logs -f --step gen0 --rank 0", "stagectl logs -n 20 --json"))
@_run
@click.option("--stage", default="*", metavar="PATTERN", help="Only these stages.")
@click.option("--step", default="*", metavar="PATTERN", help="Only these steps, such as 'gen*', or 'job'.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Only this rank.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help="Begin with the last N lines of each log.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run is over.")
@routing.cluster
@options.as_json
def logs(
    run: str | None,
    stage: str,
    step: str,
    rank: int | None,
    lines: int | None,
    follow: bool,
    cluster: str | None,
    as_json: bool,
) -> int:
    """Print the logs of each stage's latest attempt, each line under its step and rank."""
    from orchestrator.runs.folder import index
    from orchestrator.service.tail import Tail

    if follow and as_json:
        raise UserError("--json prints one document, so it cannot follow", "leave out -f or --json")
    if remote := routing.destination(run, cluster):
        return routing.forward(remote.cluster, run=remote.run)
    entry = index.find(run)
    tail = Tail(entry, stage, step, rank, lines)
    pieces = tail.pieces(follow=follow)
    if as_json:
        found = ((p.stage, p.path.relative_to(entry.path).as_posix(), list(p.lines)) for p in pieces)
        options.print_json({"logs": [{"stage": name, "log": log, "lines": new} for name, log, new in found]})
        return Exit.PASSED
    for piece in pieces:
        sys.stdout.writelines(f"{piece.label}: {line}\n" for line in piece.lines)
        sys.stdout.flush()
    if not tail.found:
        options.notice("no log matches; a stage has logs once its job has started")
    return Exit.PASSED


@click.command(epilog=options.examples("stagectl cancel", "stagectl cancel --tag pr-17017"))
@_run
@click.option("--tag", metavar="TAG", help="Cancel every live run that has this tag.")
@routing.cluster
@options.as_json
def cancel(run: str | None, tag: str | None, cluster: str | None, as_json: bool) -> int:
    """Cancel a run's jobs and write its reports. RUN is a folder or an id; the default is the latest.

    It exits 4 if the scheduler could not be reached.
    """
    from orchestrator.runs.folder import index
    from orchestrator.service import cancelling

    if run is not None and tag is not None:
        raise UserError("give either RUN or --tag, not both")
    if tag is not None:
        cancelled = routing.cancel_tagged(tag, cluster)
    elif remote := routing.destination(run, cluster):
        return routing.forward(remote.cluster, run=remote.run)
    else:
        cancelled = cancelling.cancel([index.find(run)])
    if as_json:
        options.print_json({"cancelled": cancelled})
    else:
        click.echo(
            "\n".join(f"cancelled {name}" for name in cancelled) or "nothing is live, so nothing to cancel"
        )
    return Exit.PASSED


@click.command(epilog=options.examples("stagectl clean --older-than 30d --dry-run"))
@click.option("--older-than", default="14d", show_default=True, metavar="AGE", help="Such as 12h or 30d.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@options.cluster
@options.as_json
def clean(older_than: str, dry_run: bool, cluster: str | None, as_json: bool) -> int:
    """Remove old runs, builds, artifacts and images from a cluster's workdir.

    Live runs and all that they use are spared, and so is any folder that was named with --out.
    """
    from orchestrator.cli import request
    from orchestrator.definitions.native.quantities import seconds
    from orchestrator.service import cleaning

    try:
        age = seconds(older_than)
    except ValueError as error:
        raise UserError(f"--older-than: {error}", "write it as 12h or 30d") from None
    if remote := routing.named(cluster):
        return routing.forward(remote.cluster)
    stale = cleaning.stale(request.load_cluster(cluster, simulate=False), age)
    if not dry_run:
        cleaning.remove(stale)
    if as_json:
        options.print_json({"removed": [str(path) for path in stale], "dry_run": dry_run})
    else:
        verb = "would remove" if dry_run else "removed"
        click.echo("\n".join(f"{verb} {path}" for path in stale) or f"nothing is older than {older_than}")
    return Exit.PASSED

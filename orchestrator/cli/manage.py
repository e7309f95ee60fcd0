"""`status`, `watch`, `logs`, `cancel` and `clean`: work on a run, experiment or hunt from any shell."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.errors import Exit, UserError

if TYPE_CHECKING:
    from orchestrator.runs.folder import Run
    from orchestrator.runs.index import Entry

_run = click.argument("run", metavar="[RUN]", required=False, shell_complete=options.complete_path)
_CANCEL_WAIT = 30.0


@click.command(epilog=options.examples("stagectl status", "stagectl status --all"))
@_run
@click.option("--all", "everything", is_flag=True, help="List every run that is known here.")
@options.as_json
def status(run: str | None, everything: bool, as_json: bool) -> None:
    """Show how far a run is. RUN is a folder or an id; the default is the latest."""
    from orchestrator.runs import index

    if everything:
        _list([_summary(entry) for entry in index.entries() if Path(entry.folder).is_dir()], as_json)
    else:
        _show(index.find(run), as_json)


def _list(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        options.print_json({"runs": rows})
        return
    for row in rows:
        line = f"{row['id']:<24} {row.get('outcome', row['state']):<10} {row['folder']}"
        click.echo(" ".join((line, *row["tags"])))
    if not rows:
        click.echo("no runs yet")


def _show(entry: Entry, as_json: bool) -> None:
    from orchestrator.cli import progress
    from orchestrator.model import codec
    from orchestrator.reports.text import clean
    from orchestrator.runs import status as views

    runs = _runs(entry)
    row, seen = _summary(entry), [views.view(stage) for run in runs for stage in run.stages]
    outage = next(filter(None, (run.outage() for run in runs if row["state"] == "running")), None)
    if as_json:
        waiting = {"outage": codec.encode(outage)} if outage else {}
        options.print_json({**row, **waiting, "stages": codec.encode(seen)})
        return
    click.echo(f"{entry.id}: {row.get('outcome', row['state'])}, in {entry.folder}")
    for line in filter(None, (row.get("headline"), outage and progress.describe_outage(outage))):
        click.echo(clean(line))
    for one in seen:
        click.echo(f"  {clean(one.name)}\n    {progress.describe(one)}")
    if row["state"] == "unwatched":
        click.echo(
            f"Its jobs go on, but nobody submits, retries or reports. Attach: stagectl watch {entry.id}"
        )


def _summary(entry: Entry) -> dict[str, Any]:
    """An experiment or hunt has a status for an outcome, and a headline."""
    from orchestrator import files
    from orchestrator.runs import status as views

    folder = Path(entry.folder)
    row = {"id": entry.id, "folder": entry.folder, "tags": entry.tags, "state": views.state(folder)}
    result = files.read_json(folder / "result.json") or {}
    said = {
        "outcome": result.get("outcome") or result.get("status"),
        "headline": (result or files.read_json(folder / "progress.json") or {}).get("headline"),
    }
    return {**row, **{key: value for key, value in said.items() if value}}


def _runs(entry: Entry) -> list[Run]:
    from orchestrator.runs import status as views
    from orchestrator.runs.folder import Run

    return views.runs_in(Path(entry.folder)) if entry.resume else [Run.open(Path(entry.folder))]


@click.command(epilog=options.examples("stagectl watch", "stagectl watch nightly-41"))
@_run
@options.history
@options.as_json
def watch(run: str | None, history: str | None, as_json: bool) -> Exit:
    """Attach to a run until it ends, and exit as `run` would. Ctrl-C only stops the watching."""
    from orchestrator.cli import watching
    from orchestrator.runs import index

    entry = index.find(run)
    if entry.resume:
        os.chdir(entry.cwd or entry.folder)
        command = [sys.executable, "-m", "orchestrator", *entry.resume, *(["--json"] * as_json)]
        os.execve(sys.executable, command, {**os.environ, watching.WATCH_ONLY: "1"})
    (attached,) = _runs(entry)
    try:
        result = watching.Foreground(attached.path, entry.history or history, cancels=False).watch(attached)
    except watching.Detached:
        return watching.say_detached(entry, as_json)
    return watching.show(result, attached.path, as_json)


@click.command(epilog=options.examples("stagectl logs -f --step gen0 --rank 0"))
@_run
@click.option("--stage", default="*", metavar="PATTERN", help="Only these stages.")
@click.option("--step", default="*", metavar="PATTERN", help="Only these steps, such as 'gen*', or 'job'.")
@click.option("--rank", type=click.IntRange(0), help="Only this rank.")
@click.option("-n", "--lines", type=click.IntRange(0), help="Begin with the last N lines of each log.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run is over.")
def logs(run: str | None, stage: str, step: str, rank: int | None, lines: int | None, follow: bool) -> None:
    """Print the logs of each stage's latest attempt, each line under its step and rank."""
    from orchestrator.runs import index
    from orchestrator.runs import status as views
    from orchestrator.runs.tail import Tail

    entry = index.find(run)
    tail = Tail(stage, step, rank, lines)
    while True:
        state, runs = views.state(Path(entry.folder)), _runs(entry)
        seen = (views.view(one) for each in runs for one in each.stages)
        idle = state == "unwatched" and all(one.over or one.state in ("ended", "waiting") for one in seen)
        last = not follow or state == "over" or idle
        sys.stdout.writelines(tail.read(runs, last=last))
        sys.stdout.flush()
        if last:
            break
        time.sleep(0.5)
    if not tail.found:
        options.notice("no log matches")


@click.command(epilog=options.examples("stagectl cancel", "stagectl cancel --tag pr-17017"))
@_run
@click.option("--tag", metavar="TAG", help="Cancel every live run that has this tag.")
@options.as_json
def cancel(run: str | None, tag: str | None, as_json: bool) -> None:
    """Cancel a run's jobs and write its reports. RUN is a folder or an id; the default is the latest."""
    from orchestrator.runs import index
    from orchestrator.runs import status as views

    if run and tag is not None:
        raise UserError("give either RUN or --tag, not both")
    named = [index.find(run)] if tag is None else [entry for entry in index.entries() if tag in entry.tags]
    named = [entry for entry in named if Path(entry.folder).is_dir()]
    live = [entry.id for entry in named if views.state(Path(entry.folder)) != "over"]
    for entry in named:
        _stop_jobs(entry)
    deadline = time.monotonic() + _CANCEL_WAIT
    for entry in (entry for entry in named if entry.id in live):
        _wind_up(entry, deadline)
    if as_json:
        options.print_json({"cancelled": live})
    else:
        click.echo(
            "\n".join(f"cancelled {name}" for name in live) or "nothing to cancel: no such run is live"
        )


def _stop_jobs(entry: Entry) -> None:
    """Of a run that is over too, which may have had to leave one behind in an outage."""
    from orchestrator.runs import full_disk, watcher
    from orchestrator.runs import status as views
    from orchestrator.runs.folder import request_cancel

    folder, message = Path(entry.folder), "`stagectl cancel` was run"
    with full_disk.explained(folder):
        if entry.resume and views.state(folder) != "over":
            request_cancel(folder, message)
        for run in _runs(entry):
            watcher.cancel(run, message)


def _wind_up(entry: Entry, deadline: float) -> None:
    """See that the reports get written. A watcher that hangs keeps those, but not the jobs."""
    from orchestrator.cli import watching
    from orchestrator.runs import status as views
    from orchestrator.runs import watcher

    def give_up() -> None:
        if time.monotonic() > deadline:
            raise watching.Detached

    with contextlib.suppress(watching.Detached):
        for run in _runs(entry):
            watcher.watch(run, entry.history, give_up)
    if entry.resume and views.state(Path(entry.folder)) == "unwatched":
        watching.in_background(entry.resume, Path(entry.folder), entry.cwd)


@click.command(epilog=options.examples("stagectl clean --older-than 30d --dry-run"))
@click.option("--older-than", default="14d", show_default=True, metavar="AGE", help="Such as 12h or 30d.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@options.cluster
@options.as_json
def clean(older_than: str, dry_run: bool, cluster: str | None, as_json: bool) -> None:
    """Remove old runs, builds, artifacts and images from a cluster's workdir.

    Live runs and all that they use are spared, and so is any folder that was named with --out.
    """
    from orchestrator.cli import request
    from orchestrator.definitions.quantities import seconds
    from orchestrator.runs import cleaning

    try:
        age = seconds(older_than)
    except ValueError as error:
        raise UserError(f"--older-than: {error}", "write it as 12h or 30d") from None
    stale = cleaning.stale(request.load_cluster(cluster, simulate=False), age)
    if not dry_run:
        cleaning.remove(stale)
    if as_json:
        options.print_json({"removed": [str(path) for path in stale], "dry_run": dry_run})
    else:
        verb = "would remove" if dry_run else "removed"
        click.echo("\n".join(f"{verb} {path}" for path in stale) or f"nothing is older than {older_than}")

"""Sends a command about a run to where the run is: this machine, or the login node of its cluster."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from orchestrator import places
from orchestrator.cli import options
from orchestrator.errors import Problem, UserError
from orchestrator.model import formats
from orchestrator.service.ssh import SENT

if TYPE_CHECKING:
    from orchestrator.model.cluster import Cluster
    from orchestrator.service.ssh.calls import Answer
    from orchestrator.service.ssh.records import Record

_CANCEL_WAIT = 60.0
_CHANGING = ("cancel", "clean", "accept")  # commands that a dropped connection must not cut off
cluster = click.option(
    "--cluster",
    metavar="NAME|FILE",
    envvar="STAGECTL_CLUSTER",
    shell_complete=options.complete_cluster,
    help="The cluster to ask, for what was started from another machine.",
)


class Remote(NamedTuple):
    cluster: Cluster
    run: str | None = None  # as the login node knows it
    record: Record | None = None


def forwarded(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command --cluster, and runs it on the login node if that profile has one."""

    @functools.wraps(command)
    def route(cluster: str | None, **given: Any) -> Any:
        return forward(remote.cluster) if (remote := named(cluster)) else command(**given)

    return cluster(route)


def destination(run: str | None, name: str | None) -> Remote | None:
    """None means this machine. A folder decides, then --cluster, what is known here, and the default."""
    from orchestrator.runs.folder import index
    from orchestrator.service.ssh import records

    if run and (marker := records.marker(Path(run))):
        return _mirrored(Path(run), marker.id, marker.cluster, name)
    if run and index.holds_work(Path(run)):
        return None
    known = [record for record in records.known() if run in (None, record.id)]
    if _is_typed(name):
        remote = named(name)
        mine = [r for r in known if remote and run and r.cluster.name == remote.cluster.name]
        return remote and Remote(remote.cluster, run, mine[-1] if mine else None)
    local = [e.started for e in index.entries() if run in (None, e.id) and not records.marker(e.path)]
    if known and known[-1].started >= max(local, default=0):
        return Remote(known[-1].cluster, known[-1].there, known[-1])
    remote = None if local else named(name)
    return remote and remote._replace(run=run)


def _mirrored(folder: Path, run_id: str, cluster_name: str, name: str | None) -> Remote | None:
    from orchestrator.service.ssh import records

    record = records.of_mirror(folder)
    remote = named(name) if _is_typed(name) or not record else None
    if remote and remote.cluster.name == cluster_name:
        record = record or records.prepare(remote.cluster, run_id, folder)
        return Remote(remote.cluster, record.there, record)
    if record:
        return Remote(record.cluster, record.there, record)
    if formats.RUN_RESULT.exists(folder) and click.get_current_context().info_name in ("status", "logs"):
        return None
    message = f"this folder only mirrors the run {run_id} on {cluster_name}"
    raise UserError([Problem(message, "give that cluster's profile with --cluster", str(folder))])


def _is_typed(name: str | None) -> bool:
    source = click.get_current_context().get_parameter_source("cluster")
    return name == SENT or source == ParameterSource.COMMANDLINE


def named(name: str | None) -> Remote | None:
    """The profile, if it is a remote one. Otherwise the runs in its workdir become known here."""
    if name is None and not any((places.config_home() / "clusters").glob("slurm.y*ml")):
        return None
    from orchestrator.cli import request
    from orchestrator.runs.folder import index

    profile = request.load_cluster(name, simulate=False)
    if profile.login:
        return Remote(profile)
    index.adopt(profile)
    return None


def forward(profile: Cluster, **changes: Any) -> int:
    """Run the present command on the login node, and print what it prints."""
    answer = _ask(profile, **changes)
    if click.get_current_context().params.get("as_json"):
        answer.data()
    click.echo(answer.printed, nl=False)
    return answer.code


def _ask(profile: Cluster, **changes: Any) -> Answer:
    from orchestrator.service.ssh.calls import Call, Lines, history_there
    from orchestrator.service.ssh.link import Link

    context = click.get_current_context()
    command, given = context.command_path.split()[1:], context.params | changes
    call = Call(command, given, history_there(given.pop("history", None)), finish=command[-1] in _CHANGING)
    call.stream = Lines() if command == ["logs"] and not given["as_json"] else None
    with contextlib.closing(Link(profile, options.notice)) as link:
        if command == ["cancel"]:
            link.hurry(_CANCEL_WAIT)
        return link.do(call)


def cancel_tagged(tag: str, name: str | None) -> list[str]:
    """On the cluster that is typed. Otherwise here, and wherever this machine has used the tag."""
    from orchestrator.runs.folder import index
    from orchestrator.service import cancelling
    from orchestrator.service.ssh import records

    remote, typed = named(name), _is_typed(name)
    live = (r for r in records.known() if tag in r.tags and not formats.RUN_RESULT.exists(Path(r.mirror)))
    profiles = {} if typed else {record.cluster.name: record.cluster for record in live}
    profiles |= {remote.cluster.name: remote.cluster} if remote else {}
    here = [] if remote and typed else [entry for entry in index.entries() if tag in entry.tags]
    cancelled, errors = list[str](), list[UserError]()
    for profile in (None, *profiles.values()):
        try:
            cancelled += (
                _ask(profile, as_json=True).data()["cancelled"] if profile else cancelling.cancel(here)
            )
        except UserError as error:  # one cluster that is down must not keep the jobs of the others alive
            errors.append(error)
    cancelling.raise_together(errors)
    return cancelled

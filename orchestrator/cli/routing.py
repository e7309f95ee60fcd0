"""Sends a command about a run to where the run is: this machine, or the login node of its cluster."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from orchestrator import places
from orchestrator.cli import options
from orchestrator.errors import Exit, Problem, UserError

if TYPE_CHECKING:
    from orchestrator.model.cluster import Cluster
    from orchestrator.remote.records import Record

cluster = click.option(
    "--cluster",
    metavar="NAME|FILE",
    envvar="STAGECTL_CLUSTER",
    help="Where to look for a run that was started from another machine.",
)


class Remote(NamedTuple):
    cluster: Cluster
    run: str | None = None  # as the login node knows it
    record: Record | None = None


def routed(command: click.Command) -> click.Command:
    """The command, with --cluster if it has none."""
    here, command = command.callback, copy.copy(command)
    assert here
    if not any(parameter.name == "cluster" for parameter in command.params):
        command.params = [*command.params]
        cluster(command)
        here = _without_cluster(here)
    command.callback = functools.partial(_route, command, here)
    return command


def _without_cluster(callback: Callable[..., Any]) -> Callable[..., Any]:
    return lambda cluster, **given: callback(**given)


def _route(command: click.Command, here: Callable[..., Any], /, **given: Any) -> Any:
    if given.get("tag") is not None and not given["run"]:
        return _cancel_tagged(here, given)
    about_one = "run" in given and not given.get("everything")
    remote = destination(given["run"], given["cluster"]) if about_one else _named(given["cluster"])
    if remote is None:
        code = here(**given)
        if given.get("everything"):
            _mention_other_clusters()
        return code
    if command.name == "watch":
        from orchestrator.cli import over_ssh

        return over_ssh.watch(*remote, given["history"], given["as_json"])
    return forward(remote.cluster, command, given | ({"run": remote.run} if about_one else {}))


def destination(run: str | None, name: str | None) -> Remote | None:
    """None means this machine. A folder decides, then --cluster, what is known here, and the default."""
    from orchestrator.remote import records

    is_folder = bool(run and Path(run).is_dir())
    if run and is_folder and (marker := records.marker(Path(run))):
        return _mirrored(Path(run), marker.id, marker.cluster, name)
    if is_folder:
        return None
    known = [r for r in records.known() if run in (None, r.id)]
    if _is_typed("cluster"):
        named = _named(name)
        mine = [r for r in known if named and run and r.cluster.name == named.cluster.name]
        return named and Remote(named.cluster, run, mine[-1] if mine else None)
    local = _started_here(run)
    if known and known[-1].started >= max(local, default=0):
        return Remote(known[-1].cluster, known[-1].there, known[-1])
    named = None if local else _named(name)
    return named and named._replace(run=run)


def _mirrored(folder: Path, run_id: str, cluster_name: str, name: str | None) -> Remote | None:
    from orchestrator.remote import records

    record = records.of_mirror(folder)
    named = _named(name) if _is_typed("cluster") or not record else None
    if named and named.cluster.name == cluster_name:
        record = record or records.prepare(named.cluster, run_id, folder, run_id)
        return Remote(named.cluster, record.there, record)
    if record:
        return Remote(record.cluster, record.there, record)
    if (folder / "result.json").exists() and click.get_current_context().info_name in ("status", "logs"):
        return None
    message = f"this folder only mirrors the run {run_id} on {cluster_name}"
    raise UserError([Problem(message, "give that cluster's profile with --cluster", str(folder))])


def _started_here(run: str | None) -> list[float]:
    from orchestrator.remote import records
    from orchestrator.runs import index

    entries = (entry for entry in index.entries() if run in (None, entry.id))
    return [e.started for e in entries if Path(e.folder).is_dir() and not records.marker(Path(e.folder))]


def _is_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _named(name: str | None) -> Remote | None:
    """The profile, if it is a remote one. Otherwise the runs in its workdir become known here."""
    if name is None and not any((places.config_home() / "clusters").glob("slurm.y*ml")):
        return None
    from orchestrator.cli import request
    from orchestrator.runs import roster

    profile = request.load_cluster(name, simulate=False)
    if profile.login:
        return Remote(profile)
    roster.adopt(profile)
    return None


def forward(profile: Cluster, command: click.Command, given: dict[str, Any]) -> int:
    """Run the same command on the login node, and print what it prints."""
    from orchestrator.remote.calls import Call, Lines
    from orchestrator.remote.link import Link

    streams, finish = command.name == "logs", command.name in ("cancel", "clean")
    call = Call(profile, [*_words(command, given)], stream=Lines() if streams else None, finish=finish)
    with contextlib.closing(Link(profile, options.notice)) as link:
        if command.name == "cancel":
            link.hurry(60)
        answer = link.do(call)
    if given.get("as_json"):
        answer.data()
    click.echo(answer.printed, nl=False)
    return answer.code


def _words(command: click.Command, given: dict[str, Any]) -> Iterator[str]:
    from orchestrator.remote.calls import SENT

    yield from (str(command.name), f"--cluster={SENT}")
    for parameter in sorted(command.params, key=lambda parameter: isinstance(parameter, click.Argument)):
        value = given[str(parameter.name)]
        if parameter.name == "cluster" or value is None or value is False:
            continue
        if isinstance(parameter, click.Argument):
            yield from ("--", value)
        else:
            flag = max(parameter.opts, key=len)
            yield flag if value is True else f"{flag}={value}"


def _cancel_tagged(here: Callable[..., Any], given: dict[str, Any]) -> Any:
    """On the cluster that is named. Otherwise here, and wherever this machine has used the tag."""
    from orchestrator.remote import records

    named, command = _named(given["cluster"]), click.get_current_context().command
    live = (r for r in records.known() if not Path(r.mirror, "result.json").exists())
    profiles = {
        r.cluster.name: r.cluster for r in live if given["tag"] in r.tags and not _is_typed("cluster")
    }
    profiles |= {named.cluster.name: named.cluster} if named else {}
    steps: list[Callable[..., Any]] = [] if named and _is_typed("cluster") else [here]
    steps += [lambda p=profile, **asked: forward(p, command, asked) for profile in profiles.values()]
    if len(steps) == 1:
        return steps[0](**given)
    cancelled = [name for step in steps for name in _json_of(step, given)["cancelled"]]
    if given["as_json"]:
        options.print_json({"cancelled": cancelled})
    else:
        click.echo("\n".join(f"cancelled {n}" for n in cancelled) or "nothing to cancel: no such run is live")
    return Exit.PASSED


def _json_of(step: Callable[..., Any], given: dict[str, Any]) -> Any:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        step(**given | {"as_json": True})
    return json.loads(printed.getvalue())


def _mention_other_clusters() -> None:
    from orchestrator.remote import records

    for name in sorted({record.cluster.name for record in records.known()}):
        options.notice(f"add --cluster to list the runs on {name}")

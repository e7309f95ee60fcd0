"""`init` and `doctor`."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator import files, places
from orchestrator.cli import options, request
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.runs.prepare import create

if TYPE_CHECKING:
    from orchestrator.model.cluster import Cluster, Login
    from orchestrator.service.site.diagnosis import Check
    from orchestrator.service.site.survey import Survey

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command(epilog=options.examples("stagectl init", "stagectl init mysite --login me@login.example.com"))
@click.argument("name", required=False)
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Write it here instead.")
@click.option(
    "--login", "hosts", multiple=True, metavar="HOST", help="Reach the cluster by ssh to this host."
)
@click.option(
    "--ssh-option", "ssh_options", multiple=True, metavar="KEY=VALUE", help="Give this to `ssh -o`."
)
@click.option("--login-python", default="python3", metavar="PATH", help="The interpreter on the login node.")
@options.as_json
def init(
    name: str | None,
    out: Path | None,
    hosts: tuple[str, ...],
    ssh_options: tuple[str, ...],
    login_python: str,
    as_json: bool,
) -> None:
    """Write a cluster profile from what sinfo and sacctmgr say. It overwrites no file.

    NAME is what --cluster will call it. The default is Slurm's name for the cluster.
    """
    from orchestrator.model.cluster import Login
    from orchestrator.service.site import profile

    if name is not None and files.safe_name(name) != name:
        raise UserError(
            f"{name!r} is not a name", "use letters, digits, '_', '.' and '-'; --out names a file"
        )
    if odd := [host for host in hosts if not re.fullmatch(r"[^\s-]\S*", host)]:
        raise UserError(f"{odd[0]!r} is not a host", "give a host name or an alias of ssh's configuration")
    login = Login(hosts, ssh_options=ssh_options, python=login_python) if hosts else None
    survey = _survey(login)
    name = name or files.safe_name(survey.name)
    path = out or places.config_home() / "clusters" / f"{name}.yaml"
    shadowed = not out and path.with_suffix(".yml").exists()
    if shadowed or not files.write_text(path, profile.write(survey, name, login), exclusive=True):
        fix = "edit it, or give another NAME or --out"
        raise UserError([Problem("a profile is there already, and is left as it is", fix, str(path))])
    if as_json:
        options.print_json({"name": name, "path": str(path.absolute())})
    else:
        click.echo(
            f"wrote {path}\nRead it, then prove it: stagectl doctor --cluster {shlex.quote(str(out or name))}"
        )


def _survey(login: Login | None) -> Survey:
    from orchestrator.model import codec
    from orchestrator.model.cluster import Cluster
    from orchestrator.service.site import survey
    from orchestrator.service.ssh.calls import Call
    from orchestrator.service.ssh.link import Link

    if login is None:
        return survey.take()
    cluster = Cluster("the cluster", login=login)
    with contextlib.closing(Link(cluster, options.notice)) as link:
        return codec.decode(survey.Survey, link.do(Call(["survey"], {"as_json": True})).data())


@click.command(epilog=options.examples("stagectl doctor --cluster mysite"))
@options.cluster
@click.option("--image", metavar="IMAGE", help="Try this container image, instead of the profile's.")
@click.option(
    "--nodes", type=click.IntRange(1, 64), metavar="N", help="The default is 2, where there are two."
)
@click.option("--gpus-per-node", type=click.IntRange(1, 64), default=1, metavar="N", help="The default is 1.")
@click.option("--wait", default="15m", show_default=True, metavar="TIME", help="For the job to start.")
@options.as_json
def doctor(cluster: str | None, as_json: bool, **job: Any) -> int:
    """Prove a cluster profile with one tiny job, and say how to mend what fails.

    It exits 3 if the profile is to blame, and 4 if the cluster is.
    """
    from orchestrator.cli import routing
    from orchestrator.model import codec
    from orchestrator.service.site import diagnosis

    profile = request.load_cluster(cluster, simulate=False)
    if profile.login:
        return routing.forward(profile)
    checks, folder = _examine(profile, **job)
    if checks is None:
        return Exit.CANCELLED
    if as_json:
        options.print_json({"cluster": profile.name, "folder": str(folder), "checks": codec.encode(checks)})
    else:
        _show(checks, folder)
    return diagnosis.exit_code(checks)


def _examine(
    cluster: Cluster, image: str | None, nodes: int | None, gpus_per_node: int, wait: str
) -> tuple[list[Check] | None, Path]:
    """No checks if the job was cancelled."""
    from orchestrator.cli import watching
    from orchestrator.runs.folder.run import Settings, new_id
    from orchestrator.service.site import diagnosis, doctor_job

    limits = dataclasses.replace(cluster.limits, retries=0, queue=_seconds(wait))
    cluster = planner.as_found(dataclasses.replace(cluster, limits=limits), Host.here())
    plan = doctor_job.plan(cluster, nodes or _nodes(cluster), gpus_per_node, image)
    folder = places.workdir(cluster.workdir) / "runs" / f"doctor-{new_id()}"
    try:
        run = create.from_plans(folder, [plan], Settings(cluster, recorded=False), folder.name)
    except OSError as error:
        raise UserError(
            f"{folder} cannot be made: {error.strerror}", "set `workdir` to a folder of yours"
        ) from None
    try:
        (result,) = watching.Foreground(run.path).watch(run).stages
    except watching.Detached:
        options.notice(f"the job ends by itself; `stagectl cancel {folder}` ends it now")
        return None, folder
    if result.exit_code == Exit.CANCELLED:
        return None, folder
    return diagnosis.complete(diagnosis.Diagnosis(run, result).checks()), folder


def _seconds(wait: str) -> float:
    from orchestrator.definitions.native.quantities import seconds

    try:
        return seconds(wait)
    except ValueError as error:
        raise UserError(f"--wait: {error}", "write it as 90s or 15m") from None


def _nodes(cluster: Cluster) -> int:
    from orchestrator.service.site import survey

    found = survey.partitions() if cluster.scheduler == "slurm" else ()
    own = [p for p in found if p.name == cluster.partition or (p.is_default and not cluster.partition)]
    return min(2, own[0].nodes) if own else 2 if found else 1


def _show(checks: Sequence[Check], folder: Path) -> None:
    from orchestrator.reports.text import clean

    for check in checks:
        status = click.style(f"{check.status:<8}", fg=_COLOURS[check.status])
        click.echo(f"{status}{check.name:<15}{clean(check.message)}")
        if check.fix:
            click.echo(f"{'':<23}fix: {check.fix}")
    click.echo(f"The job's logs are in {folder}")

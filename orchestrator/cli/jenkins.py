"""`stagectl jenkins`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.ci.build import Build

_repository = options.together(
    click.option("--repo", metavar="URL", envvar="STAGECTL_REPO", help="The repository under test."),
    click.option(
        "--clone",
        type=click.Path(path_type=Path),
        metavar="DIR",
        envvar="STAGECTL_CLONE",
        default="stagectl-clone.git",
        help="Where a bare clone of it is kept.",
    ),
)


@click.group(
    epilog=options.examples("export PERF_REQUEST=try1", "stagectl jenkins run --repo . --cluster gb300")
)
def jenkins() -> None:
    """The steps that the Jenkins pipeline calls.

    They read the job's PERF_* parameters from the environment, and write to ./stagectl-results.
    """


@jenkins.command(epilog=options.examples("export PERF_PULL_REQUEST=12", "stagectl jenkins pin --repo ."))
@_repository
def pin(repo: str | None, clone: Path) -> int:
    """Fix the commit to measure and the commit to trust, in pins.txt."""
    build = _build(repo=repo, clone=clone)
    return build.reported(build.pin)


@jenkins.command(
    epilog=options.examples("export PERF_REQUEST=try1", "stagectl jenkins run --repo . --cluster gb300")
)
@_repository
@click.option(
    "--stages", metavar="DIR", envvar="STAGECTL_STAGES", default="stages", help="Its folder of stages."
)
@click.option("--overlay", metavar="FILE", envvar="STAGECTL_OVERLAY", help="An overlay on its target branch.")
@options.cluster
@options.simulate
def run(stages: str, overlay: str | None, **site: Any) -> int:
    """Measure the commit under the target branch's gates, or attach to the run that does."""
    from orchestrator.ci.trust import Layout

    build = _build(layout=Layout(stages, overlay), **site)
    return build.reported(build.run)


@jenkins.command(
    epilog=options.examples("export PERF_REQUEST=try1", "stagectl jenkins cancel --cluster gb300")
)
@options.cluster
def cancel(cluster: str | None) -> int:
    """Cancel the run of this build, from any agent."""
    return _build(cluster=cluster).cancel()


@jenkins.command(epilog=options.examples("stagectl jenkins sweep --url https://jenkins.example.com/"))
@click.option("--url", metavar="URL", envvar="JENKINS_URL", required=True, help="Jenkins's own address.")
@options.cluster
def sweep(url: str, cluster: str | None) -> None:
    """Cancel the runs of builds that have ended.

    The account on Jenkins is in STAGECTL_JENKINS_USER and STAGECTL_JENKINS_TOKEN.
    """
    from orchestrator.ci.jenkins.sweep import sweep

    for line in sweep(url, cluster or "slurm"):
        click.echo(line)


def _build(repo: str | None = None, cluster: str | None = None, **site: Any) -> Build:
    from orchestrator.ci.build import Build, Site

    source = str(Path(repo).absolute()) if repo and Path(repo).is_dir() else repo
    # Even with --simulate the default is Slurm: a pull request's build must not run on the agent.
    return Build(Site(cluster or "slurm", source, **site))

"""`stagectl jenkins`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.jenkins.build import Build

_site = options.together(
    click.option("--repo", metavar="URL", envvar="STAGECTL_REPO", help="The repository under test."),
    click.option(
        "--mirror",
        type=click.Path(path_type=Path),
        metavar="DIR",
        envvar="STAGECTL_MIRROR",
        default="stagectl-mirror.git",
        help="Where a bare copy of it is kept.",
    ),
    click.option(
        "--stages", metavar="DIR", envvar="STAGECTL_STAGES", default="stages", help="Its folder of stages."
    ),
    click.option(
        "--overlay", metavar="FILE", envvar="STAGECTL_OVERLAY", help="An overlay on its target branch."
    ),
    options.cluster,
    options.simulate,
)


@click.group(
    epilog=options.examples("export PERF_REQUEST=try1", "stagectl jenkins run --repo . --cluster gb300")
)
def jenkins() -> None:
    """The steps that the Jenkins pipeline calls.

    They read the job's PERF_* parameters from the environment, and write to ./stagectl-results.
    """


@jenkins.command(epilog=options.examples("export PERF_PULL_REQUEST=12", "stagectl jenkins pin --repo ."))
@_site
def pin(**site: Any) -> int:
    """Fix the commit to measure and the commit to trust, in pins.txt."""
    build = _build(**site)
    return build.reported(build.pin)


@jenkins.command(
    epilog=options.examples("export PERF_REQUEST=try1", "stagectl jenkins run --repo . --cluster gb300")
)
@_site
def run(**site: Any) -> int:
    """Measure the commit under the target branch's gates, or attach to the run that does."""
    build = _build(**site)
    return build.reported(build.run)


@jenkins.command(
    epilog=options.examples("export PERF_REQUEST=try1", "stagectl jenkins cancel --cluster gb300")
)
@_site
def cancel(**site: Any) -> int:
    """Cancel the run of this build, from any agent."""
    return _build(**site).cancel()


@jenkins.command(epilog=options.examples("stagectl jenkins sweep --url https://jenkins.example.com/"))
@click.option("--url", metavar="URL", envvar="JENKINS_URL", required=True, help="Jenkins's own address.")
@options.cluster
def sweep(url: str, cluster: str | None) -> None:
    """Cancel the runs of builds that have ended.

    The account on Jenkins is in STAGECTL_JENKINS_USER and STAGECTL_JENKINS_TOKEN.
    """
    from orchestrator.jenkins.sweep import sweep

    for line in sweep(url, cluster or "slurm"):
        click.echo(line)


def _build(
    repo: str | None, mirror: Path, stages: str, overlay: str | None, cluster: str | None, simulate: bool
) -> Build:
    from orchestrator.jenkins.build import Build, Site
    from orchestrator.jenkins.trust import Layout

    source = str(Path(repo).absolute()) if repo and Path(repo).is_dir() else repo
    # Even with --simulate the default is Slurm: a pull request's build must not run on the agent.
    return Build(Site(source, mirror, Layout(stages, overlay), cluster or "slurm", simulate))

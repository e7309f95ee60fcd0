"""Cancels the runs of builds that have ended. Any doubt leaves a run alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from orchestrator.ci.build import TAG, stagectl_on
from orchestrator.ci.jenkins.api import Jenkins, Job
from orchestrator.errors import InfrastructureError


def sweep(url: str, cluster: str) -> Iterator[str]:
    """Says what it does. It asks no server but the Jenkins at `url`, whatever the tags say."""
    jenkins = Jenkins(url)
    of_ours = re.compile(re.escape(TAG + jenkins.web.root) + r"((?:/job/[^/?#]+)+)/(\d+)/")
    for run, tags in _unfinished(cluster):
        builds = [found for tag in tags if (found := of_ours.fullmatch(tag))]
        try:
            ended = builds and all(Job(jenkins, found[1]).result(int(found[2])) for found in builds)
        except InfrastructureError as error:
            yield f"{run} is left alone: {error}"
            continue
        if ended:
            failed = stagectl_on(cluster, "cancel", f"--tag={builds[0][0]}").returncode
            yield f"{run} {'could not be' if failed else 'was'} cancelled: its build has ended"


def _unfinished(cluster: str) -> list[tuple[str, list[str]]]:
    listed = stagectl_on(cluster, "status", "--all", "--json")
    if listed.returncode:
        raise InfrastructureError("the runs could not be listed")
    return [(run["id"], run["tags"]) for run in json.loads(listed.stdout)["runs"] if run["state"] != "over"]

"""What of the submitter's environment reaches a job."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence

from orchestrator.model.cluster import Cluster

_ALWAYS = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_*",
    "TZ",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "SLURM_CONF",
)


def for_job(cluster: Cluster, *, clean: bool) -> dict[str, str]:
    return matching((*_ALWAYS, *cluster.pass_env) if clean else ("*",))


def matching(globs: Sequence[str]) -> dict[str, str]:
    """Never stagectl's own variables: STAGECTL_HISTORY may hold a password."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STAGECTL_") and any(fnmatch.fnmatchcase(name, glob) for glob in globs)
    }

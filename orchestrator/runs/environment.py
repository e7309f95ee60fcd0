"""What of the submitter's environment reaches a job."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence

from orchestrator.model.cluster import Cluster

_BASIC = (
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
    """The variables that a job gets: all, or with `clean` only the basic ones and the profile's pass_env."""
    if clean:
        return matching((*_BASIC, *cluster.pass_env))
    return matching(["*"])


def matching(globs: Sequence[str]) -> dict[str, str]:
    """The variables whose names match a glob, bar stagectl's own: STAGECTL_HISTORY may hold a password."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STAGECTL_") and any(fnmatch.fnmatchcase(name, glob) for glob in globs)
    }

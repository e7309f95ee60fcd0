"""What of the submitter's environment reaches a job, and keeping its secrets out of results."""

from __future__ import annotations

import fnmatch
import os
import re
from typing import Any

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
_SECRET_NAME = re.compile(r"TOKEN(?!S|IZER)|SECRET|PASSW|CREDENTIAL|_PSW$|_KEY$|JWT|COOKIE", re.IGNORECASE)
_IN_A_URL = re.compile(
    r"(?<=://)([^/\s:@]*):[^/\s]+@|\b(password|token|signature|sig)=[^&\s'\"]+", re.IGNORECASE
)


def for_job(cluster: Cluster, *, clean: bool) -> dict[str, str]:
    allowed = (*_ALWAYS, *cluster.pass_env) if clean else ("*",)
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STAGECTL_") and any(fnmatch.fnmatchcase(name, glob) for glob in allowed)
    }


def redact(data: Any) -> Any:
    """JSON data without the values of secret-looking variables, which a log line may have echoed."""
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= 8]

    def clean(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: clean(value) for key, value in item.items()}
        if isinstance(item, list):
            return [clean(value) for value in item]
        if not isinstance(item, str):
            return item
        for secret in secrets:
            item = item.replace(secret, "***")
        return (
            _IN_A_URL.sub(lambda m: f"{m[2]}=***" if m[2] else f"{m[1]}:***@", item)
            if "://" in item
            else item
        )

    return clean(data)

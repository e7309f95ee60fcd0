"""A stage's `files`: texts that the job writes out for its commands, such as a script or a task."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

FOLDER = "config/files"  # within the case's folder. No step may write there
VARIABLE = "STAGECTL_FILES"

_UNDER_MODELS_ROOT = re.compile(r"\$\{models_root\}/([\w./+@=-]+)([*?\[{$]?)")


def by_path(files: Mapping[str, str]) -> dict[str, str]:
    """The texts, by their paths within the case's folder."""
    return {f"{FOLDER}/{name}": text for name, text in files.items()}


def named_under_models_root(files: Mapping[str, str]) -> Iterator[str]:
    """The paths that the texts name there. Of a pattern, it is the folder before its first wildcard."""
    for text in files.values():
        for path, wildcard in _UNDER_MODELS_ROOT.findall(text):
            yield path.rpartition("/")[0] if wildcard else path

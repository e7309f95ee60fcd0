"""What a test needs from outside the repository."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(what):
    """Skip the test, except in CI, where every service must be there."""
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(f"{name} on PATH")


def installed(relative):
    """A path in the folder that .ci/install fills."""
    path = Path(os.environ.get("TOOLS", "/var/tmp/stagectl-ci"), relative)
    if not path.exists():
        missing(f"{path}, which .ci/install makes")
    return path


def corpus(relative):
    """A path in the outside data, which is read in place and is no part of the repository."""
    path = Path(os.environ.get("CORPUS_DIR", ROOT.parent / "shared" / "corpus")) / relative
    if not path.exists():
        pytest.skip(f"needs the outside data {relative}; CORPUS_DIR says where it lies")
    return path

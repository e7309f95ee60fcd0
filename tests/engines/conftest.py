import os
from pathlib import Path

import pytest

from tests.engines import stages
from tests.support import needs


@pytest.fixture
def plan(tmp_path):
    """Writes a small stage, and plans it."""

    def make(*args, cluster=stages.SITE, **keys):
        return stages.planned(stages.write(tmp_path, *args, **keys), cluster)

    return make


@pytest.fixture
def smollm2(monkeypatch, tmp_path):
    """The model's folder, with the real programs on PATH. .ci/install installs both."""
    if not (os.environ.get("SERVING_PATH") and os.environ.get("SMOLLM2")):
        needs.missing("SERVING_PATH and SMOLLM2, which .ci/env sets")
    monkeypatch.setenv("PATH", f"{os.environ['SERVING_PATH']}:{os.environ['PATH']}")
    return Path(os.environ["SMOLLM2"])

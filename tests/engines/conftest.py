import os
from pathlib import Path

import pytest

from tests.support import needs


@pytest.fixture
def smollm2(monkeypatch, tmp_path):
    """The model's folder, with the real programs on PATH. .ci/install installs both."""
    if not (os.environ.get("SERVING_PATH") and os.environ.get("SMOLLM2")):
        needs.missing("SERVING_PATH and SMOLLM2, which .ci/env sets")
    monkeypatch.setenv("PATH", f"{os.environ['SERVING_PATH']}:{os.environ['PATH']}")
    return Path(os.environ["SMOLLM2"])

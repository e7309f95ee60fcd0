"""Fixtures that the tests of the bot share."""

import pytest
import yaml

from tests.jenkins import standin
from tests.jenkins.product import Product


@pytest.fixture
def jenkins(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECTL_JENKINS_USER", standin.USER)
    monkeypatch.setenv("STAGECTL_JENKINS_TOKEN", standin.TOKEN)
    with standin.Jenkins(tmp_path / "builds") as server:
        yield server


@pytest.fixture
def product(tmp_path):
    return Product(tmp_path / "product")


@pytest.fixture
def site(slurm, tmp_path):
    """The variables of an agent on a login node of the real Slurm, with the simulator for an engine."""
    profile = {"version": 1, "name": "ci", "scheduler": "slurm", "workdir": str(tmp_path / "workdir")}
    (tmp_path / "ci.yaml").write_text(yaml.safe_dump(profile))
    return {
        "STAGECTL_CLUSTER": str(tmp_path / "ci.yaml"),
        "STAGECTL_HISTORY": str(tmp_path / "history.db"),
        "STAGECTL_SIMULATE": "1",
    }


def serving(folder, stage):
    """Whether the benchmark of a stage has begun."""
    return any((folder / "workdir").glob(f"runs/**/{stage}/**/client*.log"))

"""The fixtures of a Jenkins, and of what it builds.

What a test needs from outside is a fixture of the session. So the test is skipped in its own thread, before
anything has started; the stand-ins look nothing up, since they answer in threads of their own.
"""

import time
from pathlib import Path

import pytest
import yaml

from tests.ci.jenkins import standin
from tests.ci.product import Product
from tests.support.needs import program


@pytest.fixture(scope="session")
def groovy():
    """What `Build.execute` needs to run a pipeline."""
    return standin.Groovy(program("groovy"), java_home=str(Path(program("java")).resolve().parents[1]))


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
def site(slurm, jenkins, tmp_path):
    """The variables of an agent on a login node of the real Slurm, with the simulator for an engine."""
    profile = {"version": 1, "name": "ci", "scheduler": "slurm", "workdir": str(tmp_path / "workdir")}
    (tmp_path / "ci.yaml").write_text(yaml.safe_dump(profile))
    yield {
        "STAGECTL_CLUSTER": str(tmp_path / "ci.yaml"),
        "STAGECTL_HISTORY": str(tmp_path / "history.db"),
        "STAGECTL_SIMULATE": "1",
    }
    jenkins.close_builds()  # before the queue is emptied, or a build could fill it again


def serving(slurm):
    """Whether a benchmark is under way. Slurm is asked, since a run's folder changes under its reader."""
    return "client" in slurm.ask("squeue", "--steps", "-h", "-o", "%j") or time.sleep(0.3)

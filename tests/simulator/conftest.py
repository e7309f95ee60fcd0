import pytest

from tests.simulator.deployment import Deployment


@pytest.fixture
def site(tmp_path):
    deployment = Deployment(tmp_path / "a case")
    yield deployment
    deployment.kill()

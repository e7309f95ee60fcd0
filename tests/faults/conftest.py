import pytest

from tests.faults.drills import Drill


@pytest.fixture
def local(stagectl, standins):
    return Drill(stagectl, standins, "local")


@pytest.fixture
def on_slurm(stagectl, standins, slurm):
    return Drill(stagectl, standins, "slurm")


@pytest.fixture(params=["local", "on_slurm"])
def anywhere(request):
    return request.getfixturevalue(request.param)

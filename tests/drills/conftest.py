import contextlib

import pytest

from tests.runs.scene import Scene
from tests.support.sandbox import Sandbox


@pytest.fixture
def scene(slurm, stagectl, monkeypatch):
    """A scene on the shared Slurm, which must be left without a job."""
    scene = Scene(stagectl, monkeypatch, "slurm")
    yield scene
    scene.unwrap()
    left = slurm.jobs("PENDING,RUNNING")
    scene.close()
    assert not left


@pytest.fixture
def own_cluster(stagectl, monkeypatch):
    """Starts a Slurm that the drill may break, and gives it with a scene on it."""
    with contextlib.ExitStack() as stack:

        def start(*options):
            sandbox = stack.enter_context(Sandbox(*options))
            monkeypatch.setenv("SLURM_CONF", sandbox.conf)
            scene = Scene(stagectl, monkeypatch, "slurm")
            stack.callback(scene.close)
            return sandbox, scene

        yield start

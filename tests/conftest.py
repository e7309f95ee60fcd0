"""Fixtures that every test may use."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.command import Stagectl
from tests.support.image import Image
from tests.support.sandbox import Sandbox
from tests.support.standins import Standins
from tests.support.user import User

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.register_profile("fuzz", deadline=None, max_examples=20_000, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keeps each test away from the user's profiles, history and runs."""
    for name in [name for name in os.environ if name.startswith("STAGECTL_")]:
        monkeypatch.delenv(name)
    for name in ("CONFIG", "DATA", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / "home" / name.lower()))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def without_real_gpus(tmp_path_factory, monkeypatch):
    """Keeps this machine's GPUs from being held against the kind that a test's stage names."""
    if shutil.which("nvidia-smi"):
        folder = tmp_path_factory.mktemp("driver")
        (folder / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA Graphics Device\n")
        (folder / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def stagectl(tmp_path):
    """Runs the real command in the test's folder."""
    command = Stagectl(tmp_path)
    yield command
    command.stop_started()


@pytest.fixture
def standins(tmp_path, monkeypatch):
    return Standins(tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def shared_sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def slurm(shared_sandbox, monkeypatch):
    """A real, empty Slurm of three nodes, which Slurm's commands now talk to."""
    monkeypatch.setenv("SLURM_CONF", shared_sandbox.conf)
    shared_sandbox.cancel_all()  # a failed test's processes may have submitted after its own clean-up
    yield shared_sandbox
    shared_sandbox.reset()


@pytest.fixture(scope="session")
def image(shared_sandbox):
    """A small, real image that every user of the sandbox can read."""
    return Image(Path(shared_sandbox.folder))


@pytest.fixture
def user(slurm, request):
    """An ordinary user of that Slurm, for whom every container is real. A parameter may name the account."""
    user = User(slurm, getattr(request, "param", "bash-user"))
    yield user
    slurm.cancel_all()
    user.clean_up()

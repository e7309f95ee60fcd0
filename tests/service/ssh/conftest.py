"""This machine is a laptop: it has no Slurm, and reaches the sandbox only through sshd."""

import json
import os
import shutil
import venv
from pathlib import Path

import pytest

from tests.studies.engine import STAGE
from tests.support.sshd import Sshd

FAST = {"speedup": 1000000, "load_s": 0}


@pytest.fixture(scope="session")
def login_node(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    for tool in ("git", "sh", "tar", "gzip"):
        if found := shutil.which(tool):
            (server.bin / tool).symlink_to(found)
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """The folder of a python3 that has no packages."""
    folder = tmp_path_factory.mktemp("python")
    venv.create(folder, symlinks=True)
    return folder / "bin"


class Site:
    """A cluster whose login node has a Python without packages, so only the bundle's pure ones serve."""

    def __init__(self, folder, sshd, slurm, monkeypatch, python):
        self.folder, self.sshd, self.slurm, self._monkeypatch = folder, sshd, slurm, monkeypatch
        self.workdir, self.path = folder / "cluster" / "work", f"{python}:{os.environ['PATH']}"
        self._machines = 0
        self.forget_login_state()
        self.profile()
        self.stage()

    def forget_login_state(self, name="first"):
        xdg = {f"XDG_{kind}_HOME": self.folder / "cluster" / name / kind for kind in ("STATE", "DATA")}
        self.sshd.log_in_with(SLURM_CONF=self.slurm.conf, PATH=self.path, **xdg)

    def profile(self, hosts="login", login=None, **keys):
        document = {"version": 1, "name": "far", "workdir": str(self.workdir), **keys}
        document["login"] = {"hosts": hosts, **(login or {})}
        (self.folder / "far.yaml").write_text(json.dumps(document))

    def stage(self, seconds=0, **changes):
        """A simulated stage whose server takes so long to load."""
        stage = {**STAGE, "build": None, "simulator": FAST | {"load_s": seconds}, **changes}
        (self.folder / "stage.yaml").write_text(json.dumps({k: v for k, v in stage.items() if v is not None}))

    def new_machine(self):
        self._machines += 1
        for name in ("CONFIG", "DATA", "STATE", "CACHE"):
            self._monkeypatch.setenv(f"XDG_{name}_HOME", str(self.folder / f"pod{self._machines}" / name))

    def attempts(self):
        return sorted(self.workdir.glob("runs/*/stages/*/attempt-*"))


class Laptop:
    """The command, with nothing on its PATH but ssh and git."""

    def __init__(self, command, bin_folder):
        self._command, self._bin = command, bin_folder

    def _options(self, options):
        env = {name: value for name, value in os.environ.items() if name != "SLURM_CONF"}
        return {**options, "env": env | {"PATH": str(self._bin)} | options.get("env", {})}

    def __call__(self, *args, **options):
        return self._command(*args, **self._options(options))

    def json(self, *args, **options):
        return self._command.json(*args, **self._options(options))

    def start(self, *args, **options):
        return self._command.start(*args, **self._options(options))


@pytest.fixture
def site(tmp_path, login_node, slurm, monkeypatch, bare_python):
    return Site(Path(tmp_path), login_node, slurm, monkeypatch, bare_python)


@pytest.fixture
def laptop(stagectl, site):
    return Laptop(stagectl, site.sshd.bin)

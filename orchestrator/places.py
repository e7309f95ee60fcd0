"""Where stagectl keeps and finds things on this machine."""

from __future__ import annotations

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).absolute() / "stagectl"


def config_home() -> Path:
    """Holds clusters/NAME.yaml."""
    return _xdg("XDG_CONFIG_HOME", ".config")


def data_home() -> Path:
    """Holds the default history."""
    return _xdg("XDG_DATA_HOME", ".local/share")


def state_home() -> Path:
    """Holds the index of runs, and is the working folder of a cluster that names none."""
    return _xdg("XDG_STATE_HOME", ".local/state")


def workdir(named: str | None) -> Path:
    """A cluster's working folder, given its profile's `workdir`."""
    return Path(named) if named else state_home()


def shipped(name: str) -> Path:
    """The `schemas` or `stages` folder, in a wheel or in a checkout."""
    installed = PACKAGE / "shipped" / name
    return installed if installed.is_dir() else PACKAGE.parent / name

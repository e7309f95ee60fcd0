"""Where stagectl keeps and finds things on this machine."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from orchestrator.errors import UserError

PACKAGE = Path(__file__).resolve().parent

# Where each of the XDG folders lies in the home folder, unless its variable is set.
_DEFAULTS = {"XDG_STATE_HOME": ".local/state", "XDG_DATA_HOME": ".local/share", "XDG_CONFIG_HOME": ".config"}


def config_home() -> Path:
    """The folder that holds clusters/NAME.yaml."""
    return _xdg_folder("XDG_CONFIG_HOME")


def data_home() -> Path:
    """The folder that holds the default history."""
    return _xdg_folder("XDG_DATA_HOME")


def state_home() -> Path:
    """The folder that holds the index of runs. It is also the working folder of a cluster that names none."""
    return _xdg_folder("XDG_STATE_HOME")


def homes() -> list[Path]:
    """Those of the three folders above that this user has a place for."""
    found = []
    for variable in _DEFAULTS:
        with contextlib.suppress(UserError):
            found.append(_xdg_folder(variable))
    return found


def _xdg_folder(variable: str) -> Path:
    if named := os.environ.get(variable):
        return Path(named).absolute() / "stagectl"
    try:
        home = Path.home()
    except RuntimeError:  # as in a container that runs under a bare uid
        message = "there is no home folder: HOME is not set, and the system does not know this user"
        raise UserError(message, _set_variables(list(_DEFAULTS))) from None
    return home.absolute() / _DEFAULTS[variable] / "stagectl"


def fix_for(path: str | Path | None) -> str:
    """Say what to do when a path in stagectl's own folders cannot be used. Gives "" for any other path.

    A folder above them counts too: that is the one named where a missing home folder cannot be made.
    """
    if path is None:
        return ""
    failed = Path(path).absolute()
    variables = []
    for variable in _DEFAULTS:
        with contextlib.suppress(UserError):
            folder = _xdg_folder(variable)
            if failed.is_relative_to(folder) or folder.is_relative_to(failed):
                variables.append(variable)
    return _set_variables(variables) if variables else ""


def _set_variables(variables: list[str]) -> str:
    names = ", ".join(variables)
    if any(os.environ.get(variable) for variable in variables):
        return f"stagectl keeps its own files there: set {names} to a folder that you can write"
    return f"stagectl keeps its own files in your home: set HOME, or {names}, to a folder that you can write"


def workdir(named: str | None) -> Path:
    """A cluster's working folder, given its profile's `workdir`."""
    return Path(named) if named else state_home()


def shipped(name: str) -> Path:
    """The `schemas` or `stages` folder, in a wheel or in a checkout."""
    installed = PACKAGE / "shipped" / name
    return installed if installed.is_dir() else PACKAGE.parent / name

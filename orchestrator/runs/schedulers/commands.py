"""Running Slurm's commands, any of which may hang."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence

from orchestrator.runs.schedulers.api import Unreachable

_FIRST_PATIENCE, _MOST_PATIENCE = 30.0, 240.0
_OPTIONS = re.compile("SQUEUE_|SACCT_|SCANCEL_|SINFO_")  # a user's defaults, which filter the answer


class Failed(Unreachable):
    """The command ended by itself, with an error."""


class Commands:
    """A command that takes too long is ended, and gets twice the time when it is next run."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[str]] = set()
        self._patience: dict[str, float] = {}

    def run(self, *command: str, env: Mapping[str, str] | None = None, keep: Sequence[int] = ()) -> str:
        """Its output. A failure is never an empty answer."""
        name, process = command[0], _start(command, os.environ if env is None else env, keep)
        patience = self._patience.get(name, _FIRST_PATIENCE)
        self._running.add(process)
        with process:
            try:
                output, errors = process.communicate(timeout=patience)
            except subprocess.TimeoutExpired:
                _kill(process)
                self._patience[name] = min(2 * patience, _MOST_PATIENCE)
                raise Unreachable(f"{name} gave no answer in {patience:g} s") from None
            finally:
                self._running.discard(process)
        if process.returncode < 0:
            raise Unreachable(f"{name} was interrupted")
        if process.returncode:
            said = "; ".join(dict.fromkeys(filter(None, (errors or output).splitlines()[-5:])))
            raise Failed(said or f"{name} exited {process.returncode}")
        return output

    def interrupt(self) -> None:
        for process in tuple(self._running):
            _kill(process)


def _start(command: Sequence[str], env: Mapping[str, str], keep: Sequence[int]) -> subprocess.Popen[str]:
    """In a session of its own: Ctrl-C must not cut a submission off, and a site's wrapper ends whole."""
    try:
        return subprocess.Popen(
            command,
            env={name: value for name, value in env.items() if not _OPTIONS.match(name)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            pass_fds=keep,
            start_new_session=True,
        )
    except OSError as error:
        raise Failed(f"cannot run {command[0]}: {error.strerror}") from None


def _kill(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)

"""Running Slurm's commands, any of which may hang."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence

from orchestrator.runs.schedulers.api import Unreachable

_FIRST_TIMEOUT = 30.0
_LONGEST_TIMEOUT = 240.0
_USER_DEFAULTS = re.compile("SQUEUE_|SACCT_|SCANCEL_|SINFO_")  # variables that would filter the answer


class CommandFailed(Unreachable):
    """The command ended by itself, with an error. `output` is what it had printed by then."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class CommandRunner:
    """Runs commands with a time limit. One that exceeds it is ended, and gets twice as long next time."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[str]] = set()
        self._timeouts: dict[str, float] = {}  # by program

    def run(self, *command: str, env: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()) -> str:
        """Run the command, and give its output. A failure raises Unreachable: it is never an empty answer."""
        program = command[0]
        timeout = self._timeouts.get(program, _FIRST_TIMEOUT)
        with _start(command, os.environ if env is None else env, pass_fds) as process:
            self._running.add(process)
            try:
                output, errors = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                _kill(process)
                self._timeouts[program] = min(2 * timeout, _LONGEST_TIMEOUT)
                raise Unreachable(f"{program} gave no answer in {timeout:g} s") from None
            finally:
                self._running.discard(process)
        if process.returncode < 0:
            raise Unreachable(f"{program} was interrupted")
        if process.returncode:
            complaint = _last_lines(errors or output) or f"{program} exited {process.returncode}"
            raise CommandFailed(complaint, output)
        return output

    def interrupt(self) -> None:
        """End the commands that other threads are waiting for."""
        for process in tuple(self._running):
            _kill(process)


def _last_lines(text: str) -> str:
    """The end of a command's complaint on one line, without repeats."""
    lines = [line for line in text.splitlines()[-5:] if line]
    return "; ".join(dict.fromkeys(lines))


def _start(command: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int]) -> subprocess.Popen[str]:
    """Start the command in a session of its own.

    Ctrl-C then cannot cut a submission off, and a site's wrapper can be ended together with its children.
    """
    try:
        return subprocess.Popen(
            command,
            env={name: value for name, value in env.items() if not _USER_DEFAULTS.match(name)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except OSError as error:
        raise CommandFailed(f"cannot run {command[0]}: {error.strerror}") from None


def _kill(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)

"""The one way to start another stagectl process. It performs one request, and exits with its answer."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, NoReturn

from orchestrator.model import codec
from orchestrator.service import failures
from orchestrator.service.progress_log import ProgressLog
from orchestrator.service.request import Caller, PackedRequest, Request

# Never `-m`, and no "" on the path: either takes modules from the working folder. That may be a checkout of
# the code under test, or a run folder, into which jobs can write.
_BOOT = f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import main; main()"


def start(
    request: Request[int],
    *,
    stdout: IO[bytes] | IO[str] | int,
    stderr: IO[bytes] | IO[str] | int,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: Collection[int] = (),
) -> subprocess.Popen[bytes]:
    """Start the process in a session of its own, which no hang-up reaches.

    The request goes by standard input, since it may hold a password and others can read a command line.
    """
    python = [sys.executable]
    if sys.flags.isolated:  # on a login node, where the login shell's variables and locale are not ours
        python += ["-I", "-X", "utf8"]
    with tempfile.TemporaryFile("w+") as stdin:
        json.dump(codec.encode(PackedRequest.of(request)), stdin)
        stdin.seek(0)
        return subprocess.Popen(
            [*python, "-c", _BOOT, "stagectl", type(request).__name__],  # the last two are for `ps`
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env,
            pass_fds=tuple(pass_fds),
            start_new_session=True,
        )


def main() -> NoReturn:
    """What the new process runs. Progress and errors go to its standard error."""
    try:
        request = codec.decode(PackedRequest, json.load(sys.stdin)).unpack()
        sys.exit(int(request.perform(Caller(ProgressLog()))))
    except Exception as error:  # noqa: BLE001 - the last resort, which keeps a bug from exiting 1
        explained = failures.explain(error)
        print(explained, file=sys.stderr)
        sys.exit(explained.exit_code)

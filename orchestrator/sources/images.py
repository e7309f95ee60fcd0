"""The cache of container images. An image is fetched once, however many runs want it at the same time."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from orchestrator import locks


@contextlib.contextmanager
def locked(file: Path) -> Iterator[bool]:
    """Hold the cache's entry for an image, and say whether the image is there.

    The lock file stays, and is how `clean` knows that the image is ours.
    """
    with locks.holding(file.with_suffix(".lock"), wait=True):
        is_cached = file.exists()
        if is_cached:
            file.touch()  # `clean` keeps what is in use
        yield is_cached


def download(
    file: Path, command: Callable[[str], Sequence[str]], log: Path, unwanted: threading.Event
) -> bool:
    """Fetch an image into its locked entry, and say whether that worked.

    `command` gives the runtime's command that writes the image to a path. It is ended once `unwanted` is set.
    """
    for stale in file.parent.glob(f"{file.stem}.*.partial"):
        stale.unlink(missing_ok=True)
    # A name of its own: the download of a watcher that was killed, or that detached, may still be writing.
    draft = file.with_suffix(f".{os.urandom(4).hex()}.partial")
    log.parent.mkdir(exist_ok=True)
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                command(str(draft)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # or a Ctrl-C that is answered with "keep watching" would end it
            )
        except OSError as error:  # a run may be resumed on a host that lacks the tool
            output.write(f"{error}\n".encode())
            return False
    while process.poll() is None:
        if unwanted.wait(0.1):
            with contextlib.suppress(ProcessLookupError, PermissionError):  # it has just ended
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()
    if process.returncode != 0 or not draft.exists():
        return False
    draft.rename(file)
    return True

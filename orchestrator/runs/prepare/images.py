"""Importing a registry image into the cache: once, and before any GPU is held."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from pathlib import Path

from orchestrator import locks
from orchestrator.model.result import Reason
from orchestrator.planning import locations
from orchestrator.runs.folder.run import Run
from orchestrator.verdicts.causes import signatures

_TRIES = 3


def fetch(run: Run, image: str, file: str, unwanted: threading.Event) -> Reason | None:
    import tenacity

    target = Path(file)
    with locks.holding(target.with_suffix(".lock"), wait=True):
        if target.exists():
            target.touch()  # `clean` keeps what is in use
            return None
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda reason: bool(reason and reason.retry)),
            stop=tenacity.stop_after_attempt(_TRIES) | tenacity.stop_when_event_set(unwanted),
            wait=tenacity.wait_exponential(multiplier=2, exp_base=5),
            sleep=tenacity.sleep_using_event(unwanted),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        return retrying(_import, run, image, target, unwanted)


def _import(run: Run, image: str, target: Path, unwanted: threading.Event) -> Reason | None:
    cluster = run.settings.cluster
    for stale in target.parent.glob(f"{target.stem}.*.partial"):
        stale.unlink(missing_ok=True)
    # A name of its own: the import of a watcher that was killed, or that detached, may still be writing.
    draft = target.with_suffix(f".{os.urandom(4).hex()}.partial")
    log = run.path / "images" / f"{target.stem}.log"
    log.parent.mkdir(exist_ok=True)
    uri = image if "://" in image else f"docker://{image}"
    command = ["enroot", "import", "--arch", locations.arch(cluster), "--output", str(draft), "--", uri]
    with log.open("wb") as output:
        # A session of its own, or a Ctrl-C that is answered with "keep watching" would end it.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    while process.poll() is None:
        if unwanted.wait(0.1):
            with contextlib.suppress(ProcessLookupError, PermissionError):  # it has just ended
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()
    if process.returncode == 0 and draft.exists():
        draft.rename(target)
        return None
    reason = Reason("setup_failed", "infrastructure", f"the image {image} could not be imported", retry=True)
    return signatures.explain(reason, [signatures.Stretch(log, f"images/{log.name}")], cluster.signatures)

"""Importing a run's registry image into the cache, before any GPU is held."""

from __future__ import annotations

import functools
import threading
from pathlib import Path

from orchestrator.model import codes
from orchestrator.model.result import Reason
from orchestrator.planning import containers
from orchestrator.planning.host import Host
from orchestrator.runs.folder.run import Run
from orchestrator.sources import images
from orchestrator.verdicts.causes import signatures
from orchestrator.verdicts.log_ranges import LogRange

_TRIES = 3


def fetch(run: Run, image: str, file: str, unwanted: threading.Event) -> Reason | None:
    """See that `file` holds the image. Returns the reason if it cannot be had."""
    import tenacity  # slow to import, and most runs fetch no image

    with images.locked(Path(file)) as is_cached:
        if is_cached:
            return None
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda reason: reason is not None and reason.retry),
            stop=tenacity.stop_after_attempt(_TRIES) | tenacity.stop_when_event_set(unwanted),
            wait=tenacity.wait_exponential(multiplier=2, exp_base=5),
            sleep=tenacity.sleep_using_event(unwanted),
            retry_error_callback=lambda state: state.outcome.result() if state.outcome else None,
        )
        return retrying(_try_once, run, image, Path(file), unwanted)


def _try_once(run: Run, image: str, file: Path, unwanted: threading.Event) -> Reason | None:
    cluster = run.settings.cluster
    command = functools.partial(
        containers.runtime_of(cluster).fetch_command, image, Host.here().arch_for(cluster)
    )
    log = f"images/{file.stem}.log"
    if images.download(file, command, run.path / log, unwanted):
        return None
    reason = Reason(
        codes.SETUP_FAILED, "infrastructure", f"the image {image} could not be imported", retry=True
    )
    return signatures.explain(reason, [LogRange(run.path / log, log)], cluster.signatures)

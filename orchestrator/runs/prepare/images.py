"""Resolving a run's image to its content, and importing it into the cache before any GPU is held."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.model import codes
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import CasePlan
from orchestrator.model.result import Reason
from orchestrator.planning import containers
from orchestrator.planning.host import Host
from orchestrator.runs.folder.run import Run
from orchestrator.sources import digests, images
from orchestrator.verdicts.causes import signatures
from orchestrator.verdicts.log_ranges import LogRange

_TRIES = 3


def identify(image: str, cluster: Cluster, host: Host) -> str:
    """What an image's name stands for now: `sha256:HEX`, or `import:RANDOM` where that cannot be known.

    The latter equals no other id, so such an image is imported again, and nothing built on it is reused.
    """
    digest = _digest_of_file(image) if image.startswith("/") else None
    return digest or f"import:{os.urandom(12).hex()}"


def is_content(image_id: str | None) -> bool:
    """Whether an id names an image's content, and so means the same in every run."""
    return image_id is not None and image_id.startswith("sha256:")


def changed(case: CasePlan) -> Reason | None:
    """Why a case may not be measured, if its image is a file that is no longer the one resolved."""
    if not (case.image and case.image.startswith("/") and is_content(case.source.image_id)):
        return None
    with contextlib.suppress(UserError):
        if _digest_of_file(case.image) == case.source.image_id:
            return None
    message = f"the image {case.image} has changed since the run began; start a new run to measure it"
    return Reason(codes.SETUP_FAILED, "infrastructure", message)


def _digest_of_file(image: str) -> str | None:
    if not Path(image).is_file():  # preflight refuses a missing one, with all else that is wrong
        return None
    try:
        return f"sha256:{digests.file_digest(image)}"
    except OSError as error:
        message = f"the image {image} cannot be read: {error.strerror}"
        raise UserError(message, "correct its path or its permissions") from None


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

"""What a stage needs before it may hold a GPU: its images imported and its artifacts built."""

from __future__ import annotations

import functools
import threading
from concurrent import futures
from typing import Literal

from orchestrator import redaction, threads
from orchestrator.model.result import Reason
from orchestrator.runs.folder.run import Run, StageFolder
from orchestrator.runs.prepare import builds, images

_CLOSE_WAIT = 2.0  # a checkout, or another run's import, may take an hour


class Preparation:
    """Each piece of work runs once, in a thread of its own, however many stages wait for it."""

    def __init__(self, run: Run, watch: builds.Watch) -> None:
        self._run, self._watch = run, watch
        self._work: dict[str, futures.Future[Reason | None]] = {}
        self._unwanted = threading.Event()

    def outcome(self, stage: StageFolder) -> Reason | Literal[True] | None:
        """True when all is ready, the reason if something failed, and None until then."""
        cases = stage.outline.cases
        needed = [key for case in cases for key in (case.image_file, case.build and case.build.folder) if key]
        if any(key not in self._work for key in needed):
            self._start(stage)
        if not all(self._work[key].done() for key in needed):
            return None
        failure = next(filter(None, (self._work[key].result() for key in needed)), None)
        return redaction.redacted(failure) if failure else True

    def close(self) -> None:
        """Stop what no stage waits for any more."""
        self._unwanted.set()
        builds.cancel_unfinished(self._run, self._watch)
        futures.wait(self._work.values(), _CLOSE_WAIT)

    def _start(self, stage: StageFolder) -> None:
        for case in stage.plan.cases:
            if case.image and case.image_file and case.image_file not in self._work:
                fetch = functools.partial(
                    images.fetch, self._run, case.image, case.image_file, self._unwanted
                )
                self._work[case.image_file] = threads.start(fetch)
            if case.build and case.build.folder not in self._work:
                build = functools.partial(builds.build, self._run, case, self._watch, self._unwanted)
                self._work[case.build.folder] = threads.start(build)

"""What a stage needs before it may hold a GPU: its images imported and its artifacts built."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal

from orchestrator.model.plan import Plan
from orchestrator.model.result import Reason
from orchestrator.runs import builds, images
from orchestrator.runs.folder import Run


class Preparation:
    """Each piece of work runs once, in a thread of its own, however many stages wait for it."""

    def __init__(self, run: Run, watch: builds.Watch) -> None:
        self._run, self._watch = run, watch
        self._work: dict[str, Future[Reason | None]] = {}
        self._unwanted = threading.Event()

    def outcome(self, plan: Plan) -> Reason | Literal[True] | None:
        """True when all is ready, the reason if something failed, and None until then."""
        run, work = self._run, dict[str, Callable[[], Reason | None]]()
        for case in plan.cases:
            if case.image and case.image_file:
                work[case.image_file] = functools.partial(
                    images.fetch, run, case.image, case.image_file, self._unwanted
                )
            if case.build:
                work[case.build.folder] = functools.partial(
                    builds.build, run, case, self._watch, self._unwanted
                )
        futures = [self._work.get(key) or self._start(key, task) for key, task in work.items()]
        if not all(future.done() for future in futures):
            return None
        return next(filter(None, (future.result() for future in futures)), True)

    def close(self) -> None:
        """Stop what no stage waits for any more."""
        self._unwanted.set()
        builds.cancel_unfinished(self._run, self._watch)
        for future in self._work.values():
            future.exception()

    def _start(self, key: str, task: Callable[[], Reason | None]) -> Future[Reason | None]:
        future = self._work[key] = Future[Reason | None]()

        def work() -> None:
            try:
                future.set_result(task())
            except Exception as error:  # noqa: BLE001 - raised again in the watcher's thread
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()  # a daemon, so that detaching need not wait
        return future

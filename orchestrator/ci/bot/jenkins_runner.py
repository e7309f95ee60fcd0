"""Builds on Jenkins."""

from __future__ import annotations

import time

from orchestrator.ci.bot.runner import BuildEnd
from orchestrator.ci.bot.state import BotRequest
from orchestrator.ci.bot.store import Store
from orchestrator.ci.jenkins.api import DELETED, STOP_METHODS, JenkinsJob
from orchestrator.ci.order import OUTCOME, BuildOrder


class JenkinsRunner:
    """A BuildRunner that starts builds of one job."""

    def __init__(self, job: JenkinsJob, store: Store, interval: float) -> None:
        self._job = job
        self._store = store
        self.stop_grace = 60 * interval  # before a build that does not stop gets more force
        self._search_time = 3 * interval  # for a build whose start was not confirmed
        self._search_deadlines: dict[int, float] = {}  # by the number of the request

    def check_access(self) -> None:
        self._job.check_declared(BuildOrder().parameters())

    def advance(self, request: BotRequest, order: BuildOrder) -> BuildEnd | None:
        if request.jenkins is None and request.start_requested and not self._search_start(request, order):
            return None
        if request.jenkins is None:
            if request.stopped_by:
                return BuildEnd()
            request.start_requested = True
            self._store.save(request)
            request.jenkins = self._job.start(order.parameters())
        request.phase = "running"

        if request.jenkins.build is None and request.jenkins.queue_item is not None:
            if request.stopped_by:
                self._job.dequeue(request.jenkins.queue_item)
            request.jenkins = self._job.follow(request.jenkins.queue_item, order.request)
        if request.jenkins.is_gone:
            return BuildEnd(remark="It left Jenkins's queue without a build.")
        if request.jenkins.build is None:
            request.progress = "waiting in Jenkins's queue"
            return None
        return self._watch(request, request.jenkins.build)

    def console(self, request: BotRequest, order: BuildOrder) -> str:
        if request.jenkins is None or request.jenkins.build is None:
            return ""
        text, request.console_offset = self._job.console(request.jenkins.build, request.console_offset)
        return text

    def _search_start(self, request: BotRequest, order: BuildOrder) -> bool:
        """Look for a start whose answer was lost: it may have worked, or may still be on its way.

        Returns whether the search is over: the build is found, or it is safe to start another.
        """
        deadline = self._search_deadlines.setdefault(request.number, time.monotonic() + self._search_time)
        is_last_look = time.monotonic() > deadline
        location = self._job.find(order.request)
        if not location.is_gone:
            request.jenkins = location
        elif not is_last_look:
            return False
        del self._search_deadlines[request.number]
        return True

    def _watch(self, request: BotRequest, build: int) -> BuildEnd | None:
        request.build_url = self._job.build_url(build)
        request.progress = "stopping" if request.stopped_by else "running"
        result = self._job.result(build)
        if result == DELETED:
            return BuildEnd(remark="The build was deleted.")
        if result:
            return BuildEnd(self._job.artifact(build, OUTCOME), f"The Jenkins build ended with {result}.")
        if request.stopped_by:
            self._stop(request, build)
        return None

    def _stop(self, request: BotRequest, build: int) -> None:
        """Try the next way to stop the build. More force cuts its clean-up short, so each gets its time."""
        tried = len(request.stop_times)
        last_try = max(request.stop_times, default=0)
        if tried < len(STOP_METHODS) and time.time() > last_try + self.stop_grace:
            self._job.stop(build, STOP_METHODS[tried])
            request.stop_times += (time.time(),)

"""Asking servers over HTTP whether they are ready, and then whether they are still well."""

from __future__ import annotations

import contextlib
import dataclasses
import http.client
import re
import string
import threading
import time
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from orchestrator.model.plan import Probe, Step
from orchestrator.supervisor.scripts import Placeholders

_TIMEOUT = 5.0
_HEALTH_INTERVAL = 1.0
_STRIKES = 3  # bad answers in a row, so that one dropped connection is no death


class Answer(NamedTuple):
    status: int | None  # None where there was none
    text: str
    slow: bool = False  # a busy server may be; a dead one refuses or says so


def ask(probe: Probe) -> Answer:
    """Straight to the server, whatever proxy the environment names."""
    url = urlsplit(probe.url)
    connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT)
    try:
        connection.request("GET", quote(url.path + f"?{url.query}" * bool(url.query), string.punctuation))
        response = connection.getresponse()
        return Answer(response.status, response.read(8 << 20).decode(errors="replace"))
    except (OSError, http.client.HTTPException) as error:
        overrun = type(error) is ConnectionResetError  # by a full queue of connections
        return Answer(None, str(error), slow=overrun or isinstance(error, TimeoutError))
    finally:
        connection.close()


def complaint(probe: Probe, answer: Answer) -> str | None:
    if answer.status is None:
        return f"{probe.url} does not answer ({answer.text})"
    if answer.status != 200:
        return f"{probe.url} answers {answer.status}"
    if probe.body and (found := len(re.findall(probe.body, answer.text))) < probe.count:
        return f"{probe.url} shows {found} of {probe.count} for {probe.body}"
    return None


class ServerProbe(threading.Thread):
    """Watches one server from a thread, so that a slow answer never holds up the supervisor."""

    def __init__(self, step: Step, values: Placeholders) -> None:
        super().__init__(daemon=True)
        self.step, program = step, step.program

        def fill(probe: Probe) -> Probe:
            return dataclasses.replace(probe, url=values.fill(probe.url))

        self.waiting_for: str | None = "its first probe"  # None once the server is ready
        self.sickness: str | None = None
        self.well_at = 0.0  # when the latest question was asked that got no bad answer
        self.tokens = 0
        self._readiness = [fill(probe) for probe in program.ready]
        self._health = program.health and fill(program.health)
        self._counters = [(fill(Probe(c.url)), c.pattern) for c in program.progress if c.url]
        self._wake = threading.Event()
        self._closed = False

    def ask_now(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def run(self) -> None:
        started = time.monotonic()
        for probe in self._readiness:
            while not self._closed and (problem := complaint(probe, ask(probe))):
                self.waiting_for = problem
                self._pause(min(1.0, max(0.05, (time.monotonic() - started) / 50)))
        self.waiting_for, strikes = None, 0
        while not self._closed and strikes < _STRIKES:
            asked, problem = time.monotonic(), self._examine()
            strikes = strikes + 1 if problem else 0
            if strikes == _STRIKES:
                self.sickness = problem
            elif not problem:
                self.well_at = asked
                self._count()
            self._pause(0.2 if problem else _HEALTH_INTERVAL)

    def _examine(self) -> str | None:
        if self._health is None or (answer := ask(self._health)).slow:
            return None
        return complaint(self._health, answer)

    def _count(self) -> None:
        pages = ((ask(probe).text, pattern) for probe, pattern in self._counters)
        matches = (match for page, pattern in pages for match in re.finditer(pattern, page))
        with contextlib.suppress(ValueError, OverflowError):  # a page may hold NaN
            total = sum(float(group) for match in matches for group in match.groups() if group)
            self.tokens = max(self.tokens, int(total))

    def _pause(self, seconds: float) -> None:
        if self._wake.wait(seconds):
            self._wake.clear()

"""Notices that the supervisor was stopped and continued, as it is when Slurm suspends the job."""

from __future__ import annotations

import signal
import time

_SHORTEST_STOP = 0.5  # Slurm also sends SIGCONT to a running job, just before SIGTERM


class RunningClock:
    """A monotonic clock that stands still while this process is stopped. It must be read often."""

    def __init__(self) -> None:
        self.stopped = 0.0  # seconds in all
        self._read_at = time.monotonic()
        signal.signal(signal.SIGCONT, self._on_continue)

    def now(self) -> float:
        """The time, less all stops so far."""
        self._read_at = time.monotonic()
        return self._read_at - self.stopped

    def _on_continue(self, *_: object) -> None:
        gap = time.monotonic() - self._read_at
        self._read_at += gap
        if gap >= _SHORTEST_STOP:
            self.stopped += gap

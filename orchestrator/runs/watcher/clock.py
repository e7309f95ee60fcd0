"""The watcher's only source of time, and its only way to wait."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from orchestrator import threads

T = TypeVar("T")


class Clock:
    """Real time. A test passes in a subclass, under which hours go by without a wait or a thread."""

    def now(self) -> float:
        """The time of day, for what is stored and must hold for the next watcher."""
        return time.time()

    def monotonic(self) -> float:
        """The time for spans within this process."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        """Start work that may take any time."""
        return threads.start(work)

    def wait_for(self, items: queue.Queue[T], seconds: float) -> T | None:
        """Take the next item from the queue. Gives None if none comes within that time."""
        try:
            return items.get(timeout=max(0, seconds))
        except queue.Empty:
            return None

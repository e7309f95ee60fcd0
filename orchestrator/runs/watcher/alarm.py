"""Giving signals and progress their turn in the middle of a long verdict."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_INTERVAL = 0.5


@contextlib.contextmanager
def calling_periodically(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback`, which may raise, again and again in the middle of long work.

    The judge cannot have a thread instead: only the main one can stop a pattern that backtracks for ever.
    """
    if threading.current_thread() is not threading.main_thread():  # a build or a merge base
        yield
        return

    def on_alarm(*_: object) -> None:
        if working:
            callback()
            signal.setitimer(signal.ITIMER_REAL, _INTERVAL)

    working = True
    previous = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL)
    try:
        yield
    finally:
        working = False  # or a last alarm could set the timer again
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)

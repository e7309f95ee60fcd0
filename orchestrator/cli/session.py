"""The person at the terminal, as the caller of a command: where progress goes, and what Ctrl-C means."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

import click
from click.core import ParameterSource

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.service.request import Caller, Request, SignalAnswer
    from orchestrator.service.routing import ClusterChoice

T = TypeVar("T")

_QUESTION = "\n[c]ancel the jobs, [d]etach and leave them running, or [k]eep watching? "
_ANSWERS: Mapping[str, SignalAnswer] = {"c": "cancel", "d": "detach", "k": "keep", "": "keep"}


def _cluster_choice(cluster: str | None) -> ClusterChoice:
    from orchestrator.service.routing import ClusterChoice

    source = click.get_current_context().get_parameter_source("cluster")
    return ClusterChoice(cluster, explicit=source == ParameterSource.COMMANDLINE)


cluster_choice = options.gathered(
    "cluster",
    _cluster_choice,
    click.option(
        "--cluster",
        metavar="NAME|FILE",
        envvar="STAGECTL_CLUSTER",
        shell_complete=options.complete_cluster,
        help="The cluster to ask, for what was started from another machine.",
    ),
)


@contextlib.contextmanager
def caller(history: str | None = None) -> Iterator[Caller]:
    """A caller that shows progress on standard error: as a live table on a terminal, else as lines."""
    from orchestrator.cli.progress import LiveProgress
    from orchestrator.service.progress_log import ProgressLog
    from orchestrator.service.request import Caller

    typed = click.get_current_context().obj or ()
    if not sys.stderr.isatty():
        yield Caller(ProgressLog(), history, typed)
        return
    live = LiveProgress()

    def on_signal(received: signal.Signals) -> SignalAnswer:
        live.clear()
        if received == signal.SIGINT and sys.stdin.isatty():
            return _ask_what_to_do()
        return "cancel"

    try:
        yield Caller(live, history, typed, on_signal)
    finally:
        live.clear()


def ask(request: Request[T], cluster: ClusterChoice, history: str | None = None) -> T:
    """Have the chosen cluster's back end perform a request."""
    from orchestrator.service import routing

    with caller(history) as asking:
        return routing.backend_named(cluster.name).ask(request, asking)


def _ask_what_to_do() -> SignalAnswer:
    """Ask after a Ctrl-C. A second one, or SIGTERM, cancels. A terminal that has gone away detaches."""
    stop_signals = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, signal.default_int_handler) for number in stop_signals}
    try:
        while True:
            click.echo(_QUESTION, nl=False, err=True)
            line = sys.stdin.readline()
            if not line:
                return "detach"
            if answer := _ANSWERS.get(line.strip().lower()[:1]):
                return answer
    except KeyboardInterrupt:
        return "cancel"
    except OSError:
        return "detach"
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

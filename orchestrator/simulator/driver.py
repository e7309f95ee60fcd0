"""Plays the model against the wall clock, in the server that the client talks to."""

import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from .model import Iteration, Load, Outcome, Shape, Traffic
from .output import say
from .parameters import Parameters
from .web import Routes, Unavailable, call

TICK_S = 0.1


class Work(NamedTuple):
    """What one worker did in one tick."""

    prompt_tokens: int
    fetched: int
    iterations: Sequence[Iteration]


class Driver:
    def __init__(
        self,
        shapes: list[Shape],
        performers: Sequence[Callable[[Work], None]],
        parameters: Parameters,
        patience_s: float = float("inf"),
    ) -> None:
        self.shapes, self.performers, self.parameters = shapes, performers, parameters
        self.patience_s = patience_s
        self.first_traffic: list[str] = []

    def routes(self) -> Routes:
        return {"/simulator/load": lambda body: self.play(Load(*body)), "/v1/completions": self.complete}

    def complete(self, body: Any) -> list[Any]:
        """One request. A prompt is a list of token ids, or text that counts a token a word."""
        prompt = body["prompt"]
        given = max(1, len(prompt.split() if isinstance(prompt, str) else prompt))
        made = max(1, int(body.get("max_tokens", 16)))
        [outcome] = [outcome for _, outcomes in self.play(Load(given, made)) for outcome in outcomes]
        if outcome.error:
            raise Unavailable(outcome.error)
        choice = {"index": 0, "text": " simulated" * made, "finish_reason": "length"}
        usage = {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}
        return [
            {"object": "text_completion", "model": body.get("model"), "choices": [choice], "usage": usage}
        ]

    def play(self, load: Load) -> Iterator[tuple[float, list[Outcome]]]:
        """For each tick, the virtual time and the requests that ended in it."""
        say(*self.first_traffic)
        self.first_traffic = []
        traffic = Traffic(load, self.shapes, random.lognormvariate(0, self.parameters.noise))
        speedup, due = self.parameters.speedup, time.monotonic()
        answered = due
        self._perform(traffic)  # a worker that is gone already must get no request
        while not traffic.finished():
            before = traffic.clock.now
            traffic.advance(TICK_S * speedup)
            due = max(due + (traffic.clock.now - before) / speedup, time.monotonic())
            time.sleep(max(0, due - time.monotonic()))
            self._perform(traffic)
            if time.monotonic() - answered > self.patience_s:
                for engine in traffic.engines:
                    traffic.fail(engine, "TimeoutError")
            if outcomes := traffic.take_outcomes():
                answered = time.monotonic()
            yield traffic.clock.now, outcomes
        for index, engine in enumerate(traffic.engines):
            if not engine.filling:  # a fill gate opens once in a server's life
                self.shapes[index] = engine.shape._replace(fill_target=0)

    def _perform(self, traffic: Traffic) -> None:
        """Time passes only once every worker, and each of its ranks, has taken part in the tick."""
        for engine, perform in zip(traffic.engines, self.performers, strict=True):
            work = Work(traffic.load.input_tokens, engine.fetched, engine.report())
            try:
                if not engine.error:
                    perform(work)
            except OSError as error:
                traffic.fail(
                    engine, "TimeoutError" if isinstance(error, TimeoutError) else "ClientPayloadError"
                )


def connect(
    workers: list[tuple[str, str]], parameters: Parameters, start_s: float = 60, request_s: float = 86400
) -> Driver:
    """Waits for the workers, each given by its role and address."""
    deadline = time.monotonic() + start_s
    shapes = [_shape(url, role, deadline) for role, url in workers]
    driver = Driver(shapes, [partial(_perform, url, request_s) for _, url in workers], parameters, request_s)
    driver.first_traffic = parameters.marker_lines("frontend", "traffic")
    return driver


def _shape(url: str, role: str, deadline: float) -> Shape:
    while (left := deadline - time.monotonic()) > 0:
        try:
            [values] = call(url, "/simulator/shape", timeout=min(left, 5))
        except OSError:
            time.sleep(0.05)
        else:
            return Shape(*values)._replace(role=role, parameters=Parameters(*values[-1]))
    sys.exit("TimeoutError: Timeout waiting for context and generation servers to be ready")


def _perform(url: str, timeout: float, work: Work) -> None:
    if not list(call(url, "/simulator/work", work, timeout)):
        raise ConnectionError(f"{url} gave no answer")

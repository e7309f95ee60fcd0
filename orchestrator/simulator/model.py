"""Requests flowing through engines, as events in virtual time. No I/O, and no wall clock."""

import functools
import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .parameters import Parameters

LINES_PER_REQUEST = 32  # decode iterations are logged thinly: about this many in a request's life


class WorkerShape(NamedTuple):
    """What the model needs to know of one worker."""

    role: str
    ranks: int
    pipeline: int
    lanes: int  # attention-DP ranks, each of which has a batch of its own
    batch_size: int
    batch_tokens: int
    cache_tokens: float
    draft_tokens: int
    fill_target: int
    parameters: Parameters


class Workload(NamedTuple):
    """One run of a client."""

    input_tokens: int
    output_tokens: int
    requests: int = 1
    concurrency: int = 1
    rate: float = math.inf


class Iteration(NamedTuple):
    """A forward pass, as rank 0 sees it."""

    passed: int  # iterations since the last one that was reported
    ctx_requests: int
    gen_requests: int
    step_ms: float
    occupancy: float
    idle: bool = False  # it did no work, whatever the engine scheduled


class RequestOutcome(NamedTuple):
    """How one request went. Times are virtual seconds."""

    sent: float
    first_token: float
    ended: float
    tokens_per_step: float = 0
    error: str = ""


class VirtualClock:
    """Runs actions in the order of their virtual time."""

    def __init__(self, slowdown: float) -> None:
        self.now = 0.0
        self.slowdown = slowdown  # this run's noise, on every duration of the engines
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def run(self, until: float, finished: Callable[[], bool]) -> None:
        """Run actions until `finished`, or until that time."""
        while not finished():
            if not self._events or self._events[0][0] > until:
                self.now = until
                return
            self.now, _, action = heapq.heappop(self._events)
            action()


class InferenceRequest:
    """One request on its way through the workers."""

    def __init__(self, sent: float, ctx: "EngineModel | None", gen: "EngineModel") -> None:
        self.sent = self.first_token = sent
        self.ctx = ctx  # holds the prompt's blocks until they are transferred
        self.gen = gen
        self.last_step = 0.0


class EngineModel:
    """A CTX worker prefills, a GEN worker transfers and decodes, an aggregated one prefills and decodes."""

    def __init__(
        self,
        shape: WorkerShape,
        load: Workload,
        clock: VirtualClock,
        finish: Callable[[InferenceRequest], None],
    ) -> None:
        self.shape = shape
        self.load = load
        self.clock = clock
        self.finish = finish
        self.parameters = shape.parameters
        self.tokens_per_step = sum(self.parameters.acceptance**n for n in range(shape.draft_tokens + 1))
        self.steps_needed = math.ceil((load.output_tokens - 1) / self.tokens_per_step)
        self.stride = max(1, self.steps_needed // LINES_PER_REQUEST)
        self.capacity = shape.batch_size * shape.lanes * shape.pipeline
        if shape.role == "ctx":
            self.capacity = int(shape.cache_tokens // load.input_tokens)
        self.error = "" if self.capacity else "BadRequestError"  # the prompt exceeds the whole cache
        self.filling = shape.fill_target > 0
        self.fetched = 0  # requests, so far
        self.held = 0  # requests that have blocks in the KV cache
        self.transfers = 0  # in flight
        self.in_pipeline = 0  # prefill batches
        self.prefilling = False
        self.to_prefill: deque[InferenceRequest] = deque()
        self.to_transfer: deque[InferenceRequest] = deque()
        self.decoding: deque[InferenceRequest] = deque()
        self.iterations: list[Iteration] = []
        # The decode batch had done `steps` at `since`, and takes `step_s` for each further one.
        self.steps = 0.0
        self.since = 0.0
        self.step_s = math.inf
        self.lane_batch = 0
        self.logged_step = 0
        self.batch_changes = 0  # so that an end that was foreseen for an earlier batch is ignored

    def submit(self, request: InferenceRequest) -> None:
        self.fetched += 1
        if self.shape.role == "gen":
            self.to_transfer.append(request)
            self.clock.after(0, self._admit)
        else:
            self.to_prefill.append(request)
            self.clock.after(0, self._prefill)

    def report(self) -> list[Iteration]:
        """The iterations since the last report. An engine that has requests and cannot work spins idle."""
        self._log_decode(self.stride)
        if not self.iterations:  # a slow run shows each tick's work too
            self._log_decode(max(1, self._steps_unlogged()))
        reported, self.iterations = self.iterations, []
        working = self.in_pipeline or self.step_s < math.inf
        if not reported and not working and (self.held or self.to_prefill or self.to_transfer):
            return [self._idle_iteration()]
        return reported

    def _idle_iteration(self) -> Iteration:
        """A pass without work, which TensorRT-LLM may log as if it had a request to decode.

        During the fill it counts no iteration. Under attention DP it runs a dummy request.
        """
        occupancy = self.held / self.capacity
        if self.filling:
            return Iteration(0, 0, 1, 0, occupancy, idle=True)
        return Iteration(1, 0, int(self.shape.lanes > 1), 0, occupancy, idle=True)

    def _release(self) -> None:
        """Free one request's blocks."""
        self.held -= 1
        self.clock.after(0, self._admit if self.shape.role == "gen" else self._prefill)

    def _prefill(self) -> None:
        """Start a prefill step with as many waiting requests as fit the batch and the cache."""
        shape = self.shape
        parameters = self.parameters
        tokens = self.load.input_tokens
        per_lane = max(1, min(shape.batch_size, shape.batch_tokens // tokens))
        count = min(len(self.to_prefill), per_lane * shape.lanes, self.capacity - self.held)
        if self.prefilling or not count:
            return
        batch = [self.to_prefill.popleft() for _ in range(count)]
        per_lane = math.ceil(count / shape.lanes)
        compute_s = per_lane * tokens * shape.lanes / shape.ranks / parameters.prefill_tokens_per_s
        stage_s = (compute_s + parameters.prefill_step_ms / 1000) * self.clock.slowdown
        waits = shape.pipeline - 1 if shape.role == "ctx" else 0
        step_s = stage_s + waits * parameters.consensus_wait_ms / 1000 * self.clock.slowdown
        self.held += count
        self.in_pipeline += 1
        self._set_prefilling(True)
        self.iterations.append(Iteration(1, per_lane, 0, step_s * 1000, self.held / self.capacity))
        self.clock.after(step_s, lambda: self._set_prefilling(False))
        self.clock.after(step_s + stage_s * (shape.pipeline - 1), lambda: self._prefilled(batch))

    def _set_prefilling(self, prefilling: bool) -> None:
        self.prefilling = prefilling
        self._replan()
        if not prefilling:
            self.clock.after(0, self._prefill)

    def _prefilled(self, batch: list[InferenceRequest]) -> None:
        self.in_pipeline -= 1
        for request in batch:
            if request.gen is self:
                self._decode(request)
            else:
                request.gen.submit(request)

    def _admit(self) -> None:
        """Start KV transfers, as far as the admission window and the cache allow."""
        if self.parameters.fill == "blocking" and self.fetched < self.shape.fill_target:
            return  # the loop that fetches requests services no transfer
        window = self.parameters.admission_window
        while self.to_transfer and self.transfers < window and self.held < self.capacity:
            self._transfer(self.to_transfer.popleft())

    def _transfer(self, request: InferenceRequest) -> None:
        def arrived() -> None:
            self.transfers -= 1
            if request.ctx:
                request.ctx._release()
                request.ctx = None
            self._decode(request)
            self._admit()

        self.transfers += 1
        self.held += 1
        tokens = self.load.input_tokens if request.ctx else 0
        self.clock.after(tokens / self.parameters.transfer_tokens_per_s * self.clock.slowdown, arrived)

    def _decode(self, request: InferenceRequest) -> None:
        """Add a request to the decode batch."""
        request.first_token = self.clock.now
        request.last_step = self._steps_now() + self.steps_needed
        self.decoding.append(request)
        if self.filling and len(self.decoding) >= self.shape.fill_target:
            self.filling = False
            for waiting in self.decoding:
                waiting.first_token = self.clock.now
        self._replan()

    def _steps_now(self) -> float:
        return self.steps + (self.clock.now - self.since) / self.step_s

    def _replan(self) -> None:
        """The batch has changed: retire what is complete, and foresee the next end."""
        self.steps = self._steps_now()
        self.since = self.clock.now
        self._log_decode(self.stride)
        self.batch_changes += 1
        while self.decoding and not self.filling and self.decoding[0].last_step <= self.steps + 1e-3:
            self._release()
            self.finish(self.decoding.popleft())
        self.step_s = math.inf
        if self.decoding and not self.filling and not self.prefilling:
            shape = self.shape
            parameters = self.parameters
            self.lane_batch = math.ceil(len(self.decoding) / shape.lanes / shape.pipeline)
            per_gpu = self.lane_batch * shape.lanes * shape.pipeline / shape.ranks
            step_ms = parameters.decode_step_ms + parameters.decode_request_ms * per_gpu
            self.step_s = step_ms / 1000 * self.clock.slowdown
            seconds = (self.decoding[0].last_step - self.steps) * self.step_s
            self.clock.after(seconds, functools.partial(self._replan_unless_changed, self.batch_changes))

    def _replan_unless_changed(self, batch_changes: int) -> None:
        if self.batch_changes == batch_changes:
            self._replan()

    def _steps_unlogged(self) -> int:
        return int(self._steps_now() + 1e-3) - self.logged_step

    def _log_decode(self, stride: int) -> None:
        while self.step_s < math.inf and self._steps_unlogged() >= stride:
            self.logged_step += stride
            self.iterations.append(
                Iteration(stride, 0, self.lane_batch, self.step_s * 1000, self.held / self.capacity)
            )


class Traffic:
    """A client's load on some workers, which take its requests in turn."""

    def __init__(self, load: Workload, shapes: Sequence[WorkerShape], slowdown: float = 1) -> None:
        self.load = load
        self.clock = VirtualClock(slowdown)
        self.engines = [EngineModel(shape, load, self.clock, self._succeed) for shape in shapes]
        self._ctx = itertools.cycle([e for e in self.engines if e.shape.role == "ctx"] or [None])
        self._gen = itertools.cycle([e for e in self.engines if e.shape.role != "ctx"])
        self._random = random.Random(0)
        self._active: dict[InferenceRequest, None] = {}
        self._outcomes: list[RequestOutcome] = []
        self._due = 0  # requests whose time has come
        self._sent = 0
        self.clock.after(0, self._arrive)

    def finished(self) -> bool:
        return self._sent == self.load.requests and not self._active

    def advance(self, seconds: float) -> None:
        self.clock.run(self.clock.now + seconds, self.finished)

    def take_outcomes(self) -> list[RequestOutcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def fail(self, engine: EngineModel, error: str) -> None:
        """Fail the requests that need this engine, now and from now on."""
        engine.error = error
        for request in [request for request in self._active if engine in (request.ctx, request.gen)]:
            self._end(request, error)

    def _arrive(self) -> None:
        load = self.load
        self._due = load.requests if load.rate == math.inf else self._due + 1
        if self._due < load.requests:
            self.clock.after(self._random.expovariate(load.rate), self._arrive)
        self._send()

    def _send(self) -> None:
        """Send the requests that are due, up to the concurrency."""
        while self._sent < self._due and len(self._active) < self.load.concurrency:
            self._sent += 1
            request = InferenceRequest(self.clock.now, next(self._ctx), next(self._gen))
            self._active[request] = None
            first = request.ctx or request.gen
            if error := first.error or request.gen.error:
                self._end(request, error)
            else:
                first.submit(request)

    def _succeed(self, request: InferenceRequest) -> None:
        if request in self._active:
            self._end(request, "")

    def _end(self, request: InferenceRequest, error: str) -> None:
        del self._active[request]
        per_step = request.gen.tokens_per_step
        self._outcomes.append(
            RequestOutcome(request.sent, request.first_token, self.clock.now, per_step, error)
        )
        self.clock.after(0, self._send)

"""`/v1/completions`: one request runs through the model, and gets a language model's text."""

import itertools
import json
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .model import RequestOutcome, WorkerShape, Workload
from .web import Unavailable

# All that the simulated model has learnt. It continues a prompt from where that prompt's end stands here.
_LEARNT = (
    "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12. One, two, three, four, five, six, seven, eight, nine, ten. "
    "Sunday, Monday, Tuesday, Wednesday, Thursday, Friday, Saturday. January, February, March, April, May, "
    "June, July, August, September, October, November, December. "
    "The quick brown fox jumps over the lazy dog. The capital of France is Paris."
)
_TOKEN = re.compile(r" ?\w+|\W")
_CONTEXT = 3  # tokens

Play = Callable[[Workload], Iterator[tuple[float, list[RequestOutcome]]]]


class Completions:
    """The route of one server. Requests are played one at a time, and go to the decoding workers in turn."""

    def __init__(self) -> None:
        self._turns = itertools.count()
        self._playing = threading.Lock()

    def answer(self, body: Any, play: Play, workers: list[WorkerShape]) -> list[Any]:
        """Answer one request. A prompt is a list of token ids, or text that counts a token a word."""
        prompt = body["prompt"]
        given = max(1, len(prompt.split() if isinstance(prompt, str) else prompt))
        made = max(1, int(body.get("max_tokens", 16)))
        with self._playing:
            [outcome] = [outcome for _, outcomes in play(Workload(given, made)) for outcome in outcomes]
            turn = next(self._turns)
        if outcome.error:
            raise Unavailable(outcome.error)

        tokens = _continuation(str(prompt), made)
        decoders = [worker for worker in workers if worker.role != "ctx"]
        if turn % len(decoders) < decoders[0].parameters.garbled_workers:
            from_ctx = int(len(decoders) < len(workers))  # a CTX worker makes the first token
            tokens[from_ctx:] = ["!"] * (made - from_ctx)
        if body.get("stream"):
            return _events(body, tokens)
        usage = {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}
        return [{**_completion(body, "".join(tokens), "length"), "usage": usage}]


def _continuation(prompt: str, length: int) -> list[str]:
    _, found, rest = _LEARNT.partition("".join(_TOKEN.findall(prompt)[-_CONTEXT:]) or "\0")
    known = _TOKEN.findall(rest) if found else []
    return list(itertools.islice(itertools.chain(known, itertools.repeat(" simulated")), length))


def _events(body: Any, tokens: list[str]) -> list[bytes]:
    chunks = [*(_completion(body, token, None) for token in tokens), _completion(body, "", "length")]
    return [f"data: {data}\n".encode() for data in (*map(json.dumps, chunks), "[DONE]")]


def _completion(body: Any, text: str, finish: str | None) -> dict[str, Any]:
    choice = {"index": 0, "text": text, "finish_reason": finish}
    return {"object": "text_completion", "model": body.get("model"), "choices": [choice]}

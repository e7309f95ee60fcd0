"""Asks the servers to continue plain texts, for the check `answers`.

The supervisor asks, and not a step, so that nothing of the code under test has a hand in the record.
"""

from __future__ import annotations

import contextlib
import dataclasses
import http.client
import json
import re
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from orchestrator.evidence.questions import QUESTIONS, Answer, Route

_PATHS = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
_MAX_TOKENS = {"completions": 8, "chat": 96}  # in a chat, a model may think first
_CONNECT_WAIT = 5.0
_LARGEST_BODY = 1 << 18
_LONGEST_TEXT = 1000
_LONGEST_ERROR = 200
_IS_OFF = re.compile(r"[0.]*|-.*|false", re.IGNORECASE)


def why_not(variables: Iterable[tuple[str, str]], seconds: float) -> str | None:
    """What only the job knows against asking, where the answers may take so many seconds.

    `variables` are the names and values of those of `Questions.unless_set` that the servers have.
    """
    for name, value in sorted(variables):
        if not _IS_OFF.fullmatch(value):
            return f"the servers have {name} set, which rules right answers out"
    return None if seconds > 0 else "limits.total left no time for it"


def ask(address: str, model: str, route: Route, copies: int) -> list[Question]:
    """Send every question so many times, all at once. Its copies go in a row, so to different workers."""
    questions = [
        Question(address, model, Answer(route, prompt, expected))
        for prompt, expected in QUESTIONS[route].items()
        for _ in range(copies)
    ]
    for question in questions:
        question.start()
    return questions


def are_over(questions: Sequence[Question], silence: float) -> bool:
    """Whether all answers are whole, or none has grown for so many seconds."""
    if not any(question.is_alive() for question in questions):
        return True
    return time.monotonic() - max(question.heard_at for question in questions) > silence


class Question(threading.Thread):
    """One streamed request. It has a thread, so that a server that hangs never holds up the supervisor."""

    def __init__(self, address: str, model: str, blank: Answer) -> None:
        super().__init__(daemon=True)
        self.heard_at = time.monotonic()  # when the latest text came
        self._connection = http.client.HTTPConnection(address, timeout=_CONNECT_WAIT)
        self._socket: socket.socket | None = None
        self._model = model
        self._answer = dataclasses.replace(blank, error="no whole answer came in time")

    def end(self) -> Answer:
        """Give the answer so far, and hang up: a server that shuts down waits for open requests."""
        answer = self._answer
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        return answer

    def run(self) -> None:
        try:
            with contextlib.closing(self._connection), self._send() as response:
                error = self._receive(response)
        except (OSError, http.client.HTTPException) as failure:
            error = f"the request failed: {failure}"
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            error = "the answer is not in OpenAI's format"
        self._answer = dataclasses.replace(self._answer, error=error and error[:_LONGEST_ERROR])

    def _send(self) -> http.client.HTTPResponse:
        route, prompt = self._answer.route, self._answer.prompt
        body = {"model": self._model, "max_tokens": _MAX_TOKENS[route], "temperature": 0, "stream": True}
        if route == "chat":
            body["messages"] = [{"role": "user", "content": prompt}]
        else:
            body["prompt"] = prompt
        self._connection.connect()
        self._socket = self._connection.sock
        self._socket.settimeout(None)  # `end` bounds the wait
        self._connection.request(
            "POST", _PATHS[route], json.dumps(body), {"Content-Type": "application/json"}
        )
        return self._connection.getresponse()

    def _receive(self, response: http.client.HTTPResponse) -> str | None:
        """Add each chunk to the answer. Gives what is wrong with the response, if anything is."""
        if response.status != 200:
            said = response.read(_LONGEST_ERROR).decode(errors="replace")
            return f"{_PATHS[self._answer.route]} answers {response.status}: {' '.join(said.split())}"
        for chunk in _chunks(response):
            if chunk.get("error") or chunk.get("object") == "error":
                return f"the server says {json.dumps(chunk)}"
            for choice in chunk.get("choices", [])[:1]:
                text = (self._answer.text + _text_of(choice))[:_LONGEST_TEXT]
                if text != self._answer.text:
                    self.heard_at = time.monotonic()
                finish = choice.get("finish_reason") or self._answer.finish
                finish = finish and str(finish)[:_LONGEST_ERROR]
                self._answer = dataclasses.replace(self._answer, text=text, finish=finish)
        return None


def _chunks(response: http.client.HTTPResponse) -> Iterator[Any]:
    """The JSON of each server-sent event, or that of the whole body where the server does not stream."""
    other_lines = []
    left = _LARGEST_BODY
    is_stream = False
    while left > 0 and (line := response.readline(left)):
        left -= len(line)
        field, _, data = line.decode(errors="replace").partition(":")
        if field != "data":
            other_lines.append(line)
        elif data.strip() not in ("", "[DONE]"):
            is_stream = True
            yield json.loads(data)
    if not is_stream:
        yield json.loads(b"".join(other_lines))


def _text_of(choice: dict[str, Any]) -> str:
    if message := choice.get("delta") or choice.get("message"):
        thought = message.get("reasoning_content") or message.get("reasoning")  # some servers give both
        return "".join(filter(None, (thought, message.get("content"))))
    return "".join(choice.get("text") or "")

"""HTTP between the programs: JSON in, and one JSON document, or given bytes, a line out."""

import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from itertools import chain
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from .output import say

Routes = dict[str, Callable[[Any], Iterable[Any]]]


class Unavailable(ConnectionError):
    """Answered with 503."""


def call(
    address: str,
    path: str,
    body: Any = None,
    timeout: float | None = None,
    parse: Callable[[bytes], Any] = json.loads,
) -> Iterator[Any]:
    """The documents of the answer, as they arrive. Every failure is an OSError."""
    try:
        with closing(HTTPConnection(address, timeout=timeout)) as connection:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            if response.status != 200:
                raise Unavailable(response.reason)
            yield from map(parse, response)
    except (HTTPException, ValueError) as error:
        raise ConnectionError(error) from error


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def publish(file: Path, text: str) -> None:
    """Write a file so that a reader never sees half of it."""
    draft = file.with_name(f"{file.name}.{os.getpid()}")
    draft.write_text(text + "\n")
    draft.replace(file)


class HttpServer(ThreadingTCPServer):
    """Holds its address from the start, and refuses connections until `run`."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int, report: str = "") -> None:
        self.address_family = family(host)
        super().__init__((host, port), JsonHandler, bind_and_activate=False)
        try:
            self.server_bind()
        except OSError as error:
            sys.exit(f"RuntimeError: Failed to bind socket to {host}:{port}: {error}")
        self.address = join_address(host, self.server_address[1])
        if report:
            publish(Path(report), self.address)

    def run(self, routes: Routes, on_stop: Callable[[], None] = lambda: None, uvicorn: bool = True) -> None:
        """Serve until a signal comes. With `uvicorn`, print that server's lines at the start and the end."""

        def log(*messages: str) -> None:
            if uvicorn:
                say(*(f"INFO:     {message}" for message in messages), stream=2)

        def stop(*_: object) -> None:
            log("Shutting down", "Waiting for application shutdown.", "Application shutdown complete.")
            log(f"Finished server process [{os.getpid()}]")
            on_stop()
            os._exit(0)

        self.routes = routes
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        log(f"Started server process [{os.getpid()}]", "Waiting for application startup.")
        log("Application startup complete.")
        self.server_activate()
        self.serve_forever()


class JsonHandler(BaseHTTPRequestHandler):
    """Answers GET and POST alike, from the server's routes."""

    server: HttpServer

    def do_POST(self) -> None:
        status, documents = self._answer()
        if not self.path.startswith("/simulator/"):
            peer = join_address(*self.client_address[:2])
            say(f'INFO:     {peer} - "{self.requestline}" {status.value} {status.phrase}')
        with suppress(ConnectionError):
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            for document in documents:
                line = document if isinstance(document, bytes) else json.dumps(document).encode()
                self.wfile.write(line + b"\n")

    do_GET = do_POST

    def _answer(self) -> tuple[HTTPStatus, Iterable[Any]]:
        try:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if not (route := self.server.routes.get(self.path)):
                return HTTPStatus.NOT_FOUND, [{"detail": "Not Found"}]
            documents = iter(route(json.loads(body or "null")))
            return HTTPStatus.OK, chain([next(documents, {})], documents)
        except Unavailable as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, [{"detail": str(error)}]
        except (ValueError, TypeError, KeyError) as error:
            return HTTPStatus.BAD_REQUEST, [{"detail": repr(error)}]

"""A worker's ranks, as its server sees them."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .output import refuse, say
from .rank import COLLECTIVE, JOIN_MPI, RAISE, STOP, traceback_of
from .web import Unavailable, family, publish


class RankGroup:
    """Waits for the launcher's ranks. Without a launcher, the server plays them all."""

    def __init__(self, host: str, size: int) -> None:
        self.size = size
        self.connections: dict[int, socket.socket] = {}
        self.lock = threading.Lock()
        if name := os.environ.get("STAGECTL_SIMULATOR_GROUP"):
            self.size = int(os.environ["STAGECTL_SIMULATOR_RANKS"])
            if self.size < size:
                refuse(f"the config's parallel sizes need {size} ranks, but {self.size} were launched")
            self._gather(host, Path(f"{name}.address"))

    def _gather(self, host: str, address_file: Path) -> None:
        with socket.create_server((host, 0), family=family(host), backlog=self.size) as listener:
            reachable = socket.gethostname() if host in ("0.0.0.0", "::") else host
            publish(address_file, f"{reachable} {listener.getsockname()[1]}")
            while len(self.connections) < self.size:
                connection, _ = listener.accept()
                self.connections[int(connection.makefile("rb").readline())] = connection

    def check(self) -> None:
        """Raise Unavailable if rank 0 is gone. The server hears of no other rank's death."""
        if self.connections and not _is_open(self.connections[0]):
            raise Unavailable("LLM is unavailable. Please check the server logs for more details.")

    def collective(self, lines: Callable[[int], list[str]]) -> None:
        """Each rank prints its lines. If one is dead or stopped, the others wait for it for ever."""
        with self.lock:
            if not self.connections:
                say(*(line for rank in range(self.size) for line in lines(rank)))
            for rank, connection in self.connections.items():
                with suppress(ConnectionError):
                    connection.sendall("".join(f"{line}\n" for line in lines(rank)).encode() + COLLECTIVE)
            answers = [_answers(connection) for connection in self.connections.values()]
            if not all(answers):
                self.check()
                threading.Event().wait()

    def join_mpi(self) -> None:
        """Have the launcher's ranks call MPI_Init. They answer no collective until all have."""
        for connection in self.connections.values():
            with suppress(ConnectionError):
                connection.sendall(JOIN_MPI + f"{self.size}\n".encode())

    def fail(self, exceptions: Callable[[int], list[str]]) -> None:
        """Each rank that has an exception prints its traceback. It then neither answers nor exits."""
        with self.lock:
            for rank in range(self.size):
                if not (raised := exceptions(rank)):
                    continue
                exception = " ".join(raised[0].splitlines())
                if not self.connections:
                    say(traceback_of(exception), end="", stream=2)
                    threading.Event().wait()
                with suppress(ConnectionError):
                    self.connections[rank].sendall(RAISE + f"{exception}\n".encode(errors="replace"))

    def stop(self) -> None:
        for connection in self.connections.values():
            with suppress(OSError):
                connection.send(STOP, socket.MSG_DONTWAIT)


def _is_open(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except BlockingIOError:
        return True
    except ConnectionError:
        return False


def _answers(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(1))
    except ConnectionError:
        return False

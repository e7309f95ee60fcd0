"""Messages on a pair of pipes: a line of JSON, and then the bytes that it announces."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

BLOCK = 1 << 20
Message = dict[str, Any]


class Closed(Exception):
    """The other end is gone."""


@dataclass(frozen=True)
class Wire:
    reader: IO[bytes]
    writer: IO[bytes]

    def write(self, data: bytes) -> None:
        try:
            self.writer.write(data)
            self.writer.flush()
        except OSError:
            raise Closed from None

    def send(self, kind: str, data: bytes = b"", **fields: Any) -> None:
        self.write(json.dumps({"kind": kind, "bytes": len(data), **fields}).encode() + b"\n" + data)

    def receive(self) -> Message:
        """The message, with its bytes under "data"."""
        line = self.reader.readline()
        if not line.endswith(b"\n"):
            raise Closed
        message: Message = json.loads(line)
        message["data"] = self.reader.read(message["bytes"])
        if len(message["data"]) < message["bytes"]:
            raise Closed
        return message

    def ask(self, kind: str, **fields: Any) -> Message:
        self.send(kind, **fields)
        return self.receive()

    def send_stream(self, stream: IO[bytes], most: int | None = None) -> None:
        while block := stream.read(BLOCK if most is None else min(BLOCK, most)):
            self.send("block", block)
            most = None if most is None else most - len(block)
        self.send("end")

    def blocks(self) -> Iterator[bytes]:
        while (message := self.receive())["kind"] != "end":
            yield message["data"]

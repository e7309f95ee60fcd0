"""Messages on a pair of pipes: a line of JSON, and then the bytes that it announces.

The pipe from the login node is shared with whatever the login files have left running, which may print at any
moment. So a message travels in frames. Each is written in one piece that the kernel keeps whole, and begins
with a mark, by which the reader skips all that lies between two frames.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

BLOCK = 1 << 20  # the most bytes of a stream that one message carries
Message = dict[str, Any]

_MARK = b"\xfe\xf1stgctl"  # no text holds it, since it is not UTF-8
_HEADER = struct.Struct(f"!{len(_MARK)}sHI")  # the mark, and the length and checksum of the payload
_ATOMIC_WRITE = 4096  # Linux's PIPE_BUF: no other writer gets into the middle of a write up to this size
_PAYLOAD = _ATOMIC_WRITE - _HEADER.size


class Closed(Exception):
    """The other end is gone, or what it sends is damaged."""


class StreamAborted(Exception):
    """The sender could not read a stream to its end. The connection itself is sound."""


@dataclass(frozen=True)
class Wire:
    """One end of a connection. Every method raises Closed once the other end is gone."""

    reader: IO[bytes]
    writer: IO[bytes]

    def write(self, data: bytes) -> None:
        """Write bytes as they are, without a frame."""
        try:
            self.writer.write(data)
            self.writer.flush()
        except OSError:
            raise Closed from None

    def send(self, kind: str, data: bytes = b"", **fields: Any) -> None:
        """Send one message. Its fields are JSON data."""
        message = json.dumps({"kind": kind, "bytes": len(data), **fields}).encode() + b"\n" + data
        for start in range(0, len(message), _PAYLOAD):
            payload = message[start : start + _PAYLOAD]
            self.write(_HEADER.pack(_MARK, len(payload), zlib.crc32(payload)) + payload)

    def receive(self) -> Message:
        """Wait for the next message. Its bytes are under "data"."""
        frames = [self._read_frame()]
        while b"\n" not in frames[-1]:
            frames.append(self._read_frame())
        line, _, data = bytearray().join(frames).partition(b"\n")
        message: Message = json.loads(line)
        while len(data) < message["bytes"]:
            data += self._read_frame()
        message["data"] = bytes(data)
        return message

    def ask(self, kind: str, **fields: Any) -> Message:
        """Send a message, and wait for the answer."""
        self.send(kind, **fields)
        return self.receive()

    def send_stream(self, stream: IO[bytes], size: int | None = None) -> None:
        """Send the rest of a stream, or only `size` bytes of it, for the other end's `blocks`.

        If it cannot be read, the other end is told, and the OSError is raised here.
        """
        left = float("inf") if size is None else size
        try:
            while block := stream.read(int(min(BLOCK, left))):
                self.send("block", block)
                left -= len(block)
        except OSError:
            self.send("abort")
            raise
        self.send("end")

    def blocks(self) -> Iterator[bytes]:
        """Receive what `send_stream` sends. Raises StreamAborted."""
        while (message := self.receive())["kind"] != "end":
            if message["kind"] == "abort":
                raise StreamAborted
            yield message["data"]

    def _read_frame(self) -> bytes:
        """Skip to the next frame, and give its payload."""
        header = self._read(_HEADER.size)
        while not header.startswith(_MARK):
            next_start = header.find(_MARK[:1], 1)
            skipped = next_start if next_start > 0 else len(header)
            header = header[skipped:] + self._read(skipped)
        _, length, checksum = _HEADER.unpack(header)
        payload = self._read(length)
        if zlib.crc32(payload) != checksum:  # a frame was torn after all, and only a new connection helps
            raise Closed
        return payload

    def _read(self, size: int) -> bytes:
        data = self.reader.read(size)
        if len(data) < size:
            raise Closed
        return data

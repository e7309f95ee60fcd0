"""Reading files without their secrets, for a copy that others may see."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from orchestrator import files
from orchestrator.redaction import finding
from orchestrator.redaction.redactor import any_of, spellings


class Mask:
    """Hides the secrets of this process and of some definitions.

    It puts a `*` for each of their bytes. So a file keeps its size, and may still grow.
    """

    def __init__(self, definitions: object = (), public: Iterable[str] = ()) -> None:
        self._secrets = spellings({**finding.in_definitions(definitions), **finding.in_environment()})
        self._public = {os.fsencode(name) for name in public}
        not_a_json_key = b'(?!":)'
        choices = os.fsencode(any_of(self._secrets, map(os.fsdecode, self._public)))
        self._pattern = re.compile(b"(?:" + choices + b")" + not_a_json_key)
        self._margin = len(choices)  # longer than any match

    def alters(self, data: bytes) -> bool:
        """Whether the data holds a secret."""
        return self._pattern.sub(self._masked, data) != data

    def open(self, path: Path, below: Path | None = None) -> IO[bytes]:
        """Open a regular file for reading, with its secrets masked. No link under `below` is followed."""
        descriptor = files.plain_descriptor(path, below)
        return io.BufferedReader(_MaskedFile(descriptor, self) if self._secrets else io.FileIO(descriptor))

    def read(self, descriptor: int, start: int, size: int) -> bytes:
        """A part of a file. More is read on both sides, since a secret may lie across either end."""
        before = min(start, self._margin)
        data = os.pread(descriptor, before + size + self._margin, start - before)
        return self._pattern.sub(self._masked, data)[before : before + size]

    def _masked(self, found: re.Match[bytes]) -> bytes:
        if found[0] in self._public:
            return found[0]
        filler = b"9" if found[0].isdigit() else b"*"  # a number in JSON must stay one
        return filler * len(found[0])


class _MaskedFile(io.FileIO):
    def __init__(self, descriptor: int, mask: Mask) -> None:
        super().__init__(descriptor)
        self._mask = mask

    def readinto(self, buffer: Any, /) -> int:
        data = self._mask.read(self.fileno(), self.tell(), len(buffer))
        buffer[: len(data)] = data
        self.seek(len(data), os.SEEK_CUR)
        return len(data)

    def readall(self) -> bytes:
        return io.RawIOBase.readall(self)

    def read(self, size: int | None = -1, /) -> bytes:
        return io.RawIOBase.read(self, -1 if size is None else size) or b""

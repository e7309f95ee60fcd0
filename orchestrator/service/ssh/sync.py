"""Making a folder at one end of the wire like one at the other, by sending only what it lacks."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from orchestrator.errors import InfrastructureError
from orchestrator.service.ssh.wire import Message, Wire

Stock = dict[str, list[int]]  # by name: the size, the time, and for a log the checksum of its end
_END = 4096


def everything(folder: Path) -> Iterator[str]:
    """The files, links and folders. No link is followed."""
    for parent, folders, files in os.walk(folder):
        folders.sort()
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in sorted(files) + folders)


def stock(folder: Path, names: Iterable[str]) -> Stock:
    found = {}
    for name in names:
        status = (path := folder / name).lstat()
        found[name] = [status.st_size, status.st_mtime_ns, 0]
        if name.endswith(".log") and path.is_file():
            with path.open("rb") as file:
                found[name][2] = _checksum(file, status.st_size)
    return found


def send(wire: Wire, folder: Path, names: Iterable[str], theirs: Stock) -> None:
    """Keeps `theirs` up to date. A log that has only grown is sent from where their copy ends."""
    for name in names:
        path = folder / name
        if path.is_symlink():
            wire.send("link", name=name, target=str(path.readlink()))
        elif path.is_dir():
            wire.send("folder", name=name)
        elif path.is_file() and (file := _opened(path)):
            with file:
                _send_file(wire, name, file, theirs)


def _opened(path: Path) -> IO[bytes] | None:
    try:
        return path.open("rb")
    except FileNotFoundError:  # a live run has just removed it
        return None


def _send_file(wire: Wire, name: str, file: IO[bytes], theirs: Stock) -> None:
    status, (size, time, checksum) = os.fstat(file.fileno()), theirs.get(name, (0, -1, 0))
    if (size, time) == (status.st_size, status.st_mtime_ns):
        return
    grown = name.endswith(".log") and size <= status.st_size and _checksum(file, size) == checksum
    offset = file.seek(size if grown else 0)
    wire.send("file", name=name, offset=offset, time=status.st_mtime_ns, runs=bool(status.st_mode & 0o100))
    wire.send_stream(file, status.st_size - offset)
    theirs[name] = [status.st_size, status.st_mtime_ns, _checksum(file, status.st_size)]


def _checksum(file: IO[bytes], size: int) -> int:
    start = file.seek(max(0, size - _END))
    return zlib.crc32(file.read(size - start))


def take(wire: Wire, folder: Path, message: Message) -> None:
    """Act on one of `send`'s messages."""
    name = PurePosixPath(message["name"])
    if name.is_absolute() or ".." in name.parts:
        raise InfrastructureError(f"the other end sent {message['name']!r}, which leads out of {folder}")
    path = folder / name
    (path if message["kind"] == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
    if message["kind"] == "link":
        path.unlink(missing_ok=True)
        path.symlink_to(message["target"])
    elif message["kind"] == "file":
        _take_file(wire, path, message)


def _take_file(wire: Wire, path: Path, message: Message) -> None:
    """Half a log is worth keeping. Any other file appears whole."""
    draft = path if path.suffix == ".log" else path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with draft.open("r+b" if message["offset"] else "wb") as file:
            file.seek(message["offset"])
            file.writelines(wire.blocks())
        if message["runs"]:
            draft.chmod(draft.stat().st_mode | 0o111)
        os.utime(draft, ns=(message["time"], message["time"]))
        draft.replace(path)
    finally:
        if draft != path:
            draft.unlink(missing_ok=True)

"""Making a folder at one end of the wire like one at the other, by sending only what it lacks."""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from orchestrator.errors import InfrastructureError
from orchestrator.redaction import Mask
from orchestrator.service.ssh.wire import Message, StreamAborted, Wire

# What one end has already. By name: the size, the time, and for a log the checksum of its last bytes.
Stock = dict[str, list[int]]
PARTIAL = ".partial."  # begins the name of a file that is still arriving
_CHECKED_BYTES = 4096


def everything(folder: Path) -> Iterator[str]:
    """List the files, links and folders under a folder. No link is followed.

    A folder that cannot be read raises OSError, since leaving it out would make a copy look whole.
    """

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders.sort()
        for name in sorted(files) + folders:
            yield Path(parent, name).relative_to(folder).as_posix()


def stock(folder: Path, names: Iterable[str]) -> Stock:
    """Describe the named files for the sender. One that cannot be read is left out, and so is sent again."""
    found = {}
    for name in names:
        with contextlib.suppress(OSError):
            status = (folder / name).lstat()
            checksum = 0
            if _is_log(name) and stat.S_ISREG(status.st_mode):
                with (folder / name).open("rb") as file:
                    checksum = _checksum(file, status.st_size)
            found[name] = [status.st_size, status.st_mtime_ns, checksum]
    return found


def send(
    wire: Wire, folder: Path, names: Iterable[str], theirs: Stock, mask: Mask | None = None
) -> list[str]:
    """Send those of the names that the other end lacks, and keep `theirs` up to date.

    A file that cannot be read does not stop the others. Gives the names of such files.
    """
    unreadable = []
    for name in names:
        try:
            _send_one(wire, folder, name, theirs, mask)
        except FileNotFoundError:  # a live run has just removed it
            continue
        except OSError:
            unreadable.append(name)
    return unreadable


def _send_one(wire: Wire, folder: Path, name: str, theirs: Stock, mask: Mask | None) -> None:
    path = folder / name
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        wire.send("link", name=name, target=str(path.readlink()))
    elif stat.S_ISDIR(mode):
        wire.send("folder", name=name)
    elif stat.S_ISREG(mode):
        # A mask comes with a run's folder, in which a live job may have put a link in the file's place since.
        with mask.open(path, below=folder) if mask else path.open("rb") as file:
            _send_file(wire, name, file, theirs)


def _send_file(wire: Wire, name: str, file: IO[bytes], theirs: Stock) -> None:
    """Send a file unless they have it. A log that has only grown is sent from where their copy ends."""
    status = os.fstat(file.fileno())
    their_size, their_time, their_checksum = theirs.get(name, (0, -1, 0))
    if (their_size, their_time) == (status.st_size, status.st_mtime_ns):
        return
    may_have_grown = _is_log(name) and their_size <= status.st_size
    has_grown = may_have_grown and _checksum(file, their_size) == their_checksum
    offset = file.seek(their_size if has_grown else 0)
    executable = bool(status.st_mode & stat.S_IXUSR)
    wire.send("file", name=name, offset=offset, time=status.st_mtime_ns, executable=executable)
    wire.send_stream(file, status.st_size - offset)
    theirs[name] = [status.st_size, status.st_mtime_ns, _checksum(file, status.st_size)]


def _is_log(name: str) -> bool:
    return name.endswith(".log")


def _checksum(file: IO[bytes], size: int) -> int:
    """The checksum of the last bytes before `size`."""
    start = file.seek(max(0, size - _CHECKED_BYTES))
    return zlib.crc32(file.read(size - start))


def take(wire: Wire, folder: Path, message: Message) -> None:
    """Act on one of `send`'s messages. Nothing is written outside the folder, by a name or through a link."""
    name = PurePosixPath(message["name"])
    path = folder / name
    behind_link = any((folder / above).is_symlink() for above in name.parents[:-1])
    if name.is_absolute() or ".." in name.parts or behind_link:
        raise InfrastructureError(f"the other end sent {message['name']!r}, which leads out of {folder}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        path.unlink()
    if message["kind"] == "folder":
        path.mkdir(exist_ok=True)
    elif message["kind"] == "link":
        path.unlink(missing_ok=True)
        path.symlink_to(message["target"])
    elif message["kind"] == "file":
        with contextlib.suppress(StreamAborted):
            _take_file(wire, path, message)


def _take_file(wire: Wire, path: Path, message: Message) -> None:
    """Receive a file. Half a log is worth keeping; any other file appears only when it is whole."""
    if _is_log(path.name):
        _write(wire, path, message)
        return
    draft = path.with_name(f"{PARTIAL}{os.urandom(6).hex()}")
    try:
        _write(wire, draft, message)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write(wire: Wire, path: Path, message: Message) -> None:
    with path.open("r+b" if message["offset"] else "wb") as file:
        file.seek(message["offset"])
        file.writelines(wire.blocks())
    if message["executable"]:
        path.chmod(path.stat().st_mode | 0o111)
    os.utime(path, ns=(message["time"], message["time"]))

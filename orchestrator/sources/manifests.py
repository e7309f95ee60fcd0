"""What an artifact holds: files by content and executable bit, links by their text, and folders.

A relative link that leaves the artifact leads into its build tree, and also brings in what lies there. An
absolute one is a name on the cluster, like a model's or a mount's, and nothing behind it is read.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator import files
from orchestrator.errors import Problem, UserError
from orchestrator.sources import digests

Entries = dict[str, str]  # by the path within the artifact: what is there

_VERSION = 1
# What is larger, behind a link, is taken for a model or a dataset.
_MOST_LINKED_FILES = 20_000
_MOST_LINKED_BYTES = 4 << 30
_UNCHECKED_BYTECODE = b"\x01\0\0\0"  # the flags of a .pyc that Python uses whatever its source says (PEP 552)


class Member(NamedTuple):
    """A file, link or folder in an artifact."""

    name: str  # within the artifact
    path: str
    status: os.stat_result  # of a link itself

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)


def members(folder: Path, prefix: str = "") -> Iterator[Member]:
    """All that counts in a folder, in order. No link is followed. Raises OSError where one cannot be read."""
    pending = [(str(folder), prefix)]
    while pending:
        parent, above = pending.pop()
        with os.scandir(parent) as listing:
            found = sorted(listing, key=lambda entry: entry.name)
        for entry in found:
            if _is_cached_bytecode(parent, entry):
                continue
            member = Member(above + entry.name, entry.path, entry.stat(follow_symlinks=False))
            is_folder = stat.S_ISDIR(member.status.st_mode)
            if is_folder:
                pending.append((entry.path, f"{member.name}/"))
            if not (is_folder and entry.name == "__pycache__"):
                yield member


def _is_cached_bytecode(parent: str, entry: os.DirEntry[str]) -> bool:
    """Whether this is what Python leaves at an import, and uses only while it matches its source."""
    in_cache = parent.endswith("/__pycache__") and entry.name.endswith(".pyc")
    if not (in_cache and entry.is_file(follow_symlinks=False)):
        return False
    with Path(entry.path).open("rb") as file:
        return file.read(8)[4:] != _UNCHECKED_BYTECODE


def of(folder: Path) -> Entries:
    """The manifest of a folder as it is now. Raises UserError where a part of it cannot be read."""
    try:
        found = _all_that_counts(folder)
        state = _state_of(found)
        if entries := _recall(state):
            return entries
        digests.wait_for_next_tick(max((member.status.st_ctime_ns for member in found), default=1))
        entries = _described(found)
        if _state_of(_all_that_counts(folder)) == state:
            digests.remember(state, json.dumps(entries))
        return entries
    except OSError as error:
        problem = Problem(
            f"the artifact cannot be read: {error.strerror}",
            "give --artifact a folder that you can read whole",
            str(error.filename or folder),
        )
        raise UserError([problem]) from None


def digest(entries: Entries) -> str:
    """The name of a manifest, as results show it."""
    return f"sha256:{files.digest(entries)}"


def _all_that_counts(folder: Path) -> list[Member]:
    own = list(members(folder))
    return [*own, *_behind_links(own, Path(os.path.realpath(folder)))]


def _state_of(found: Iterable[Member]) -> str:
    """A digest that any change of these members alters. By it, thousands of small files are read once."""
    signatures = [
        (name, path, status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for name, path, status in found
    ]
    return files.digest(signatures)


def _recall(state: str) -> Entries | None:
    with contextlib.suppress(OSError, UserError):
        record = digests.record_for(state)
        entries = files.read_json(record)
        if isinstance(entries, dict):
            os.utime(record)
            return entries
    return None


def _described(found: Iterable[Member]) -> Entries:
    entries = {}
    for member in found:
        mode = member.status.st_mode
        if stat.S_ISREG(mode):
            kind = "program" if mode & stat.S_IXUSR else "file"
            entries[member.name] = f"{kind} {digests.file_digest(Path(member.path))}"
        elif stat.S_ISLNK(mode):
            entries[member.name] = f"link {os.readlink(member.path)}"  # noqa: PTH115 - Path would tidy it
        elif stat.S_ISDIR(mode):
            entries[member.name] = "folder"
    return entries  # a socket or a pipe has no content


def _behind_links(own: list[Member], root: Path) -> Iterator[Member]:
    """What the links lead to in the build tree, under the links' names. Each place comes once."""
    seen = set()
    links = [member for member in own if member.is_link]
    while links:
        link = links.pop()
        target = _in_build_tree(Path(link.path), root)
        if target is None or target in seen:
            continue
        seen.add(target)
        linked = _unless_too_large(target, f"{link.name}/")
        links += [member for member in linked if member.is_link]
        yield from linked


def _in_build_tree(link: Path, root: Path) -> Path | None:
    """Where a link leads, if that is outside the artifact and in the tree where it was built."""
    target = Path(os.path.realpath(link))
    if not os.path.exists(link) or target.is_relative_to(root) or root.is_relative_to(target):  # noqa: PTH110
        return None
    first_step = Path(os.path.normpath(link.parent.resolve() / link.readlink()))
    climbs_out = not link.readlink().is_absolute() and not first_step.is_relative_to(root)
    is_in_own_checkout = root.name == "artifact" and target.is_relative_to(root.with_name("source"))
    return target if climbs_out or is_in_own_checkout else None


def _unless_too_large(target: Path, prefix: str) -> list[Member]:
    """The file, or all in the folder, that a link leads to. Nothing if that is past the limits."""
    if target.is_dir():
        found = list(itertools.islice(members(target, prefix), _MOST_LINKED_FILES + 1))
    else:
        found = [Member(prefix, str(target), target.stat())]
    size = sum(member.status.st_size for member in found)
    return found if len(found) <= _MOST_LINKED_FILES and size <= _MOST_LINKED_BYTES else []


# The manifests of the cache's entries


def file_of(folder: Path) -> Path:
    """Where the manifest of a cached artifact is kept: beside it, so that no job takes it for a part."""
    return folder.with_name(f".{folder.name}.manifest.json")


def record(folder: Path, entries: Entries) -> None:
    """Keep the manifest of an artifact that has just been made."""
    files.write_json(file_of(folder), {"version": _VERSION, "entries": entries})


def recorded(folder: Path) -> Entries | None:
    """The manifest that was kept for an artifact. None if there is none, or it is damaged."""
    try:
        data = files.read_json(file_of(folder))
    except UserError:
        return None
    if isinstance(data, dict) and data.get("version") == _VERSION and isinstance(data.get("entries"), dict):
        return dict(data["entries"])
    return None


def restore(folder: Path) -> str | None:
    """Check a cached artifact against its manifest, and give its digest. None if it must be made again.

    What has only been added is deleted: a job without a container can leave files there, as pip does.
    """
    entries = recorded(folder)
    if entries is None:
        return None
    try:
        found = of(folder)
        if found != entries and entries.items() <= found.items():
            added = [member for member in members(folder) if member.name not in entries]
            for member in added:
                files.delete(Path(member.path))
            found = of(folder)
    except (OSError, UserError):
        return None
    return digest(entries) if found == entries else None


def remove(folder: Path) -> None:
    """Remove a cached artifact by rename, so that no part of it is ever left under its name."""
    file_of(folder).unlink(missing_ok=True)
    discarded = files.discard(folder)
    if discarded:
        with contextlib.suppress(OSError):  # it is out of the way, and `clean` takes it
            files.delete(discarded)

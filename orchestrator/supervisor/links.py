"""Links and mounts: what keeps the links of a model's folder whole, and the order in which to mount."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from orchestrator.model import mounts
from orchestrator.model.mounts import Mount

_MOST_ENTRIES = 10_000  # of one folder: a dataset may hold millions
# These stay the image's. A virtual environment in a model's folder links to the host's Python.
_OF_THE_IMAGE = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr/bin", "/usr/lib", "/usr/local/bin")


class Link(NamedTuple):
    """What must be mounted for one link."""

    path: str  # of the link on the host, under the name of its folder as the plan has it
    text: str  # the way from the link's folder to the place of the mount
    real: str  # what is mounted there


def leaving(folders: Iterable[str], written_by_jobs: Sequence[str]) -> list[Link]:
    """The links that leave these folders and may be followed.

    A job could aim a link at a secret for the next job to mount. So where jobs write, only the links of a
    Hugging Face snapshot into its own `blobs` count.
    """
    untrusted = [os.path.realpath(folder) for folder in written_by_jobs]
    found = []
    for folder in folders:
        real_folder = os.path.realpath(folder)
        may_be_aimed = any(mounts.lies_in(folder, top) for top in (*written_by_jobs, *untrusted))
        if may_be_aimed and not any(mounts.lies_in(real_folder, top) for top in untrusted):
            continue  # the folder itself is such a link
        for link in _links_under(Path(folder)):
            real = os.path.realpath(link)
            if mounts.lies_in(real, real_folder) or not link.exists():
                continue
            text = link.readlink()
            place = Path(os.path.realpath(link.parent))
            first_hop = os.path.normpath(place / text)
            if real == first_hop and _is_own_blob(Path(real), place):
                found.append(Link(str(link), str(text.parent), str(Path(real).parent)))
            elif not any(mounts.lies_in(path, top) for path in (str(place), first_hop) for top in untrusted):
                found.append(Link(str(link), str(text), real))
    return found


def _links_under(folder: Path) -> Iterator[Path]:
    entries = (Path(parent, name) for parent, folders, names in os.walk(folder) for name in names + folders)
    return (entry for entry in itertools.islice(entries, _MOST_ENTRIES) if entry.is_symlink())


def _is_own_blob(file: Path, link_folder: Path) -> bool:
    """Whether a file lies in REPOSITORY/blobs, and its link under REPOSITORY/snapshots."""
    return file.parent.name == "blobs" and link_folder.is_relative_to(file.parent.with_name("snapshots"))


def mounts_for(links: Iterable[Link], given: Sequence[Mount]) -> list[str]:
    """A read-only mount for each link that a container with the `given` mounts sees, and could not follow."""
    added = []
    for link in links:
        for mount in given:
            if mounts.lies_in(link.path, mount.source):
                inside = mount.target / PurePosixPath(link.path).relative_to(mount.source)
                target = os.path.normpath(inside.parent / link.text)
                is_images = any(
                    mounts.lies_in(target, top) or mounts.lies_in(top, target) for top in _OF_THE_IMAGE
                )
                is_free = mounts.showing(target, given) is None and not is_images
                if is_free and mounts.is_plain(link.real) and mounts.is_plain(target):
                    added.append(f"{link.real}:{target}:ro")
    return list(dict.fromkeys(added))


def in_mounting_order(every: Sequence[str], given: Collection[str]) -> list[str]:
    """Mounts that are sorted by their paths, sorted again by where they land. The others are guards.

    A path in the container may pass through a link in an outer mount, as /disk/me to /disk/volume/users/me.
    The guards go by the longer name, and would cover the mount if they came after it.
    """
    landed: dict[Path, _Landing] = {}  # by the path in the container
    ranks = {}
    for text in every:
        mount = Mount.parse(text)
        target = Path(mount.target)
        place, rank = target, len(target.parts)
        if outer := next((landed[parent] for parent in target.parents if parent in landed), None):
            place = outer.place_of(mount.target)
            rank = max(len(place.parts), outer.rank + 1)
        landed[target] = _Landing(mount, place, rank)
        ranks[text] = (rank, text in given)
    return sorted(every, key=ranks.__getitem__)


class _Landing(NamedTuple):
    """Where in the container a mount is made, once links are followed. A higher rank comes later."""

    mount: Mount
    place: Path
    rank: int

    def place_of(self, path: str) -> Path:
        """Where a path that this mount shows leads to."""
        real = Path(os.path.realpath(self.mount.on_host(path)))
        source = os.path.realpath(self.mount.source)
        return self.place / real.relative_to(source) if real.is_relative_to(source) else real

"""A container's mounts, and the guards that keep protected paths read-only under a writable one.

Planning adds the guards that it can tell from the paths alone. The supervisor adds them again in the job,
where it knows the run folder and can follow links.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

_PLAIN_PATH = re.compile(r'[^\s,:"$`\\]+')  # what every runtime can mount


class Mount(NamedTuple):
    """HOST:CONTAINER[:FLAGS]. Flags are joined by `+`."""

    source: str
    target: str
    flags: str = ""

    @classmethod
    def parse(cls, text: str) -> Mount:
        """Read a mount. Its path in the container is by default that on the host."""
        source, _, rest = text.partition(":")
        target, _, flags = rest.partition(":")
        return cls(source, target or source, flags)

    def __str__(self) -> str:
        return ":".join(filter(None, self))

    @property
    def is_writable(self) -> bool:
        """Whether the container can write to the host through it. Of `ro` and `rw`, the last counts."""
        modes = [flag for flag in self.flags.split("+") if flag in ("ro", "rw")]
        return modes[-1:] != ["ro"]

    def on_host(self, path: str) -> str:
        """The host's path behind one that the mount shows."""
        return str(self.source / PurePosixPath(path).relative_to(self.target))

    def read_only(self) -> Mount:
        others = [flag for flag in self.flags.split("+") if flag not in ("", "ro", "rw")]
        return self._replace(flags="+".join(["ro", *others]))


def writable(path: str) -> str:
    """The mount of a path at its own place."""
    return f"{path}:{path}"


def readable(path: str) -> str:
    """The read-only mount of a path at its own place."""
    return f"{path}:{path}:ro"


def is_plain(path: str) -> bool:
    """Whether a path can stand in a list of mounts as it is."""
    return bool(_PLAIN_PATH.fullmatch(path))


def lies_in(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies under it, going by their text."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def showing(path: str, mounts: Iterable[Mount]) -> Mount | None:
    """The mount through which the container sees one of its paths: the innermost, and of equals the last."""
    around = [mount for mount in mounts if lies_in(path, mount.target)]
    return max(reversed(around), key=_depth, default=None)


def guarded(
    mounts: Iterable[str], protected: Iterable[str], real: Callable[[str], str] = str
) -> tuple[str, ...]:
    """The mounts, outer ones first, with more that let none of them write to a protected path of the host.

    A mount of a folder within a protected path stays writable: it was named for that. `real` follows links.
    """
    by_target = {PurePosixPath(mount.target): mount for mount in map(Mount.parse, mounts)}
    given = list(by_target.values())
    real_paths = sorted({real(path) for path in protected})
    every = [guard for mount in given for guard in _with_guards(mount, given, real_paths, real)]
    # A placeholder hides its depth. The job sorts again, once they are filled in.
    every.sort(key=lambda mount: (mount.target.startswith("${"), _depth(mount)))
    return tuple(dict.fromkeys(map(str, every)))


def _with_guards(
    mount: Mount, given: Sequence[Mount], protected: Sequence[str], real: Callable[[str], str]
) -> list[Mount]:
    if not mount.is_writable:
        return [mount]
    source = real(mount.source)
    held = [path for path in protected if lies_in(path, source)]
    outermost = [path for path in held if not any(path != other and lies_in(path, other) for other in held)]
    if source in held or not all(map(is_plain, outermost)):
        return [mount.read_only()]
    outer = mount._replace(source=source)
    guards = []
    for path in outermost:
        *on_the_way, last = _down_to(path, outer)
        guards += [*on_the_way, last.read_only()]
    # Another mount's source could be swapped for a link, which the next step's start would follow.
    for path in (real(other.source) for other in given):
        if lies_in(path, source) and is_plain(path) and not any(lies_in(path, top) for top in outermost):
            guards += _down_to(path, outer)
    return [mount, *(guard for guard in guards if showing(guard.target, given) is mount)]


def _down_to(path: str, mount: Mount) -> Iterator[Mount]:
    """A mount for each folder on the way to a path within a mount, and for the path itself.

    A mount point cannot be renamed. Any other folder could be moved aside, and a forgery put in its place.
    """
    within = PurePosixPath()
    for name in PurePosixPath(path).relative_to(mount.source).parts:
        within /= name
        yield Mount(str(mount.source / within), str(mount.target / within), mount.flags)


def _depth(mount: Mount) -> int:
    return mount.target.rstrip("/").count("/")

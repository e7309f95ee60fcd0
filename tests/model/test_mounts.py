"""The guards under a writable mount."""

import random

import pytest

from orchestrator.model import mounts
from orchestrator.model.mounts import Mount


def writes(listed, host_path):
    """Whether a container with these mounts can write a path of the host, under any name."""
    every = list(map(Mount.parse, listed))
    for mount in every:
        if mount.is_writable and mounts.lies_in(host_path, mount.source):
            inside = mount.target + host_path.removeprefix(mount.source)
            last_mounted = [other for other in every if mounts.lies_in(inside, other.target)][-1]
            if last_mounted is mount:
                return True
    return False


@pytest.mark.parametrize(
    ("given", "protected", "expected"),
    [
        ("/a:/x", "/a/b/c", "/a:/x /a/b:/x/b /a/b/c:/x/b/c:ro"),
        ("/a:/x:rw+rprivate", "/a", "/a:/x:ro+rprivate"),
        ("/a:/x:ro+rw", "/a/b", "/a:/x:ro+rw /a/b:/x/b:ro"),
        ("/a:/a:ro", "/a/b", "/a:/a:ro"),
        ("/a:/a", "/ab", "/a:/a"),
        ("/:/host", "/a", "/:/host /a:/host/a:ro"),
        ("/a:/a", "/a/b /a/b/c/d", "/a:/a /a/b:/a/b:ro"),
        ("/a/b/cache:/a/b/cache /a:/a", "/a/b", "/a:/a /a/b:/a/b:ro /a/b/cache:/a/b/cache"),
        ("/a:/a /other:/a/b", "/a/b/c", "/a:/a /other:/a/b"),
        ("/a:/a /a/b:/x:ro", "", "/a:/a /a/b:/x:ro /a/b:/a/b"),
        ("/a:/a", "/a/b,c", "/a:/a:ro"),
    ],
)
def test_guards(given, protected, expected):
    assert mounts.guarded(given.split(), protected.split()) == tuple(expected.split())


def test_a_link_in_a_mounts_source_hides_nothing():
    def real(path):
        return path.replace("/link", "/disk")

    assert mounts.guarded(["/link:/x"], ["/disk/runs"], real) == ("/link:/x", "/disk/runs:/x/runs:ro")


def test_no_mount_from_outside_a_protected_path_can_write_in_it():
    chance = random.Random(0)

    def path():
        return "/" + "/".join(chance.choices("ab", k=chance.randint(1, 4)))

    exposed = 0
    for _ in range(1000):
        protected = [path() for _ in range(2)]
        sources = [path() for _ in range(3)]
        outside = [each for each in sources if not any(each.startswith(f"{top}/") for top in protected)]
        given = [f"{source}:{chance.choice([source, path()])}" for source in outside]
        exposed += any(writes(given, f"{top}/file") for top in protected)
        assert not any(writes(mounts.guarded(given, protected), f"{top}/file") for top in protected)
    assert exposed > 300

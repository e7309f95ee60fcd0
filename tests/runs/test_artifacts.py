"""An artifact's archive stays inside its folder, on Pythons with tarfile's filter and without."""

import io
import tarfile

import pytest

from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.sources import artifacts


@pytest.fixture(params=["as it is", "without the filter"])
def provide(request, tmp_path, monkeypatch):
    if request.param == "without the filter":
        monkeypatch.delattr(tarfile, "data_filter", raising=False)

    def provided(name, link=None):
        with tarfile.open(tmp_path / "build.tar.gz", "w:gz") as archive:
            if link:
                member = tarfile.TarInfo("link")
                member.type, member.linkname = tarfile.SYMTYPE, str(link)
                archive.addfile(member)
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        return artifacts.provide(str(tmp_path / "build.tar.gz"), Cluster("c", workdir=str(tmp_path / "work")))

    return provided


def test_an_archive_is_unpacked(provide, tmp_path):
    assert (tmp_path / provide("lib/engine.so") / "lib" / "engine.so").is_file()


@pytest.mark.parametrize("name", ["../escaped", "link/escaped"])
def test_a_member_that_leads_outside_is_refused(provide, tmp_path, name):
    with pytest.raises(UserError, match="cannot be unpacked"):
        provide(name, link=tmp_path if name.startswith("link") else None)
    assert not list(tmp_path.rglob("escaped"))

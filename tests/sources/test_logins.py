"""A password in the URL of the user's remote still fetches, and stays out of the checkout."""

import base64
import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.sources import check_out, identify
from tests.sources.repos import Repo

LOGIN = "ci:made-up-token"


class Private(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", "Basic")
        return self.end_headers()


@pytest.fixture
def forge(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Private, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://{LOGIN}@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_private_submodule_is_fetched_and_no_file_holds_the_password(forge, tmp_path):
    library, repo = Repo(tmp_path / "library"), Repo(tmp_path / "repo")
    pinned = library.commit({"code": "private"})
    library.git("update-server-info")
    repo.commit({".gitmodules": '[submodule "lib"]\npath = lib\nurl = ../library/.git\n'})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{pinned},lib")
    repo.git("commit", "-m", "Pin the library")
    repo.git("remote", "add", "origin", f"{forge}/repo")
    check_out(identify(repo.path, "main"), tmp_path / "copy")
    assert (tmp_path / "copy/lib/code").read_text() == "private"
    written = [path for path in (tmp_path / "copy").rglob("*") if path.is_file()]
    assert [path for path in written if b"made-up-token" in path.read_bytes()] == []

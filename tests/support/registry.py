"""A real registry of images on loopback, and a stand-in for enroot that imports from it.

An image here is one text, kept as its only layer. The stand-in writes that text into the image's file.
"""

import atexit
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests

from tests.support import needs

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"

_CLOSED = socket.socket()  # bound and never listening, so that no one else can answer on its port
_CLOSED.bind(("127.0.0.1", 0))
UNREACHABLE = f"127.0.0.1:{_CLOSED.getsockname()[1]}"  # a registry that gives no digest
atexit.register(_CLOSED.close)


class Registry:
    """Debian's docker-registry. `settings` are further sections of its configuration."""

    def __init__(self, folder, **settings):
        self._program = shutil.which("docker-registry", path=os.environ.get("SERVING_PATH"))
        self._program = self._program or needs.program("docker-registry")
        self._folder = folder
        self._settings = settings
        self._http = requests.Session()
        self._http.trust_env = False

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"127.0.0.1:{port}"
        self._folder.mkdir(exist_ok=True)
        configuration = self._folder / f"{port}.yml"
        storage = {"filesystem": {"rootdirectory": str(self._folder / "data")}}
        http = {"addr": self.address, **self._settings.get("http", {})}
        configuration.write_text(
            json.dumps({"version": 0.1, "storage": storage, **self._settings, "http": http})
        )
        log = configuration.with_suffix(".log")
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [self._program, "serve", configuration], stdout=output, stderr=output
            )
        while "listening on" not in log.read_text():
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.02)
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def push(self, name, text):
        """Point REPOSITORY:TAG at an image that holds `text`, and give its digest.

        With the bytes of a tar file in its place, the sandbox's enroot can import the image and start it.
        """
        repository, tag = name.split(":")
        return self._image(repository, tag, text)["digest"]

    def push_list(self, name, **texts):
        """Point REPOSITORY:TAG at a list with an image for each architecture, and give their digests."""
        repository, tag = name.split(":")
        entries = {
            arch: self._image(repository, arch, text) | {"platform": {"architecture": arch, "os": "linux"}}
            for arch, text in texts.items()
        }
        self._manifest(repository, tag, INDEX, manifests=list(entries.values()))
        return {arch: entry["digest"] for arch, entry in entries.items()}

    def _image(self, repository, tag, text):
        config = self._blob(repository, "application/vnd.oci.image.config.v1+json", b"{}")
        content = text.encode() if isinstance(text, str) else text
        layer = self._blob(repository, "application/vnd.oci.image.layer.v1.tar", content)
        return self._manifest(repository, tag, MANIFEST, config=config, layers=[layer])

    def _blob(self, repository, kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        upload = self._http.post(f"http://{self.address}/v2/{repository}/blobs/uploads/").headers["Location"]
        self._http.put(upload, data, params={"digest": digest}).raise_for_status()
        return {"mediaType": kind, "digest": digest, "size": len(data)}

    def _manifest(self, repository, tag, kind, **content):
        data = json.dumps({"schemaVersion": 2, "mediaType": kind, **content})
        url = f"http://{self.address}/v2/{repository}/manifests/{tag}"
        response = self._http.put(url, data, headers={"Content-Type": kind})
        response.raise_for_status()
        return {"mediaType": kind, "digest": response.headers["Docker-Content-Digest"], "size": len(data)}


def install_enroot(folder, monkeypatch):
    """Put the stand-in on PATH. Gives a function that lists the references that it has imported."""
    folder.mkdir(exist_ok=True)
    imports = folder / "imports"
    imports.touch()
    program = Path(__file__).with_name("programs") / "enroot.py"
    (folder / "enroot").write_text(f'#!/bin/sh\nexec {sys.executable} {program} {imports} "$@"\n')
    (folder / "enroot").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return lambda: imports.read_text().splitlines()

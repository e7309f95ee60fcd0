"""Serves one connection on the login node: takes in uploads, runs commands, and sends their folders back."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import selectors
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from orchestrator import locks, places
from orchestrator.errors import UserError
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.runs.folder import mirror
from orchestrator.service.ssh import boot, sync
from orchestrator.service.ssh.wire import BLOCK, Closed, Message, Wire
from orchestrator.sources.git import Git

_MIRROR_INTERVAL = 30.0


def at_home(cluster: Cluster, python: str) -> Cluster:
    """The profile as the login node would have read it."""

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [expanded(item) for item in value]
        return os.path.expanduser(value) if isinstance(value, str) else value  # noqa: PTH111

    data = codec.encode(dataclasses.replace(cluster, login=None, python=cluster.python or python))
    paths = data.keys() & {"workdir", "python", "models_root", "models", "container"}
    return codec.decode(Cluster, data | {key: expanded(data[key]) for key in paths})


def serve(wire: Wire, python: str) -> None:
    hello = wire.receive()
    cluster = at_home(codec.decode(Cluster, hello["cluster"]), python)
    wire.send("hello", workdir=str(places.workdir(cluster.workdir).absolute()))
    while True:
        request = wire.receive()
        if request["kind"] == "call":
            _Call(wire, request, cluster, hello["offered"]).run()
        else:
            _UPLOADS[request["kind"]](wire, Path(request["path"]), request)


def _take_folder(wire: Wire, target: Path, request: Message) -> None:
    """A `whole` folder appears under its name only once it is complete."""
    draft = target.with_name(f".{target.name}") if request["whole"] else target
    if request["whole"] and target.exists():
        target.touch()  # `clean` keeps what is in use
        wire.send("stock", stock=None)
        return
    draft.mkdir(parents=True, exist_ok=True)
    with locks.holding(draft.with_name(f".{target.name}.lock"), wait=False) as ours:
        if request["whole"] and not ours:  # another sender is at it, or a dropped one is not yet missed
            draft = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
            draft.chmod(target.parent.stat().st_mode)
        wire.send("stock", stock=sync.stock(draft, sync.everything(draft)))
        while (message := wire.receive())["kind"] != "end":
            sync.take(wire, draft, message)
        if not target.exists():
            draft.rename(target)
    wire.send("done")


def _open_repository(wire: Wire, store: Path, request: Message) -> None:
    with locks.holding(store / "stagectl.lock", wait=True):
        git = Git(store)
        git("init", "--quiet", "--bare", "--template=")
        for key, value in request["settings"].items():
            git("config", "--", key, value)
        if request["shallow"]:
            known = (store / "shallow").read_text().split() if (store / "shallow").exists() else []
            (store / "shallow").write_text("\n".join(sorted({*known, *request["shallow"].split()})) + "\n")
    store.touch()  # `clean` keeps what is in use
    wire.send("tips", commits=git("for-each-ref", "--format=%(objectname)", "refs/heads").split())


def _take_pack(wire: Wire, store: Path, request: Message) -> None:
    with tempfile.TemporaryFile(dir=store) as pack:
        pack.writelines(wire.blocks())
        pack.seek(0)
        command = ["git", "--git-dir", str(store), "index-pack", "--stdin"]
        if subprocess.run(command, stdin=pack, stdout=subprocess.DEVNULL).returncode:
            sys.exit(4)  # git has said why
    with locks.holding(store / "stagectl.lock", wait=True):
        for commit in request["commits"]:
            Git(store)("update-ref", f"refs/heads/sent-{commit}", commit)
    wire.send("done")


_UPLOADS = {"folder": _take_folder, "repository": _open_repository, "pack": _take_pack}


class _Call:
    """One command of stagectl. If the caller goes, one that only serves the caller is ended."""

    def __init__(self, wire: Wire, request: Message, cluster: Cluster, offered: dict[str, str]) -> None:
        self._wire, self._request = wire, request
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "STAGECTL_HISTORY" or not name.startswith("STAGECTL_")
        }
        with tempfile.TemporaryFile("w+") as call:
            json.dump({**request["call"], "cluster": codec.encode(cluster)}, call)
            call.seek(0)
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-X", "utf8", "-m", "orchestrator.cli.login_node"],
                env={**offered, **inherited, **request["env"]},
                stdin=call,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )

    def run(self) -> None:
        try:
            self._wire.send("begun")
            self._relay()
        except Closed:
            if not self._request["finish"]:
                self._child.terminate()
            self._child.communicate()
            raise
        if (code := self._child.wait()) < 0:
            sys.exit(128 - code)  # the caller takes it for a dropped connection, and asks again
        self._mirror()
        self._wire.send("exit", code=code)

    def _relay(self) -> None:
        streams = selectors.DefaultSelector()
        for stream, kind in ((self._child.stdout, "out"), (self._child.stderr, "err")):
            assert stream
            streams.register(stream, selectors.EVENT_READ, kind)
        streams.register(self._wire.reader, selectors.EVENT_READ)
        due = time.monotonic() + 1
        while len(streams.get_map()) > 1:
            for key, _ in streams.select(max(0, due - time.monotonic())):
                if key.data is None:  # the caller says nothing during a call, so this is its end
                    raise Closed
                if data := os.read(key.fd, BLOCK):
                    self._wire.send(key.data, data)
                else:
                    streams.unregister(key.fileobj)
            if time.monotonic() >= due:
                self._mirror()
                due = time.monotonic() + _MIRROR_INTERVAL

    def _mirror(self) -> None:
        if self._request["folder"]:
            folder = Path(self._request["folder"])
            names = mirror.contents(folder)
            self._wire.send("gone", names=[name for name in mirror.PASSING if name not in names])
            sync.send(self._wire, folder, names, self._request["stock"])


def main() -> None:
    boot.say("ready")
    try:
        with contextlib.suppress(Closed):
            serve(Wire(sys.stdin.buffer, sys.stdout.buffer), sys.argv[1])
    except (OSError, UserError) as error:
        sys.exit(error.problems[0].message if isinstance(error, UserError) else str(error))


if __name__ == "__main__":
    main()

"""Having the login node run one command of stagectl."""

from __future__ import annotations

import collections
import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator import redaction
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.runs.folder import index, mirror
from orchestrator.service.ssh import sync
from orchestrator.service.ssh.link import Server
from orchestrator.service.ssh.wire import Message, Wire


@dataclass(frozen=True)
class Answer:
    code: int
    printed: str

    def data(self) -> dict[str, Any]:
        """What a command printed for --json. Its errors are raised here."""
        try:
            data: dict[str, Any] = json.loads(self.printed)
        except ValueError:
            data = {"errors": [{"message": f"stagectl on the login node ended with {self.code}, silently"}]}
        if "errors" in data:
            error = UserError(Problem(**problem) for problem in data["errors"])
            error.exit_code = Exit(self.code) if self.code in (2, 4, 130) else Exit.BUG
            raise error
        return data


@dataclass
class Call:
    """None of it is on a command line: it travels through the connection."""

    command: Sequence[str]  # such as ["history", "status"]; cli.login_node has a few of its own
    given: Mapping[str, Any]  # the parameters of the command's function, as JSON data
    history: str | None = None
    finish: bool = False  # it runs to its end even if the connection drops
    mirror: tuple[str, Path] | None = None  # a folder there, and its copy here, which is kept up to date
    stream: Callable[[], Callable[[bytes], None]] | None = None  # takes the output, anew on each connection
    begun: bool = field(default=False, init=False)

    def __call__(self, server: Server) -> Answer:
        self._send(server.wire)
        printed: list[bytes] = []
        show = self.stream() if self.stream else printed.append
        while (message := server.wire.receive())["kind"] != "exit":
            self.begun = True
            if message["kind"] == "out":
                show(message["data"])
            elif message["kind"] == "err":
                _tell(message["data"])
            elif self.mirror:
                _reflect(server.wire, self.mirror[1], message)
        return Answer(message["code"], b"".join(printed).decode(errors="replace"))

    def _send(self, wire: Wire) -> None:
        env = {"STAGECTL_HISTORY": self.history} if self.history else {}
        env |= {"COLUMNS": str(shutil.get_terminal_size().columns)} if sys.stdout.isatty() else {}
        wire.send(
            "call",
            call={
                "command": self.command,
                "given": self.given,
                "typed": redaction.command_line(sys.argv[1:]),
            },
            env=env,
            finish=self.finish,
            folder=self.mirror and self.mirror[0],
            stock=self.mirror and sync.stock(self.mirror[1], mirror.contents(self.mirror[1])),
        )


def history_there(history: str | None) -> str | None:
    """--history as the login node is to get it."""
    if history is None or history.startswith("postgres"):
        return index.checked_history(history)
    if "://" in (path := history.removeprefix("sqlite:///")):
        index.checked_history(history)
    if not path.startswith(("/", "~")):
        fix = "give its absolute path there, or a PostgreSQL URL, or leave it out for the default there"
        raise UserError(f"over ssh the history is a file on the login node, so {path} cannot be meant", fix)
    return path


def _tell(data: bytes) -> None:
    try:
        sys.stderr.buffer.write(data)
        sys.stderr.flush()
    except OSError:  # a closed terminal must not end the watching
        pass


def _reflect(wire: Wire, folder: Path, message: Message) -> None:
    """Jobs can write into the folder there, so only plain files with visible names are taken."""
    if message["kind"] == "gone":
        for name in set(message["names"]) & set(mirror.PASSING):
            (folder / name).unlink(missing_ok=True)
    elif message["kind"] == "file" and "/." not in f"/{message['name']}":
        sync.take(wire, folder, message)


class Lines:
    """Prints a command's lines as they come, leaving out those that an earlier connection brought."""

    def __init__(self) -> None:
        self._printed = collections.Counter[int]()

    def __call__(self) -> Callable[[bytes], None]:
        repeats, rest = self._printed.copy(), b""

        def show(data: bytes) -> None:
            nonlocal rest
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                if repeats[key := hash(line)]:
                    repeats[key] -= 1
                else:
                    self._printed[key] += 1
                    sys.stdout.buffer.write(line + b"\n")
            sys.stdout.flush()

        return show

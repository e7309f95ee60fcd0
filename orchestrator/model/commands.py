"""Shell commands that begin with a script from beside the stage file, as in `precheck: ./check-fabric.sh`.

A command starts in the case's folder, so the script gets its absolute path. That path keeps its `/./`, which
tells it from a program of the image: the job must find it on its nodes, and mount it. CI reads its stages
from a commit, which the job cannot see. There the command carries the script's text, and writes it out.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

_RELATIVE = re.compile(r"\.\.?/[\w@%+=:,./-]+(?=[\s;|&<>]|$)")
_ABSOLUTE = re.compile(r"(/[\w@%+=:,./-]+|'/[^']+')(?=[\s;|&<>]|$)")
_MARK = "/./"
_CARRIED = '\n"$stagectl_scripts"/'  # begins the command proper, after the lines that write its script


def with_script_in(folder: Path, command: str) -> str:
    """The command, with the absolute path of the file in `folder` that it begins with, if there is one."""
    written = _RELATIVE.match(command)
    if written is None:
        return command
    script = Path(os.path.normpath(folder / written[0]))
    if not os.path.isfile(script):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        return command  # `setup` may put it into the case's folder
    return shlex.quote(f"{script.parent}{_MARK}{script.name}") + command[written.end() :]


def written_script(command: str) -> str | None:
    """The relative path that a command begins with, if it does."""
    written = _RELATIVE.match(command)
    return written[0] if written else None


def carrying(text: str, command: str) -> str:
    """The command, preceded by what writes out the script that it begins with. `text` is the script's."""
    written = written_script(command) or ""
    name = Path(written).name
    lines = [
        "stagectl_scripts=$(mktemp -d)",
        f'printf %s {shlex.quote(text)} >"$stagectl_scripts"/{name}',
        f'chmod +x "$stagectl_scripts"/{name}',
    ]
    return "\n".join(lines) + _CARRIED + name + command[len(written) :]


def script_of(command: str) -> str | None:
    """The file that `with_script_in` has found for a command."""
    first_word = _ABSOLUTE.match(command)
    if first_word is None or _MARK not in first_word[0]:
        return None
    return os.path.normpath(first_word[0].strip("'"))


def without_folder(command: str) -> str:
    """The command as it reads wherever the stage's folder lies."""
    if _CARRIED in command:
        return "./" + command.rpartition(_CARRIED)[2]
    script = script_of(command)
    if script is None:
        return command
    return _ABSOLUTE.sub(lambda _: f"./{Path(script).name}", command, count=1)

"""Shell commands that begin with a script from beside the stage file, as in `precheck: ./check-fabric.sh`.

A command starts in the case's folder, so the script gets its absolute path. That path keeps its `/./`, which
tells it from a program of the image: the job must find it on its nodes, and mount it.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

_RELATIVE = re.compile(r"\.\.?/[\w@%+=:,./-]+(?=[\s;|&<>]|$)")
_ABSOLUTE = re.compile(r"(/[\w@%+=:,./-]+|'/[^']+')(?=[\s;|&<>]|$)")
_MARK = "/./"


def with_script_in(folder: Path, command: str) -> str:
    """The command, with the absolute path of the file in `folder` that it begins with, if there is one."""
    written = _RELATIVE.match(command)
    if written is None:
        return command
    script = Path(os.path.normpath(folder / written[0]))
    if not os.path.isfile(script):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        return command  # `setup` may put it into the case's folder
    return shlex.quote(f"{script.parent}{_MARK}{script.name}") + command[written.end() :]


def script_of(command: str) -> str | None:
    """The file that `with_script_in` has found for a command."""
    first_word = _ABSOLUTE.match(command)
    if first_word is None or _MARK not in first_word[0]:
        return None
    return os.path.normpath(first_word[0].strip("'"))


def without_folder(command: str) -> str:
    """The command as it reads wherever the stage's folder lies."""
    script = script_of(command)
    if script is None:
        return command
    return _ABSOLUTE.sub(lambda _: f"./{Path(script).name}", command, count=1)

"""Reading patch files."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.errors import Problem, UserError

LARGEST = 64 * 2**20
_FIX = "write it with `git diff` or `git format-patch`"

Fit = Literal["applied", "contained", "conflict"]  # `contained`: the commit has the change already


@dataclass(frozen=True)
class Patch:
    """A patch file's name, and its content with the line ends that git expects."""

    name: str
    text: str


def read_patch(path: Path) -> Patch:
    """Read a patch file as git wrote it, whatever an editor or a shell did to its line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise UserError([Problem(f"cannot read the patch: {error.strerror}", _FIX, str(path))]) from None
    if len(data) > LARGEST:
        raise UserError([Problem("the patch is larger than 64 MiB", "commit it instead", str(path))])
    text = _decoded(data, path)
    header = re.search(r"^(diff --git |\+\+\+ ).*", text, re.MULTILINE)
    if not header:
        raise UserError([Problem("the file holds no patch", _FIX, str(path))])
    if header[0].endswith("\r"):  # git ends no header so. Without it, a CR belongs to the patched file
        text = text.replace("\r\n", "\n")
    if not text.endswith("\n"):
        text += "\n"
    return Patch(str(path), text)


def _decoded(data: bytes, path: Path) -> str:
    """Marked UTF-16, as PowerShell's `>` writes it, or else the very bytes: a patched file may hold any."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16:
        return data.decode("utf-8-sig", errors="surrogateescape")
    try:
        return data.decode("utf-16")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode("utf-16").count("\n") + 1
        message = f"the patch is marked as UTF-16, and is not ({error.reason})"
        raise UserError([Problem(message, _FIX, str(path), line)]) from None

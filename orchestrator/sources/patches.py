"""Patch files, and applying them to an index."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.errors import Problem, UserError
from orchestrator.sources.git import Git, GitError, to_text

LARGEST = 64 * 2**20

Fit = Literal["applied", "contained", "conflict"]


@dataclass(frozen=True)
class Patch:
    name: str
    text: str


def read_patch(path: Path) -> Patch:
    """The patch as git wrote it, whatever an editor or a shell did to its encoding and line ends."""
    fix = "write it with `git diff` or `git format-patch`"
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise UserError([Problem(f"cannot read the patch: {error.strerror}", fix, str(path))]) from None
    if len(data) > LARGEST:
        raise UserError([Problem("the patch is larger than 64 MiB", "commit it instead", str(path))])
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", errors="replace") if utf16 else to_text(data.removeprefix(codecs.BOM_UTF8))
    header = re.search(r"^(diff --git |\+\+\+ ).*", text, re.MULTILINE)
    if not header:
        raise UserError([Problem("the file holds no patch", fix, str(path))])
    if header[0].endswith("\r"):
        text = text.replace("\r\n", "\n")
    return Patch(str(path), text if text.endswith("\n") else text + "\n")


def apply(git: Git, text: str) -> tuple[Fit, str]:
    """Apply a patch to the index. A conflict leaves the index as it was, and comes with git's words."""
    try:
        git("apply", "--cached", stdin=text)
    except GitError as error:
        if git.ask("apply", "--cached", "--reverse", "--check", stdin=text) is not None:
            return "contained", ""
        fit = _merge(git, text)
        said = "; ".join(line.removeprefix("error: ") for line in error.said.splitlines()[:4])
        return fit, said if fit == "conflict" else ""
    return "applied", ""


def _merge(git: Git, text: str) -> Fit:
    """Try a three-way merge, which carries a patch over changes near its hunks."""
    before = git("write-tree")
    if git.ask("apply", "--cached", "--3way", stdin=text) is None:
        git("read-tree", before)
        return "conflict"
    return "contained" if git("write-tree") == before else "applied"

"""Applying a patch where its author meant it.

`git apply` takes any place where a hunk's lines fit, which may be another function with a like body. So here
a hunk is applied to the file as its author had it, at the lines that it states, and the outcome is merged.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.sources import diffs
from orchestrator.sources.diffs import FileDiff, Hunk, Misfit, lines_of
from orchestrator.sources.git import Git, GitError, to_bytes
from orchestrator.sources.patches import Fit

_SEARCHED_VERSIONS = 50  # of a file, where a patch does not lead to the one that its author had
_FUNCTION_START = re.compile(r"[A-Za-z_$]")  # git's default rule for a hunk's heading


def apply(git: Git, text: str, commit: str) -> tuple[Fit, str]:
    """Apply a patch to the index, which began as `commit`. A conflict changes nothing, and says why."""
    before = git("write-tree")
    try:
        for files in diffs.parse(git, text):
            for group in _independent(files):
                _apply_together(git, group, commit)
    except Misfit as misfit:
        why = str(misfit)
    except GitError as error:
        why = "; ".join(line.removeprefix("error: ") for line in error.said.splitlines()[:4])
    else:
        return ("contained" if git("write-tree") == before else "applied"), ""
    git("read-tree", before)
    return "conflict", why


def _independent(files: Sequence[FileDiff]) -> Iterator[list[FileDiff]]:
    """Split the files of a commit wherever one starts from what an earlier one makes."""
    group: dict[str, FileDiff] = {}
    for file in files:
        if file.path in group or (file.old_path in group and not file.is_copy):
            yield list(group.values())
            group = {}
        group[file.path] = file
    if group:
        yield list(group.values())


def _apply_together(git: Git, files: Sequence[FileDiff], commit: str) -> None:
    """Give git the files at once: a copy starts from the old file, and a file may take a folder's place."""
    texts = []
    for file in files:
        if file.edits_lines:
            texts.append(_as_exact_patch(git, file, commit))
        elif not _is_contained(git, file):
            texts.append(file.text)
    if any(texts):
        git("apply", "--cached", f"-p{files[0].strip}", stdin="".join(texts))


def _is_contained(git: Git, file: FileDiff) -> bool:
    """Whether a change to a whole file fits only backwards. A change of mode fits both ways."""
    check = ("apply", "--cached", "--check", f"-p{file.strip}")
    fits_backwards = git.ask(*check, "--reverse", stdin=file.text) is not None
    return fits_backwards and git.ask(*check, stdin=file.text) is None


def _as_exact_patch(git: Git, file: FileDiff, commit: str) -> str:
    """Restate an edit against the file in the index. Gives no text for a rename that is contained."""
    moved = _blob(git, f":0:{file.path}") if file.path != file.old_path else None
    current = _blob(git, f":0:{file.old_path}")
    if moved is not None and (current is None or file.is_copy):
        if _edited(git, file, moved, commit) == moved:
            return ""
        raise Misfit(f"{file.path} exists already, without the change")
    if current is None:
        raise Misfit(f"there is no file {file.old_path}")
    edited = _edited(git, file, current, commit)
    if not current and not edited:
        return ""
    return file.replacing(current, edited)


def _blob(git: Git, name: str) -> str | None:
    try:
        return git.raw("cat-file", "blob", name)
    except GitError:
        return None


def _edited(git: Git, file: FileDiff, current: str, commit: str) -> str:
    """The file's content with the change."""
    base = _blob(git, file.old_blob) if file.old_blob else None
    if base is not None and (changed := _at_stated_lines(base, file.hunks)) is not None:
        if base != current:
            git("hash-object", "-w", "--stdin", stdin=changed)  # the next patch may start from it
        return _merged(git, file.path, current, base, changed)

    if current and not all(hunk.old for hunk in file.hunks):
        raise Misfit(f"a hunk of {file.path} has no context, and the file that it was made from is unknown")
    outcomes = set()
    for base in {current, *_versions(git, file.old_path, commit)}:
        changed = _at_stated_lines(base, file.hunks)
        if changed is not None and all(_has_setting(lines_of(base), hunk) for hunk in file.hunks):
            outcomes.add(_merged(git, file.path, current, base, changed))
    if len(outcomes) > 1:
        raise Misfit(f"it fits {file.path} in more than one way")
    return outcomes.pop() if outcomes else _shifted(file, current)


def _versions(git: Git, path: str, commit: str) -> Iterator[str]:
    """The latest contents that a file has had, on any branch."""
    latest = f"--max-count={_SEARCHED_VERSIONS}"
    for line in git("rev-list", "--objects", latest, "--all", commit, "--", f":(literal){path}").split("\n"):
        name, _, listed_path = line.partition(" ")
        if listed_path == path and (content := _blob(git, name)) is not None:
            yield content


def _at_stated_lines(content: str, hunks: Sequence[Hunk]) -> str | None:
    """Apply the hunks exactly where they say. None if other lines stand there."""
    lines = lines_of(content)
    changed: list[str] = []
    done = 0
    for hunk in hunks:
        end = hunk.start + len(hunk.old)
        if not done <= hunk.start <= len(lines) or tuple(lines[hunk.start : end]) != hunk.old:
            return None
        changed += [*lines[done : hunk.start], *hunk.new]
        done = end
    return "".join(changed + lines[done:])


def _has_setting(lines: Sequence[str], hunk: Hunk) -> bool:
    """Whether the hunk's place is under its heading, and at an end of the file where its context says so."""
    if hunk.before and not hunk.after and hunk.start + len(hunk.old) != len(lines):
        return False
    if hunk.after and not hunk.before and hunk.start:
        return False
    above = (line for line in reversed(lines[: hunk.start]) if _FUNCTION_START.match(line))
    return next(above, "").startswith(hunk.heading)


def _merged(git: Git, path: str, current: str, base: str, changed: str) -> str:
    """Carry the change from `base` to `changed` over to `current`, as a cherry-pick would."""
    if current in (base, changed):
        return changed
    with tempfile.TemporaryDirectory(prefix="stagectl-merge-") as folder:
        files = [Path(folder, name) for name in ("current", "base", "changed")]
        for file, content in zip(files, (current, base, changed), strict=True):
            file.write_bytes(to_bytes(content))
        try:
            return git.raw("merge-file", "--stdout", "--quiet", *files)
        except GitError:
            raise Misfit(f"{path} has other changes at the same lines") from None


def _shifted(file: FileDiff, current: str) -> str:
    """Apply hunks whose base the repository never had. Each must have one place, and none that is like it."""
    lines = lines_of(current)
    forward = [_placed(lines, hunk) for hunk in file.hunks]
    backward = [_placed(lines, replace(hunk, old=hunk.new, new=hunk.old)) for hunk in file.hunks]
    if all(backward) and not any(forward):
        return current
    if all(forward) and not any(backward):
        changed = _at_stated_lines(current, [hunk for hunk in forward if hunk])
        if changed is not None:
            return changed
    raise Misfit(f"{file.path} has no single place for it, and the file that it was made from is unknown")


def _placed(lines: Sequence[str], hunk: Hunk) -> Hunk | None:
    """The hunk moved to the only place where it fits, or None."""
    places = _places(lines, hunk.old)
    contexts = [context for context in (hunk.before, hunk.after) if re.search(r"\w", "".join(context))]
    if len(places) != 1 or not contexts or any(len(_places(lines, context)) > 1 for context in contexts):
        return None
    moved = replace(hunk, start=places[0])
    return moved if _has_setting(lines, moved) else None


def _places(lines: Sequence[str], wanted: tuple[str, ...]) -> list[int]:
    return [start for start in range(len(lines)) if tuple(lines[start : start + len(wanted)]) == wanted]

"""From any exception to a message, a fix and an exit code. No error exits 1, which means "regressed"."""

from __future__ import annotations

import errno
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator import places
from orchestrator.errors import Exit, Problem, UserError

# A path was mistyped, or is not the user's to write. Other errors are the machine's.
_MISTAKES = (errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.EROFS)


def error_with_code(exit_code: Exit, problems: Iterable[Problem]) -> UserError:
    """An error that ends the command with that code."""
    error = UserError(problems)
    error.exit_code = exit_code
    return error


def raise_together(errors: Sequence[UserError]) -> None:
    """Raise the errors, if there are any, as one with the exit code of the first."""
    if errors:
        problems = dict.fromkeys(problem for error in errors for problem in error.problems)
        raise error_with_code(errors[0].exit_code, problems)


def explain(error: Exception) -> UserError:
    """Give any exception the form of a UserError. For a bug, first print the traceback."""
    if isinstance(error, UserError):
        return error
    if isinstance(error, OSError):
        return _of_os_error(error)
    if isinstance(error, MemoryError):
        fix = "raise the limit on memory (`ulimit -v`, or the container's), or give smaller files"
        return error_with_code(Exit.INFRASTRUCTURE, [Problem("stagectl ran out of memory", fix)])
    traceback.print_exception(error)
    bug = Problem(f"a bug in stagectl: {error!r}", "report it with the lines above")
    return error_with_code(Exit.BUG, [bug])


def _of_os_error(error: OSError) -> UserError:
    exit_code = Exit.BAD_INPUT if error.errno in _MISTAKES else Exit.INFRASTRUCTURE
    message = error.strerror or str(error)
    if not error.filename:
        return error_with_code(exit_code, [Problem(message)])
    file = str(error.filename)
    fix = places.fix_for(Path(file)) if error.errno in _MISTAKES else ""
    return error_with_code(exit_code, [Problem(message, fix, file)])

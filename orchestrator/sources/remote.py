"""A repository that is known only by its URL, as a dependency's is."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from orchestrator import redaction
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.sources.checkout import GIVE_UP_ON_SILENCE, is_network_fault
from orchestrator.sources.git import Git, GitError

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,}")


def resolve(url: str, rev: str) -> str:
    """The commit that a branch, a tag, a ref or HEAD names now. A whole commit id needs no network."""
    if _COMMIT.fullmatch(rev):
        return rev
    with tempfile.TemporaryDirectory(prefix="stagectl-git-") as folder, _explained(url):
        git = Git(Path(folder), settings=GIVE_UP_ON_SILENCE)
        lines = git("ls-remote", "--", url, rev, f"{rev}^{{}}").splitlines()
        commits = {ref: commit for commit, ref in map(str.split, lines)}
        for ref in (rev, f"refs/tags/{rev}", f"refs/heads/{rev}"):  # in git's own order
            if ref in commits:
                return commits.get(f"{ref}^{{}}", commits[ref])
        if _SHORT_COMMIT.fullmatch(rev):
            git("clone", "--quiet", "--bare", "--filter=tree:0", "--", url, ".")
            if commit := git.ask("rev-parse", "--verify", "--quiet", f"{rev}^{{commit}}"):
                return commit
    raise UserError(f"{rev!r} names no commit of {redaction.redact(url)}", "check its spelling")


def check_out(url: str, commit: str, into: Path) -> None:
    """Fill `into`, which must be absent or empty, with one commit and its submodules. It has no history."""
    into.mkdir(parents=True, exist_ok=True)
    git = Git(into, settings=GIVE_UP_ON_SILENCE)
    with _explained(url):
        git("init", "--quiet", "--template=")
        fetch = ("fetch", "--quiet", "--no-write-fetch-head")  # that file would hold a URL's password
        if git.ask(*fetch, "--depth=1", "--", url, commit) is None:  # an older server gives only refs
            git(*fetch, "--", url, "+refs/*:refs/fetched/*")
        if not git.has(commit):
            raise UserError(f"{redaction.redact(url)} has no commit {commit}", "check its spelling")
        git("checkout", "--quiet", "--detach", commit)
        with_origin = Git(into, settings=[*GIVE_UP_ON_SILENCE, f"remote.origin.url={url}"])
        with_origin("submodule", "--quiet", "update", "--init", "--recursive")


@contextlib.contextmanager
def _explained(url: str) -> Iterator[None]:
    """Turn git's refusal into an error that names the repository. A network fault may pass."""
    try:
        yield
    except GitError as error:
        said = error.said.partition("\n")[0].removeprefix("fatal: ")
        message = redaction.redact(f"cannot read {url}: {said}")
        kind = InfrastructureError if is_network_fault(error.said) else UserError
        raise kind(message, "check the URL, or name a mirror with git's `url.MIRROR.insteadOf`") from None

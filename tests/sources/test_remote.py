"""A repository that is known by its URL: names to commits, and one commit's files."""

import subprocess

import pytest

from orchestrator.errors import UserError
from orchestrator.sources import remote


@pytest.fixture
def origin(tmp_path):
    """A repository's URL, and its two commits. The first is tagged, and is the head of a pull request."""
    folder = tmp_path / "origin"
    folder.mkdir()

    def git(*words):
        command = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.run(command, check=True, text=True, capture_output=True).stdout.strip()

    git("init", "-qb", "main")
    commits = []
    for text in ("old", "new"):
        (folder / "file").write_text(text)
        git("add", ".")
        git("commit", "-qm", text)
        commits.append(git("rev-parse", "HEAD"))
    git("tag", "-am", "a release", "v1", commits[0])
    git("update-ref", "refs/pull/7/head", commits[0])
    git("branch", "other/main", commits[0])
    return folder.as_uri(), *commits


def test_every_kind_of_name_gives_its_commit(origin):
    url, old, new = origin
    names = {"HEAD": new, "main": new, "v1": old, "refs/pull/7/head": old, old[:9]: old}
    assert {name: remote.resolve(url, name) for name in names} == names


def test_a_whole_commit_id_is_not_looked_up(tmp_path):
    assert remote.resolve(str(tmp_path / "absent"), "a" * 40) == "a" * 40


def test_what_is_not_there_is_named(origin, tmp_path):
    url, _, _ = origin
    with pytest.raises(UserError, match="'mian' names no commit of file://"):
        remote.resolve(url, "mian")
    with pytest.raises(UserError, match=r"cannot read .*absent"):
        remote.resolve(str(tmp_path / "absent"), "HEAD")
    with pytest.raises(UserError, match="has no commit aaaa"):
        remote.check_out(url, "a" * 40, tmp_path / "source")


def test_an_older_commit_is_checked_out(origin, tmp_path):
    url, old, _ = origin
    remote.check_out(url, old, tmp_path / "source")
    assert (tmp_path / "source/file").read_text() == "old"
    assert (tmp_path / "source/.git/HEAD").read_text().strip() == old
